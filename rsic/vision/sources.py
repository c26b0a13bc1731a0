"""From the paths that a user names to files: each file as it is, and each folder's images."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from rsic.data.fields import is_hidden
from rsic.data.finding import all_names
from rsic.data.json_file import locate
from rsic.errors import InputError, count, some
from rsic.store import Store, open_store

Paths = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    label: str
    """As the user would write it."""
    files: Store
    name: str


def find_sources(paths: Paths, suffixes: tuple[str, ...], note: Callable[[str], None]) -> list[Source]:
    """In the order given, and by name within a folder. A path that does not exist is left for its reader to report."""
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    sources, absent = [], list[str]()
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"caption takes paths of files, and not {type(path).__name__}. Save the image first.")
        label = os.fspath(path)
        if (names := _names_in(label, suffixes)) is not None:
            sources += _within(label, names, suffixes, note)
            continue
        sources.append(source := Source(label, *locate(label)))
        if len(absent) == len(sources) - 1 and not source.files.exists(source.name):
            absent.append(label)
    if absent and len(absent) == len(sources):
        raise InputError(f"{some(absent)} {'do' if absent[1:] else 'does'} not exist. Check the path.")
    return sources


def _names_in(address: str, suffixes: tuple[str, ...]) -> list[str] | None:
    """None if it is no folder."""
    if "://" not in address:
        return all_names(open_store(address)) if Path(address).expanduser().is_dir() else None
    if "/" not in address.partition("://")[2] or address.endswith("/"):
        return open_store(address).names("")
    return None if address.lower().endswith(suffixes) else open_store(address).names("") or None


def _within(folder: str, names: list[str], suffixes: tuple[str, ...], note: Callable[[str], None]) -> list[Source]:
    files, visible = open_store(folder), [name for name in names if not (is_hidden(name) or name.endswith("/"))]
    fitting = sorted((name for name in visible if name.lower().endswith(suffixes)), key=_as_people_sort)
    if not fitting:
        raise InputError(f"{folder} holds no file that ends in {', '.join(suffixes)}. Check the path.")
    if others := sorted(set(visible) - set(fitting)):
        note(f"{folder}: left out {count(len(others), 'file')} of another kind: {some(others, 3)}.")
    return [Source(posixpath.join(folder, name), files, name) for name in fitting]


def _as_people_sort(name: str) -> list[str]:
    """2.jpg comes before 10.jpg."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
