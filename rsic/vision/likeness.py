"""Finding copies of an image that were saved again, resized, brightened, flipped or turned."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16
# Between the splits of UCM and RSICD, different scenes reach 0.82, and one stadium on two dates 0.89.
NEAR = 0.85

_AT_ONCE = 2048
_FAINT = 0.02 * SIDE**2  # keeps the rounding noise of a blank image from counting as detail


def sketch(image: Image.Image) -> NDArray[np.float32]:
    """A grey thumbnail's detail, at unit length. The blur is taken away, or every coast would look like the next."""
    grey = np.asarray(image.convert("L").convert("F").resize((SIDE, SIDE), Image.Resampling.BOX))
    padded = np.pad(grey, 1, "edge")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    detail = grey - (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
    return detail / np.sqrt((detail**2).sum() + _FAINT)


def closest(
    sketches: NDArray[np.float32], others: NDArray[np.float32]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each sketch, in any of its eight flips and turns: the row of the likest other, and their correlation."""
    rows, likeness = np.zeros(len(sketches), np.int64), np.full(len(sketches), -1.0)
    for start in range(0, len(sketches), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        views = _views(sketches[part])
        for first in range(0, len(others), _AT_ONCE):
            block = others[first : first + _AT_ONCE].reshape(-1, SIDE**2)
            for view in views:
                table = view @ block.T
                best = table.argmax(axis=1)
                found = table[np.arange(len(best)), best]
                rows[part] = np.where(found > likeness[part], first + best, rows[part])
                likeness[part] = np.maximum(found, likeness[part])
    return rows, likeness


def groups_of_near(sketches: NDArray[np.float32]) -> NDArray[np.int64]:
    """A number for each sketch, which it shares with all that a chain of near ones leads to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups = np.arange(len(sketches))
    for start in range(0, len(sketches), _AT_ONCE):
        views = _views(sketches[start : start + _AT_ONCE])
        for first in range(0, start + 1, _AT_ONCE):
            block = sketches[first : first + _AT_ONCE].reshape(-1, SIDE**2)
            ours, theirs = np.nonzero(np.any([view @ block.T >= NEAR for view in views], axis=0))
            links = np.ones(len(ours), bool), (groups[start + ours], groups[first + theirs])
            groups = connected_components(coo_array(links, shape=(len(groups),) * 2), directed=False)[1][groups]
    return groups


def are_copies(sketches: NDArray[np.float32], others: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each sketch, in any flip or turn, is near the other of its row."""
    return np.max([np.vecdot(view, others.reshape(-1, SIDE**2)) for view in _views(sketches)], axis=0) >= NEAR


def _views(sketches: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    flips = sketches, sketches[:, ::-1]
    return [np.rot90(flip, turns, (1, 2)).reshape(-1, SIDE**2) for flip in flips for turns in range(4)]
