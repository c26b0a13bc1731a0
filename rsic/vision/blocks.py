"""Hashes of small blocks of pixels, which two crops of one picture share wherever each was cut.

Blocks are chosen by their content, so both crops choose the same ones. Neither a flip nor a turn changes a hash.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SIDE = 16
BLOCKS = 256
"""Kept for each image. Two that share a fiftieth of their blocks are then missed less than once in a hundred."""
# Smooth blocks, as of water in a JPEG, are equal by chance.
FEWEST_COLOURS = 16
# A block that never moves, or has one place in more images than a picture has flips and turns, is a logo or a frame.
MOST_AT_ONE_PLACE = 8
Hashes = NDArray[np.uint64]

_PLACE_BITS = np.uint64(12)
_PIXELS_AT_ONCE = 2**20
_NEVER = np.uint32(2**32 - 1)
_ODD = np.uint32(0x9E3779B1)


def _symmetric_weights() -> Hashes:
    from_edge = np.minimum(np.arange(SIDE), np.arange(SIDE)[::-1])
    orbit = np.minimum.outer(from_edge, from_edge) * SIDE + np.maximum.outer(from_edge, from_edge)
    return (np.random.PCG64(0).random_raw(SIDE**2) | np.uint64(1))[orbit].ravel()


_WEIGHTS = _symmetric_weights()


def block_hashes(values: NDArray[Any]) -> Hashes:
    """Of [H, W, bands]: BLOCKS values, or 0 for none. Each holds a block's hash above a hash of its place."""
    (height, width), found = values.shape[:2], np.zeros(BLOCKS, np.uint64)
    if min(height, width) < SIDE:
        return found
    step = max(_PIXELS_AT_ONCE // width, SIDE)
    strips = [_chosen(values[top : top + step + SIDE - 1], top) for top in range(0, height - SIDE + 1, step)]
    ranks, hashes, y, x = map(np.concatenate, zip(*strips, strict=True))
    # From the nearest corner, since a logo keeps to its corner in images of any size.
    place = np.minimum(y, height - SIDE - y) * 67 + np.minimum(x, width - SIDE - x)
    marked = hashes >> _PLACE_BITS << _PLACE_BITS | (place % 2 ** int(_PLACE_BITS)).astype(np.uint64)
    found[: min(len(marked), BLOCKS)] = marked[np.argsort(ranks, kind="stable")[:BLOCKS]]
    return found


def sharing_a_block(hashes: Hashes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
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
    is_picture = ((spread > 1) & (np.maximum.reduceat(times, starts) <= MOST_AT_ONE_PLACE))[block_of]
    np.minimum.at(first := np.full(len(blocks), len(hashes)), block_of, rows)
    return rows[is_picture], first[block_of][is_picture]


def _chosen(values: NDArray[Any], top: int) -> tuple[NDArray[np.uint32], Hashes, NDArray[np.int64], NDArray[np.int64]]:
    """The rank, hash, row and column of the blocks whose four middle pixels hash lowest."""
    pixels = _mixed(values)
    middle = pixels[SIDE // 2 - 1 : 1 - SIDE // 2, SIDE // 2 - 1 : 1 - SIDE // 2]
    a, b, c, d = middle[:-1, :-1], middle[:-1, 1:], middle[1:, :-1], middle[1:, 1:]
    ranks = a + b
    ranks += c
    ranks += d
    ranks[(a == d) | (b == c)] = _NEVER
    bar = min(np.partition(ranks, last := min(BLOCKS, ranks.size) - 1, axis=None)[last], _NEVER - 1)
    lowest = np.flatnonzero(ranks <= bar)
    y, x = np.divmod(lowest[np.argsort(ranks.ravel()[lowest], kind="stable")[:BLOCKS]], ranks.shape[1])
    blocks = sliding_window_view(pixels, (SIDE, SIDE))[y, x].reshape(len(y), SIDE**2)
    hashes = np.einsum("ij,j->i", blocks, _WEIGHTS)  # unlike @, it makes no wide copy
    blocks.sort()
    is_varied = np.count_nonzero(blocks[:, 1:] != blocks[:, :-1], axis=1) + 1 >= FEWEST_COLOURS
    y, x = y[is_varied], x[is_varied]
    return ranks[y, x], hashes[is_varied], y + top, x


def _mixed(values: NDArray[Any]) -> NDArray[np.uint32]:
    """A well-spread number for each pixel."""
    mixed = np.ones(values.shape[:2], np.uint32)
    for band in np.moveaxis(values, 2, 0):
        bits = band.astype(np.float32).view(np.uint32) if band.dtype.kind == "f" else band.view(f"u{band.itemsize}")
        np.add(mixed, bits, out=mixed, casting="unsafe")
        mixed *= _ODD
        mixed ^= mixed >> np.uint32(15)
    return mixed
