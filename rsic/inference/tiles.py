"""Cutting a scene into tiles. A TIFF is read one window at a time, so it need not fit in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise, product
from typing import Any, BinaryIO

import rasterio
from PIL import Image
from rasterio._err import CPLE_BaseError
from rasterio.warp import transform_geom
from rasterio.windows import Window

from rsic.errors import Note
from rsic.inference.scale import Extent
from rsic.inference.sources import Source
from rsic.vision.images import MOST_PIXELS, TIFF_MARKS, store_errors
from rsic.vision.overlap import earth_centred
from rsic.vision.rasters import Raster, Tile, gdal_errors
from rsic.vision.rendering import BadImage, Rendering

MOST_TILES = 1_000_000

# GDAL's default cache is 5% of the machine's memory.
_CACHE_BYTES = 256 * 1024**2
_FILE = "scene.tif"
_USE_CSV = "or pass --csv for a table instead of a map"

_WGS84 = "EPSG:4326"
_DECIMALS = 7  # a centimetre


@contextmanager
def opened_scene(scene: Source) -> Iterator[Any]:
    def opener(name: str, mode: str = "rb") -> BinaryIO:
        """GDAL may open only this file, because a sidecar file could refer to others on any server."""
        if name != _FILE:
            raise FileNotFoundError(name)
        return scene.files.open(scene.name)

    if not is_tiff(scene):
        raise BadImage(f"is not a GeoTIFF; convert it with gdal_translate, {_USE_CSV}")
    settings = rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")
    with gdal_errors(), settings, rasterio.open(_FILE, driver="GTiff", opener=opener) as source:
        if math.prod(source.block_shapes[0]) > MOST_PIXELS:
            raise BadImage("is stored in blocks too large to read by windows; convert it with gdal_translate -of COG")
        yield source


def is_tiff(scene: Source) -> bool:
    with store_errors(), scene.files.open(scene.name) as file:
        return file.read(4).startswith(TIFF_MARKS)


def pixel_metres(source: Any) -> tuple[float, float]:
    """A pixel's ground size at the scene's centre. Map units mislead: at 60 degrees, a Web Mercator metre is 0.5 m."""
    if source.gcps[0] or (source.rpcs and not source.crs):
        raise BadImage("is georeferenced only by control points; warp it with gdalwarp first")
    if not source.crs or source.transform.is_identity:
        raise BadImage(f"has no georeferencing inside it; add it with gdal_translate, {_USE_CSV}")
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


def windows(source: Any, across: int, down: int) -> Iterator[Window]:
    """Row by row. The last tile of a row or column is moved back, so that all show the ground at one scale."""
    if (total := tile_count(source, across, down)) > MOST_TILES:
        raise BadImage(f"would make {total:,} tiles, and the limit is {MOST_TILES:,}; choose a larger tile")
    across, down = min(across, source.width), min(down, source.height)
    for top, left in product(range(0, source.height, down), range(0, source.width, across)):
        yield Window(min(left, source.width - across), min(top, source.height - down), across, down)


def tiles_of_scene(source: Any, rendering: Rendering, size: tuple[int, int], note: Note) -> Iterator[Tile]:
    """`note` is called if the stretch may not suit the scene."""
    raster = Raster(source, rendering)
    yield from map(raster.read, windows(source, *size))
    raster.check_stretch(note)


def tiles_of_image(image: Image.Image, size: tuple[int, int]) -> Iterator[Tile]:
    for window in windows(image, *size):
        (top, bottom), (left, right) = window.toranges()
        yield Tile(window, image.crop((left, top, right, bottom)))


def footprints(source: Any, tiles: Sequence[Window]) -> list[dict[str, Any]]:
    """GeoJSON geometries as RFC 7946 defines them: longitude first, anticlockwise, and cut at the antimeridian."""
    corners = ((0, 0), (0, 1), (1, 1), (1, 0), (0, 0))
    rings = [
        [source.transform @ (t.col_off + x * t.width, t.row_off + y * t.height) for x, y in corners] for t in tiles
    ]
    polygons = [{"type": "Polygon", "coordinates": [ring]} for ring in rings]
    try:
        return list(map(_normalised, transform_geom(source.crs, _WGS84, polygons)))
    except CPLE_BaseError as error:
        raise BadImage(f"has a tile that is not on the Earth ({error}); crop it") from None


def _normalised(geometry: dict[str, Any]) -> dict[str, Any]:
    polygons = []
    for ring, *_ in [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]:
        is_clockwise = sum((b[0] - a[0]) * (b[1] + a[1] - 2 * ring[0][1]) for a, b in pairwise(ring)) > 0
        turn = 360 * round(sum(x for x, _ in ring) / len(ring) / 360)  # some grids run from 0 to 360
        points = [[round(x - turn, _DECIMALS), round(y, _DECIMALS)] for x, y in ring]
        polygons.append([points[::-1] if is_clockwise else points])
    kind, coordinates = ("MultiPolygon", polygons) if polygons[1:] else ("Polygon", polygons[0])
    return {"type": kind, "coordinates": coordinates}
