"""Opening rasters with GDAL from bytes or from Python's files: offline, with clear errors, and from many threads."""

import ctypes
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from functools import partial
from itertools import count
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio._vsiopener import _OPENER_REGISTRY, _opener_registration
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from rsic.vision.rendering import BadImage

CACHE_BYTES = 256 * 1024**2
"""For all the open rasters together. GDAL's default is 5% of the machine's memory."""


@contextmanager
def gdal_errors() -> Iterator[None]:
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    warnings.filterwarnings("ignore", "The dataset's nodata attribute is shadowing")
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        reason = str(error.__cause__ or error).rpartition(": ")[2].rstrip(".")
        raise BadImage(f"is truncated or damaged ({reason})") from error


def offline(**options: Any) -> rasterio.Env:
    """With AWS keys in its environment, rasterio would otherwise make a boto3 session for each file."""
    return rasterio.Env(session=DummySession(), **options)


class _FileSystem:
    """One virtual file system for all the Python files of this process.

    `rasterio.open(opener=...)` adds one to GDAL's table for each file, and then removes it. That table has no lock, so
    any other thread that opens a raster meanwhile can crash the process.
    """

    def __init__(self) -> None:
        self._files, self._numbers = dict[str, Callable[[], io.IOBase]](), count()
        context, registration = Context(), _opener_registration("", self._open)
        with offline():  # the first environment adds to the table too
            self._root = context.run(registration.__enter__)
        self._registry = context[_OPENER_REGISTRY]
        # Python must not free it at exit, since a scene that is still open is closed through it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(registration))

    def _open(self, name: str, mode: str = "rb") -> io.IOBase:
        """GDAL may open no other file, because a sidecar file could refer to others on any server."""
        if name not in self._files:
            raise FileNotFoundError(name)
        return self._files[name]()

    @contextmanager
    def path_of(self, open_file: Callable[[], io.IOBase]) -> Iterator[str]:
        _OPENER_REGISTRY.set(_OPENER_REGISTRY.get({}) | self._registry)  # each thread has its own
        self._files[name := f"{next(self._numbers)}/scene.tif"] = open_file
        try:
            yield self._root + name
        finally:
            del self._files[name]


# On import, since no thread of rsic can be inside GDAL before that has ended.
_FILE_SYSTEM = _FileSystem()


@contextmanager
def opened_source(data: bytes) -> Iterator[Any]:
    # Another driver, such as VRT, would follow addresses within the file.
    driver = "PNG" if data.startswith(b"\x89PNG") else "GTiff"
    with (
        gdal_errors(),
        offline(GDAL_CACHEMAX=CACHE_BYTES),
        rasterio.MemoryFile(data) as file,
        _open_despite_its_place(file.open, driver) as source,
    ):
        yield source


@contextmanager
def opened_tiff(open_file: Callable[[], io.IOBase]) -> Iterator[Any]:
    """GDAL reads only the parts that it needs. It may call `open_file` more than once."""
    with (
        gdal_errors(),
        offline(GDAL_CACHEMAX=CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"),
        _FILE_SYSTEM.path_of(open_file) as path,
        _open_despite_its_place(partial(rasterio.open, path), "GTiff") as source,
    ):
        yield source


def _open_despite_its_place(open_file: Callable[..., Any], driver: str) -> Any:
    """rasterio fails on a coordinate system whose name is not UTF-8. The file is then read as if it had none."""
    try:
        return open_file(driver=driver)
    except (UnicodeDecodeError, CRSError):
        return open_file(driver=driver, GEOREF_SOURCES="NONE")
