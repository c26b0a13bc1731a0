"""Opening a scene, and cutting it into tiles. A TIFF is read one window at a time, so it need not fit in memory."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from typing import Any, BinaryIO

from PIL import Image
from rasterio.windows import Window

from rsic.errors import Note
from rsic.vision.extent import Extent
from rsic.vision.gdal_files import opened_tiff
from rsic.vision.images import MOST_PIXELS, TIFF_MARKS
from rsic.vision.metadata import UPRIGHT, Turn
from rsic.vision.overlap import earth_centred
from rsic.vision.rasters import Raster, Tile
from rsic.vision.readers import store_errors
from rsic.vision.rendering import BadImage, Rendering

MOST_TILES = 1_000_000

Open = Callable[[], BinaryIO]


class NotOnAMap(BadImage):
    """The image can be cut into tiles, but they have no place."""


class _Watched(io.BufferedIOBase):
    """GDAL takes any failed read for damage. So the error is kept, and an outage of S3 is not blamed on the scene."""

    def __init__(self, file: BinaryIO, failures: list[BaseException]) -> None:
        self._file, self._failures = file, failures

    def read(self, size: int | None = -1) -> bytes:
        try:
            return b"" if self._failures else self._file.read(-1 if size is None else size)
        except BaseException as error:
            self._failures.append(error)
            return b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()


@contextmanager
def opened_scene(open_file: Open) -> Iterator[Any]:
    failures: list[BaseException] = []
    with ExitStack() as stack:
        with store_errors():
            unused = [first := stack.enter_context(open_file())]  # GDAL takes it over, which saves requests on S3
            if not first.read(4).startswith(TIFF_MARKS):
                raise NotOnAMap("is not a GeoTIFF; convert it with gdal_translate")
        first.seek(0)
        stack.callback(_raise_first, failures)
        source = stack.enter_context(opened_tiff(lambda: _Watched(unused.pop() if unused else open_file(), failures)))
        if math.prod(source.block_shapes[0]) > MOST_PIXELS:
            raise BadImage("is stored in blocks too large to read by windows; convert it with gdal_translate -of COG")
        yield source


def _raise_first(failures: list[BaseException]) -> None:
    if failures:
        with store_errors():
            raise failures[0]


def is_tiff(open_file: Open) -> bool:
    with store_errors(), open_file() as file:
        return file.read(4).startswith(TIFF_MARKS)


def pixel_metres(source: Any) -> tuple[float, float]:
    """A pixel's ground size at the scene's centre. Map units mislead: at 60 degrees, a Web Mercator metre is 0.5 m."""
    if source.gcps[0] or (source.rpcs and not source.crs):
        raise BadImage("is georeferenced only by control points; warp it with gdalwarp first")
    if not source.crs or source.transform.is_identity:
        raise NotOnAMap("has no georeferencing inside it; add it with gdal_translate")
    x, y = source.width / 2, source.height / 2
    centre, *others = earth_centred(source, [(x, y), (x + 1, y), (x, y + 1)]).tolist()
    across, down = (math.dist(centre, other) for other in others)
    if not 0 < across * down < math.inf:
        raise BadImage("has coordinates that are not on the Earth; correct its georeferencing")
    return across, down


def extent_of(source: Any) -> Extent:
    with suppress(BadImage):
        return Extent(source.width, source.height, pixel_metres(source))
    return Extent(source.width, source.height)


def tile_count(source: Any, across: int, down: int) -> int:
    return math.ceil(source.width / across) * math.ceil(source.height / down)


def windows(source: Any, across: int, down: int, turn: Turn = UPRIGHT) -> Iterator[Window]:
    """Row by row. The last tile of a row or column is moved back, so that all show the ground at one scale.

    The grid starts at the upright picture's top left corner, so the tiles do not depend on how it is stored.
    """
    if (total := tile_count(source, across, down)) > MOST_TILES:
        raise BadImage(f"would make {total:,} tiles, and the limit is {MOST_TILES:,}; choose a larger tile")
    across, down = min(across, source.width), min(down, source.height)
    tops, lefts = _starts(source.height, down, turn.flips_rows), _starts(source.width, across, turn.flips_columns)
    return (Window(left, top, across, down) for top, left in product(tops, lefts))


def _starts(length: int, side: int, is_flipped: bool) -> list[int]:
    starts = [min(start, length - side) for start in range(0, length, side)]
    return [length - side - start for start in reversed(starts)] if is_flipped else starts


def tiles_of_scene(
    source: Any, rendering: Rendering, size: tuple[int, int], note: Note, turn: Turn = UPRIGHT
) -> Iterator[Tile]:
    """`note` is called if the stretch may not suit the scene. `turn` is what its orientation tag asks for."""
    with Raster(source, rendering, turn) as raster:
        yield from map(raster.read, windows(source, *size, raster.storage.turn))
        raster.check(note)


def tiles_of_image(image: Image.Image, size: tuple[int, int]) -> Iterator[Tile]:
    for window in windows(image, *size):
        (top, bottom), (left, right) = window.toranges()
        yield Tile(window, image.crop((left, top, right, bottom)))
