"""The inputs of captioning: files, folders of images, and images in memory."""

import io
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rsic.data.file_names import all_names, is_hidden, natural_order
from rsic.data.text_file import locate
from rsic.errors import InputError, Note, count, some
from rsic.inference.threads import CLOSED, LockedDataset
from rsic.store import Folder, Store, StrPath, open_store
from rsic.vision.metadata import turn_of_image, turned

InMemory = Image.Image | NDArray[Any] | bytes
Paths = Iterable[StrPath | InMemory] | StrPath | InMemory
"""An open dataset of rasterio may stand for any image too."""

_KINDS = "paths, the bytes of image files, PIL images, arrays and rasterio's datasets"


@dataclass(frozen=True)
class Source:
    label: str
    """The name that the output shows."""
    files: Store
    name: str
    data: bytes | None = None
    """The encoded image, if it was passed in memory."""
    dataset: LockedDataset | None = None
    """The caller's open raster. It is read in the caller's thread, which has its settings and credentials."""

    def open(self) -> BinaryIO:
        return self.files.open(self.name) if self.data is None else io.BytesIO(self.data)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """As a raster that is read by windows."""
        from rsic.vision.gdal_files import gdal_errors  # imports GDAL, which ordinary images do not need
        from rsic.vision.scenes import opened_scene

        with gdal_errors(), opened_scene(self.open) if self.dataset is None else nullcontext(self.dataset) as source:
            yield source

    @property
    def is_raster(self) -> bool:
        from rsic.vision.scenes import is_tiff

        return self.dataset is not None or is_tiff(self.open)


def find_sources(paths: Paths, suffixes: tuple[str, ...], note: Note) -> list[Source]:
    """The images in the order of `paths`, and by name within a folder. Missing files are an error only if all are."""
    is_one = isinstance(paths, str | bytes | bytearray | memoryview) or (
        isinstance(paths, np.ndarray) and paths.ndim in (2, 3)
    )
    given: list[Any] = list(paths) if isinstance(paths, Iterable) and not is_one else [paths]
    sources, absent = [], list[str]()
    for position, path in enumerate(given):
        if not isinstance(path, str | os.PathLike):
            sources.append(_in_memory(path, f"images[{position}]"))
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


def _in_memory(image: Any, label: str) -> Source:
    """Anything but an open raster is encoded, so that it is checked and decoded like a file."""
    if hasattr(type(image), "colorinterp"):
        if image.closed:
            raise InputError(f"{label} {CLOSED}. Caption it within its `with` block, or pass its path.")
        if image.mode == "w":
            raise InputError(f"{label} is open only for writing. Close it, and pass its path.")
        return Source(label, Folder(Path()), "", dataset=LockedDataset(image))
    if isinstance(image, np.ndarray):
        image = _array_as_image(image, label)
    if not isinstance(image, bytes | bytearray | memoryview | Image.Image):
        raise InputError(f"caption takes {_KINDS}, and not {type(image).__name__}.")
    return Source(label, Folder(Path()), "", _as_file(image) if isinstance(image, Image.Image) else bytes(image))


def _array_as_image(values: NDArray[Any], label: str) -> Image.Image | bytes:
    """The bands are the shorter of the first and the last axis. rasterio has them first, and PIL last."""
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "uif":
        raise InputError(
            f"{label} is an array of {values.dtype} {values.shape}. Pass numbers as (bands, height, width), "
            "(height, width, bands) or (height, width)."
        )
    is_picture = values.dtype == np.uint8 and values.shape[2:] in ((), (3,), (4,))
    if is_picture and not np.ma.is_masked(values):
        return Image.fromarray(np.asarray(values))
    from rsic.vision.rasters import as_geotiff

    are_last = values.ndim == 3 and (is_picture or values.shape[2] < values.shape[0])
    bands = np.moveaxis(values, 2, 0) if are_last else values.reshape(-1, *values.shape[-2:])
    bands = bands.astype(np.float32 if bands.dtype == np.float16 else bands.dtype.newbyteorder("="))

    def add_mask(raster: Any) -> None:
        if np.ma.is_masked(bands):
            raster.write_mask(~np.ma.getmaskarray(bands).all(axis=0))

    return as_geotiff(np.ma.getdata(bands), add_mask)


def _as_file(image: Image.Image) -> bytes:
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
