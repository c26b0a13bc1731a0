"""Where a scene's tiles lie on the Earth."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from rasterio._err import CPLE_BaseError
from rasterio.warp import transform_geom
from rasterio.windows import Window

from rsic.vision.rendering import BadImage

_WGS84 = "EPSG:4326"
_DECIMALS = 7  # a centimetre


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
