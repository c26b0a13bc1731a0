"""The inputs of captioning: files, folders of images, and images in memory."""

import io
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rsic.data.file_names import all_names, is_hidden, natural_order
from rsic.data.text_file import locate
from rsic.errors import InputError, Note, count, some
from rsic.store import Folder, Store, StrPath, open_store
from rsic.vision.metadata import turn_of_image, turned

InMemory = Image.Image | NDArray[Any]
Paths = Iterable[StrPath | InMemory] | StrPath | InMemory


@dataclass(frozen=True)
class Source:
    label: str
    """The name that the output shows."""
    files: Store
    name: str
    data: bytes | None = None
    """The encoded image, if it was passed in memory."""


def find_sources(paths: Paths, suffixes: tuple[str, ...], note: Note) -> list[Source]:
    """The images in the order of `paths`, and by name within a folder. Missing files are an error only if all are."""
    is_one = isinstance(paths, str | bytes) or (isinstance(paths, np.ndarray) and paths.ndim in (2, 3))
    given: list[Any] = list(paths) if isinstance(paths, Iterable) and not is_one else [paths]
    sources, absent = [], list[str]()
    for position, path in enumerate(given):
        if not isinstance(path, str | os.PathLike):
            sources.append(Source(f"images[{position}]", Folder(Path()), "", _as_file(path)))
            continue
        label = os.fspath(path)
        if (names := _names_in(label, suffixes)) is not None:
            sources += _folder_sources(label, names, suffixes, note)
            continue
        sources.append(source := Source(label, *locate(label)))
        if len(absent) == len(sources) - 1 and not source.files.exists(source.name):
            absent.append(label)
    if absent and len(absent) == len(sources):
        raise InputError(f"{some(absent)} {'do' if absent[1:] else 'does'} not exist. Check the path.")
    return sources


def _as_file(image: object) -> bytes:
    """Encode an image in memory, so that it is checked and decoded like a file."""
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
        image = Image.fromarray(image) if image.ndim > 1 and image.size else image
    if not isinstance(image, Image.Image):
        kind = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise InputError(f"caption takes paths, PIL images and uint8 arrays of (height, width, 3), and not {kind}.")
    image.load()  # which turns a TIFF by itself
    upright, buffer = turned(image, turn_of_image(image)).copy(), io.BytesIO()
    upright.info = {key: value for key, value in image.info.items() if key == "transparency"}
    upright.save(buffer, "PNG" if upright.info else "TIFF", compression="raw")
    return buffer.getvalue()


def _names_in(address: str, suffixes: tuple[str, ...]) -> list[str] | None:
    """The files below a folder, or None if the address is not a folder."""
    if "://" not in address:
        return all_names(open_store(address)) if Path(address).expanduser().is_dir() else None
    if "/" not in address.partition("://")[2] or address.endswith("/"):
        return open_store(address).names("")
    return None if address.lower().endswith(suffixes) else open_store(address).names("") or None


def _folder_sources(folder: str, names: list[str], suffixes: tuple[str, ...], note: Note) -> list[Source]:
    files, visible = open_store(folder), [name for name in names if not (is_hidden(name) or name.endswith("/"))]
    images = sorted((name for name in visible if name.lower().endswith(suffixes)), key=natural_order)
    if not images:
        raise InputError(f"{folder} holds no file that ends in {', '.join(suffixes)}. Check the path.")
    if others := sorted(set(visible) - set(images)):
        note(f"{folder}: left out {count(len(others), 'file')} of another type: {some(others, 3)}.")
    return [Source(posixpath.join(folder, name), files, name) for name in images]
