"""A tile's footprint as RFC 7946 defines it: longitude first, anticlockwise, and cut at the antimeridian."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.warp import transform
from rasterio.windows import Window

from rsic.vision.rendering import BadImage

Ring = list[list[float]]
"""Longitudes and latitudes. The first point is not repeated."""

_DECIMALS = 7  # a centimetre
_POLE = 90 - 10**-_DECIMALS
# Four corners are enough for a tile that spans fewer degrees than this. Near a pole, a straight edge is a curve.
_MOST_DEGREES = 2
_POINTS_OF_AN_EDGE = 64


def footprints(source: Any, tiles: Sequence[Window]) -> list[dict[str, Any]]:
    rings = _outlines(source, tiles, 2)  # a point between the corners shows which way round the Earth an edge goes
    is_small = np.ptp(np.unwrap(rings[..., 0], period=360), axis=1) < _MOST_DEGREES
    return [
        _geometry(ring[::2] if small else _outlines(source, [tile], _POINTS_OF_AN_EDGE)[0], source.crs.is_geographic)
        for tile, ring, small in zip(tiles, rings, is_small, strict=True)
    ]


def _outlines(source: Any, tiles: Sequence[Window], points: int) -> NDArray[np.float64]:
    """[tiles, 4 * points, 2]"""
    steps, corners = np.arange(4 * points) / points, range(5)
    across, down = np.interp(steps, corners, [0, 0, 1, 1, 0]), np.interp(steps, corners, [0, 1, 1, 0, 0])
    left, top, width, height = np.array([tile.flatten() for tile in tiles], float).T[..., None]
    xs, ys = source.transform @ ((left + across * width).ravel(), (top + down * height).ravel())
    try:
        found = np.array(transform(source.crs, "EPSG:4326", xs, ys)).T
    except CPLE_BaseError as error:
        raise BadImage(f"has a tile that is not on the Earth ({error}); crop it") from None
    if not np.isfinite(found).all():
        raise BadImage("has a tile that is not on the Earth; crop it")
    found[:, 1] = found[:, 1].clip(-90, 90)  # a global grid may put the centres of its pixels on the poles
    return found.reshape(len(tiles), -1, 2)


def _geometry(outline: NDArray[np.float64], is_geographic: bool) -> dict[str, Any]:
    ring, longitudes = _continuous(outline, is_geographic)
    first, last = (math.floor((end + 180) / 360) for end in longitudes)
    parts = (_clipped(_clipped([[x - 360 * turn, y] for x, y in ring], -1), 1) for turn in range(first, last + 1))
    polygons = [[closed] for part in parts if (closed := _closed(part))]
    if not polygons:
        raise BadImage("has a tile that covers no ground; correct its georeferencing")
    kind, coordinates = ("MultiPolygon", polygons) if polygons[1:] else ("Polygon", polygons[0])
    return {"type": kind, "coordinates": coordinates}


def _continuous(outline: NDArray[np.float64], is_geographic: bool) -> tuple[Ring, tuple[float, float]]:
    """The ring with no jump in its longitudes, which may then pass 180, and the range of those that count."""
    pole = math.copysign(90, outline[0, 1])
    if not is_geographic:  # an edge that runs over the pole jumps by half a turn
        jumps = np.abs(np.diff(outline[:, 0], prepend=outline[-1, 0]) % 360 - 180) < 10**-_DECIMALS
        outline = np.insert(outline, np.flatnonzero(jumps), [0, pole], axis=0)
    is_pole = (np.abs(outline[:, 1]) > _POLE) & (not is_geographic)
    if touches_pole := is_pole.any():  # a point there has no longitude, and becomes an edge of the map
        outline = np.roll(outline, -is_pole.argmax(), axis=0)[~np.roll(is_pole, -is_pole.argmax())]
    *longitudes, again = np.unwrap([*outline[:, 0], outline[0, 0]], period=360).tolist()
    ring = [[x, y] for x, y in zip(longitudes, outline[:, 1].tolist(), strict=True)]
    if is_around := not touches_pole and bool(turn := round((again - longitudes[0]) / 360)):
        ring = [[x + 360 * turn * lap, y] for lap in range(-2, 3) for x, y in ring]
    if touches_pole or is_around:
        ring += [[ring[-1][0], pole], [ring[0][0], pole]]
    return ring, (0, 0) if is_around else (min(longitudes), max(longitudes))


def _clipped(ring: Ring, side: int) -> Ring:
    """The part within longitude 180, for side 1, or within -180, for side -1."""
    kept, edge = [], 180.0 * side
    for (x, y), (next_x, next_y) in pairwise([*ring, *ring[:1]]):
        if is_inside := x * side <= 180:
            kept.append([x, y])
        if is_inside != (next_x * side <= 180):
            kept.append([edge, y + (next_y - y) * (edge - x) / (next_x - x)])
    return kept


def _closed(ring: Ring) -> Ring:
    """Rounded and anticlockwise. It is empty if it has no area, as where a tile only touches the antimeridian."""
    rounded = [[round(x, _DECIMALS), round(y, _DECIMALS)] for x, y in ring]
    points = [point for point, after in pairwise([*rounded, *rounded[:1]]) if point != after]
    points += points[:1]
    area = sum((a[0] - b[0]) * (b[1] + a[1] - 2 * points[0][1]) for a, b in pairwise(points))
    return [] if not area else points if area > 0 else points[::-1]
