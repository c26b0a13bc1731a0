"""Where a scene's tiles lie: in its pixels, and on the Earth."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

from rasterio._err import CPLE_BaseError
from rasterio.warp import transform, transform_geom
from rasterio.windows import Window

from rsic.errors import InputError
from rsic.vision.rendering import BadImage

SIDES = range(8, 4_096 + 1)
"""In pixels."""

_METRES = {"m": 1, "km": 1000}
_WGS84, _EARTH_CENTRED = "EPSG:4326", "EPSG:4978"
_DECIMALS = 7  # a centimetre


@dataclass(frozen=True)
class TileSize:
    side: float
    is_in_metres: bool

    @classmethod
    def of(cls, given: str | int) -> "TileSize":
        text = str(given).strip().lower()
        if metres := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(k?m)", text):
            return cls(float(metres[1]) * _METRES[metres[2]], True)
        if (pixels := re.fullmatch(r"(\d{1,9}) *(?:px)?", text)) and int(pixels[1]) in SIDES:
            return cls(int(pixels[1]), False)
        raise InputError(
            f'the tile size is "{given}". Give {SIDES[0]} to {SIDES[-1]:,} pixels, as 256, or metres, as 150m.'
        )

    def in_pixels(self, source: Any) -> tuple[int, int]:
        """Across and down."""
        steps = pixel_metres(source)
        if not self.is_in_metres:
            return int(self.side), int(self.side)
        across, down = (round(self.side / step) for step in steps)
        if across not in SIDES or down not in SIDES:
            raise BadImage(
                f"has pixels of {max(steps):.3g} m, so {self.side:g} m are {min(across, down):,} of them; "
                f"give a tile of {math.ceil(SIDES[0] * max(steps)):,}m to {int(SIDES[-1] * min(steps)):,}m"
            )
        return across, down


def pixel_metres(source: Any) -> tuple[float, float]:
    """On the ground, at the scene's centre. A map's own units mislead: Web Mercator's metre halves by 60 degrees."""
    if source.gcps[0] or (source.rpcs and not source.crs):
        raise BadImage("is placed by control points alone; warp it to a map first, as gdalwarp does")
    if not source.crs or source.transform.is_identity:
        raise BadImage("has no georeferencing inside it; add it, as gdal_translate does, or caption it without --tile")
    x, y = source.width / 2, source.height / 2
    points = zip(*(source.transform @ point for point in ((x, y), (x + 1, y), (x, y + 1))), strict=True)
    try:
        centre, *others = zip(*transform(source.crs, _EARTH_CENTRED, *points, zs=[0, 0, 0]), strict=True)
    except CPLE_BaseError:
        centre, others = (0, 0, 0), [(0, 0, 0)] * 2
    across, down = (math.dist(centre, other) for other in others)
    if not 0 < across * down < math.inf:
        raise BadImage("has coordinates that name no place on the Earth; mend its georeferencing")
    return across, down


def windows(source: Any, across: int, down: int) -> Iterator[Window]:
    """Row by row. The last tile of a row or column is moved back, so that all show the ground at one scale."""
    across, down = min(across, source.width), min(down, source.height)
    for top, left in product(range(0, source.height, down), range(0, source.width, across)):
        yield Window(min(left, source.width - across), min(top, source.height - down), across, down)


def footprints(source: Any, tiles: Sequence[Window]) -> list[dict[str, Any]]:
    """GeoJSON geometries as RFC 7946 has them: longitude first, anticlockwise, and cut at the antimeridian."""
    corners = ((0, 0), (0, 1), (1, 1), (1, 0), (0, 0))
    rings = [
        [source.transform @ (t.col_off + x * t.width, t.row_off + y * t.height) for x, y in corners] for t in tiles
    ]
    polygons = [{"type": "Polygon", "coordinates": [ring]} for ring in rings]
    try:
        return list(map(_tidy, transform_geom(source.crs, _WGS84, polygons)))
    except CPLE_BaseError as error:
        raise BadImage(f"has a tile that lies off the Earth ({error}); crop it") from None


def _tidy(geometry: dict[str, Any]) -> dict[str, Any]:
    polygons = []
    for ring, *_ in [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]:
        is_clockwise = sum((b[0] - a[0]) * (b[1] + a[1] - 2 * ring[0][1]) for a, b in pairwise(ring)) > 0
        turn = 360 * round(sum(x for x, _ in ring) / len(ring) / 360)  # some grids run from 0 to 360
        polygons.append(
            [[[round(x - turn, _DECIMALS), round(y, _DECIMALS)] for x, y in ring[:: -1 if is_clockwise else 1]]]
        )
    return (
        {"type": "MultiPolygon", "coordinates": polygons}
        if polygons[1:]
        else {"type": "Polygon", "coordinates": polygons[0]}
    )
