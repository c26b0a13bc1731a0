"""Where georeferenced images lie, and which of them show the same ground.

Corners are in metres from the Earth's centre, so any two maps compare, also at the poles and the antimeridian.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Corners = NDArray[np.float64]
"""[4, 3] for an image, in order round it; NaN if it is not georeferenced."""
Rows = NDArray[np.int64]

NOWHERE: Corners = np.full((4, 3), np.nan)
# Tiles that only touch must not overlap through rounding.
_MARGIN_PIXELS = 0.5
_AT_ONCE = 256


def corners_of(source: Any) -> Corners:
    """Of an open raster."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    if not source.crs or source.transform.is_identity:
        return NOWHERE
    near, right, bottom = _MARGIN_PIXELS, source.width - _MARGIN_PIXELS, source.height - _MARGIN_PIXELS
    points = (source.transform @ point for point in ((near, near), (right, near), (right, bottom), (near, bottom)))
    try:
        return np.array(transform(source.crs, "EPSG:4978", *zip(*points, strict=True), zs=[0] * 4)).T
    except CPLE_BaseError:  # its map is of no place on the Earth
        return NOWHERE


def overlapping(corners: Corners) -> Iterator[tuple[Rows, Rows]]:
    """Of distinct, finite footprints, in batches: the pairs of rows that overlap."""
    from scipy.spatial import KDTree

    centres = corners.mean(axis=1)
    radii, tree = np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1), KDTree(centres)
    by_size = radii.argsort().argsort()
    for start in range(0, len(corners), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(corners)))
        near = tree.query_ball_point(centres[rows], 2 * radii[rows])  # so the larger of a pair finds the other
        ours, theirs = np.repeat(rows, list(map(len, near))), np.fromiter(chain.from_iterable(near), np.int64)
        ours, theirs = (side[by_size[theirs] < by_size[ours]] for side in (ours, theirs))
        meet = ~(_lies_outside(corners[theirs], corners[ours]) | _lies_outside(corners[ours], corners[theirs]))
        yield ours[meet], theirs[meet]


def _lies_outside(these: Corners, those: Corners) -> NDArray[np.bool_]:
    """Whether an edge of each of `those` has all of the other footprint beyond it."""
    centres = those.mean(axis=1, keepdims=True)
    across = np.cross(np.roll(those, -1, axis=1) - those, centres)
    outward = across * np.sign(np.vecdot(across, those - centres))[..., None]
    beyond = (these - centres) @ outward.transpose(0, 2, 1) >= np.vecdot(outward, those - centres)[:, None]
    return np.asarray(beyond.all(axis=1).any(axis=1))
