"""From the paths that a user names to files: each file as it is, and each folder's images."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rsic.data.file_names import all_names, is_hidden
from rsic.data.json_file import locate
from rsic.errors import InputError, count, some
from rsic.store import Folder, Store, open_store

Picture = Image.Image | NDArray[Any]
Paths = Iterable[str | os.PathLike[str] | Picture] | str | os.PathLike[str] | Picture


@dataclass(frozen=True)
class Source:
    label: str
    """As the user would write it."""
    files: Store
    name: str
    data: bytes | None = None
    """Of an image that was given in memory."""


def find_sources(paths: Paths, suffixes: tuple[str, ...], note: Callable[[str], None]) -> list[Source]:
    """In the order given, and by name within a folder. A path that does not exist is left for its reader to report."""
    is_one = isinstance(paths, str | bytes) or (isinstance(paths, np.ndarray) and paths.ndim in (2, 3))
    given: list[Any] = list(paths) if isinstance(paths, Iterable) and not is_one else [paths]
    sources, absent = [], list[str]()
    for position, path in enumerate(given):
        if not isinstance(path, str | os.PathLike):
            sources.append(Source(f"images[{position}]", Folder(Path()), "", _as_file(path)))
            continue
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


def _as_file(picture: object) -> bytes:
    """So that it meets the same rules as a file."""
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] in ((), (3,), (4,)):
        picture = Image.fromarray(picture) if picture.ndim > 1 and picture.size else picture
    if not isinstance(picture, Image.Image):
        kind = f"{picture.dtype} {picture.shape}" if isinstance(picture, np.ndarray) else type(picture).__name__
        raise InputError(f"caption takes paths, PIL images and uint8 arrays of (height, width, 3), and not {kind}.")
    upright, buffer = ImageOps.exif_transpose(picture), io.BytesIO()
    upright.save(buffer, "PNG" if "transparency" in upright.info else "TIFF", compression="raw")
    return buffer.getvalue()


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
