"""Finding images that show the same ground: by shared blocks of pixels, or by their footprints.

Blocks are chosen by their content, so two crops of one image choose the same ones. Flips and rotations do not change
a block's hash. Footprints are in metres from the Earth's centre, so they can be compared between any coordinate
systems, and across the antimeridian.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

BLOCK_SIDE = 16
BLOCKS = 256
"""The hashes kept for each image. Two images that share 2% of their blocks are then missed less than 1% of the time."""
# Smooth blocks, as of water in a JPEG, are equal by chance.
MIN_COLOURS = 16
# A block is a logo or a frame if it never moves, or is at one place in more images than there are flips and rotations.
MAX_AT_ONE_PLACE = 8
Hashes = NDArray[np.uint64]

_PLACE_BITS = np.uint64(12)
_PIXELS_AT_ONCE = 2**20
_NEVER = np.uint32(2**32 - 1)
_ODD = np.uint32(0x9E3779B1)

Corners = NDArray[np.float64]
"""[4, 3]: an image's corners, in order around it. They are NaN if it is not georeferenced."""
Rows = NDArray[np.int64]

NOWHERE: Corners = np.full((4, 3), np.nan)
# Tiles that only touch must not overlap through rounding.
_MARGIN_PIXELS = 0.5
_AT_ONCE = 256


def _symmetric_weights() -> Hashes:
    from_edge = np.minimum(np.arange(BLOCK_SIDE), np.arange(BLOCK_SIDE)[::-1])
    orbit = np.minimum.outer(from_edge, from_edge) * BLOCK_SIDE + np.maximum.outer(from_edge, from_edge)
    return (np.random.PCG64(0).random_raw(BLOCK_SIDE**2) | np.uint64(1))[orbit].ravel()


_WEIGHTS = _symmetric_weights()


def block_hashes(values: NDArray[Any]) -> Hashes:
    """[BLOCKS] from [H, W, bands], padded with 0. The high bits are a block's hash, and the low bits hash its place."""
    (height, width), found = values.shape[:2], np.zeros(BLOCKS, np.uint64)
    if min(height, width) < BLOCK_SIDE:
        return found
    step = max(_PIXELS_AT_ONCE // width, BLOCK_SIDE)
    strips = [
        _chosen_blocks(values[top : top + step + BLOCK_SIDE - 1], top)
        for top in range(0, height - BLOCK_SIDE + 1, step)
    ]
    ranks, hashes, y, x = map(np.concatenate, zip(*strips, strict=True))
    # From the nearest corner, since a logo keeps to its corner in images of any size.
    place = np.minimum(y, height - BLOCK_SIDE - y) * 67 + np.minimum(x, width - BLOCK_SIDE - x)
    marked = hashes >> _PLACE_BITS << _PLACE_BITS | (place % 2 ** int(_PLACE_BITS)).astype(np.uint64)
    found[: min(len(marked), BLOCKS)] = marked[np.argsort(ranks, kind="stable")[:BLOCKS]]
    return found


def sharing_a_block(hashes: Hashes) -> tuple[Rows, Rows]:
    """From [images, BLOCKS], pairs of rows: each image that holds a block, and the first that holds it."""
    order = np.argsort(hashes, axis=None)
    marked = hashes.ravel()[order]
    block = marked >> _PLACE_BITS
    is_repeat = (block[1:] == block[:-1]) & (block[1:] != 0)
    is_shared = np.append(is_repeat, False) | np.insert(is_repeat, 0, False)
    marked, rows = marked[is_shared], order[is_shared] // BLOCKS
    blocks, block_of = np.unique(marked >> _PLACE_BITS, return_inverse=True)
    places, times = np.unique(marked, return_counts=True)
    starts, spread = np.unique(places >> _PLACE_BITS, return_index=True, return_counts=True)[1:]
    is_ground = ((spread > 1) & (np.maximum.reduceat(times, starts) <= MAX_AT_ONE_PLACE))[block_of]
    np.minimum.at(first := np.full(len(blocks), len(hashes)), block_of, rows)
    return rows[is_ground], first[block_of][is_ground]


def _chosen_blocks(values: NDArray[Any], top: int) -> tuple[NDArray[np.uint32], Hashes, Rows, Rows]:
    """The rank, hash, row and column of the blocks whose four middle pixels hash lowest."""
    pixels = _pixel_hashes(values)
    middle = pixels[BLOCK_SIDE // 2 - 1 : 1 - BLOCK_SIDE // 2, BLOCK_SIDE // 2 - 1 : 1 - BLOCK_SIDE // 2]
    a, b, c, d = middle[:-1, :-1], middle[:-1, 1:], middle[1:, :-1], middle[1:, 1:]
    ranks = a + b
    ranks += c
    ranks += d
    ranks[(a == d) | (b == c)] = _NEVER
    threshold = min(np.partition(ranks, last := min(BLOCKS, ranks.size) - 1, axis=None)[last], _NEVER - 1)
    lowest = np.flatnonzero(ranks <= threshold)
    y, x = np.divmod(lowest[np.argsort(ranks.ravel()[lowest], kind="stable")[:BLOCKS]], ranks.shape[1])
    blocks = sliding_window_view(pixels, (BLOCK_SIDE, BLOCK_SIDE))[y, x].reshape(len(y), BLOCK_SIDE**2)
    hashes = np.einsum("ij,j->i", blocks, _WEIGHTS)  # unlike @, it makes no wide copy
    blocks.sort()
    is_varied = np.count_nonzero(blocks[:, 1:] != blocks[:, :-1], axis=1) + 1 >= MIN_COLOURS
    y, x = y[is_varied], x[is_varied]
    return ranks[y, x], hashes[is_varied], y + top, x


def _pixel_hashes(values: NDArray[Any]) -> NDArray[np.uint32]:
    mixed = np.ones(values.shape[:2], np.uint32)
    for band in np.moveaxis(values, 2, 0):
        bits = band.astype(np.float32).view(np.uint32) if band.dtype.kind == "f" else band.view(f"u{band.itemsize}")
        np.add(mixed, bits, out=mixed, casting="unsafe")
        mixed *= _ODD
        mixed ^= mixed >> np.uint32(15)
    return mixed


def earth_centred(source: Any, pixels: Sequence[tuple[float, float]]) -> NDArray[np.float64]:
    """[pixels, 3]: the places of an open raster's pixels, in metres from the Earth's centre. NaN if it has no place."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    if source.crs and not source.transform.is_identity:
        xs, ys = zip(*(source.transform @ pixel for pixel in pixels), strict=True)
        with suppress(CPLE_BaseError):  # its coordinate system is not on the Earth
            return np.array(transform(source.crs, "EPSG:4978", xs, ys, zs=[0] * len(pixels))).T
    return np.full((len(pixels), 3), np.nan)


def corners_of(source: Any) -> Corners:
    near, right, bottom = _MARGIN_PIXELS, source.width - _MARGIN_PIXELS, source.height - _MARGIN_PIXELS
    return earth_centred(source, [(near, near), (right, near), (right, bottom), (near, bottom)])


def overlapping(corners: Corners) -> Iterator[tuple[Rows, Rows]]:
    """The pairs of rows that overlap, in batches. The footprints must be distinct and finite."""
    from scipy.spatial import KDTree

    centres = corners.mean(axis=1)
    radii, tree = np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1), KDTree(centres)
    by_size = radii.argsort().argsort()
    for start in range(0, len(corners), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(corners)))
        near = tree.query_ball_point(centres[rows], 2 * radii[rows])  # so the larger of a pair finds the other
        larger, smaller = np.repeat(rows, list(map(len, near))), np.fromiter(chain.from_iterable(near), np.int64)
        larger, smaller = (side[by_size[smaller] < by_size[larger]] for side in (larger, smaller))
        overlaps = ~(_is_outside(corners[smaller], corners[larger]) | _is_outside(corners[larger], corners[smaller]))
        yield larger[overlaps], smaller[overlaps]


def _is_outside(these: Corners, those: Corners) -> NDArray[np.bool_]:
    """Whether an edge of each of `those` has all of the other footprint beyond it."""
    centres = those.mean(axis=1, keepdims=True)
    across = np.cross(np.roll(those, -1, axis=1) - those, centres)
    outward = across * np.sign(np.vecdot(across, those - centres))[..., None]
    beyond = (these - centres) @ outward.transpose(0, 2, 1) >= np.vecdot(outward, those - centres)[:, None]
    return np.asarray(beyond.all(axis=1).any(axis=1))
