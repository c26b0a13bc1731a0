"""Finding duplicate images: by pixels, by thumbnails in any flip or rotation, by shared blocks or by footprints."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rsic.store import Store
from rsic.vision import overlap
from rsic.vision.images import read_picture
from rsic.vision.overlap import Corners, Rows, overlapping
from rsic.vision.readers import computing_readers, inspect_files
from rsic.vision.rendering import BadImage, Rendering
from rsic.vision.sketch_index import CANDIDATES, Sketches, SketchIndex, orientations

Pairs = tuple[Rows, Rows]
_FLAT = 1e-3

SKETCH_SIDE = 16
# The correlation of near-identical sketches. Across the splits of UCM and RSICD, different scenes reach 0.82, and
# one stadium on two dates reaches 0.89.
NEAR = 0.85
# A search is exact if it compares at most this many pairs (16,384 images with each other), which takes a few seconds.
MAX_EXACT_PAIRS = 2**27
# It is also exact if one side has at most this many images, since an index would then cost as much.
MAX_EXACT_SIDE = 4096

_AT_ONCE, _ROWS_AT_ONCE = 2048, 256
_FAINT = 0.02 * SKETCH_SIDE**2  # keeps the rounding noise of a blank image from counting as detail


class Duplicate(NamedTuple):
    row: int
    kind: str
    """`identical`, `near-identical` or `overlapping`."""
    similarity: float


@dataclass(frozen=True)
class Fingerprints:
    """What is needed to find duplicates. Each array has a row for each image, and is stored under its field's name."""

    pixels: overlap.Hashes
    """A hash of the pixels, so a lossless copy in another format has the same one."""
    sketches: Sketches
    blocks: overlap.Hashes
    corners: Corners

    @classmethod
    def of_file(cls, rendering: Rendering, data: bytes) -> "Fingerprints":
        image, _, deep, corners = read_picture(data, rendering, with_values=True)
        values = np.asarray(image) if deep is None else deep
        digest = hashlib.sha256(str(values.shape).encode())
        for top in range(0, len(values), _ROWS_AT_ONCE):
            digest.update(np.ascontiguousarray(values[top : top + _ROWS_AT_ONCE]).data)
        pixels = np.frombuffer(digest.digest(), np.uint64, 1)
        return cls(pixels, sketch(image)[None], overlap.block_hashes(values)[None], corners[None])

    @classmethod
    def read(cls, files: Store, names: Sequence[str], rendering: Rendering) -> tuple["Fingerprints", dict[str, str]]:
        return cls.gathered(
            names, inspect_files(files, names, partial(cls.of_file, rendering), computing_readers([files]))
        )

    @classmethod
    def gathered(
        cls, names: Sequence[str], found: Sequence["Fingerprints | BadImage"]
    ) -> tuple["Fingerprints", dict[str, str]]:
        """The rows of the readable files, in order, and what is wrong with each of the other files."""
        problems = {name: str(each) for name, each in zip(names, found, strict=True) if isinstance(each, BadImage)}
        return cls.joined([NO_FINGERPRINTS, *(each for each in found if isinstance(each, Fingerprints))]), problems

    @classmethod
    def joined(cls, parts: Sequence["Fingerprints"]) -> "Fingerprints":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Any) -> "Fingerprints":
        return Fingerprints(*(array[rows] for array in vars(self).values()))

    def duplicates_among(self, others: "Fingerprints") -> list[Duplicate | None]:
        """Each image's duplicate in `others`. There is at most one, or 1,000 blank tiles would make a million pairs."""
        if not (len(self) and len(others)):
            return [None] * len(self)
        row_of = {pixels: row for row, pixels in enumerate(others.pixels.tolist())}
        nearest, correlations = closest(self.sketches, others.sketches)
        overlapped = Fingerprints.joined([others, self]).first_overlapped()[len(others) :]

        def duplicate(pixels: int, near: int, correlation: float, overlap: int) -> Duplicate | None:
            if pixels in row_of:
                return Duplicate(row_of[pixels], "identical", 1.0)
            if correlation >= NEAR:
                return Duplicate(near, "near-identical", min(round(correlation, 3), 0.999))
            return Duplicate(overlap, "overlapping", 0.0) if overlap < len(others) else None

        return list(map(duplicate, *(each.tolist() for each in (self.pixels, nearest, correlations, overlapped))))

    def first_overlapped(self) -> Rows:
        """For each image, the first that it overlaps, which is itself if no earlier one does."""
        first = np.arange(len(self))
        for left, right in self._overlaps():
            np.minimum.at(first, left, right)
            np.minimum.at(first, right, left)
        placed, same_place = self._same_place()
        np.minimum.at(first, placed, first[same_place])
        return first

    def links(self, is_placed: NDArray[np.bool_]) -> Iterator[Pairs]:
        """The edges of a graph in which each image is connected to all its duplicates and all images that it overlaps.

        Blank tiles with a known place (`is_placed`, or a footprint) are skipped: they would link unrelated places.
        """
        is_blank = np.abs(self.sketches).max(axis=(1, 2), initial=0) < _FLAT
        rows = np.flatnonzero(~(is_blank & (is_placed | self._has_footprint)))
        yield rows, rows[firsts(self.pixels[rows])]
        distinct = self._distinct
        yield from ((distinct[left], distinct[right]) for left, right in _near_pairs(self.sketches[distinct]))
        yield from self._overlaps()

    @property
    def _distinct(self) -> Rows:
        return np.unique(firsts(self.pixels))

    @property
    def _has_footprint(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.corners).all(axis=(1, 2)))

    def _same_place(self) -> Pairs:
        """Each georeferenced image, and the first with its footprint, which represents all the dates of that tile."""
        placed = np.flatnonzero(self._has_footprint)
        return placed, placed[firsts(self.corners[placed].reshape(-1, 12))]

    def _overlaps(self) -> Iterator[Pairs]:
        distinct = self._distinct
        left, right = overlap.sharing_a_block(self.blocks[distinct])
        yield distinct[left], distinct[right]
        yield (same_place := self._same_place())
        if len(places := np.unique(same_place[1])):
            yield from ((places[left], places[right]) for left, right in overlapping(self.corners[places]))


def firsts(values: NDArray[Any]) -> Rows:
    """For each row, the first that equals it."""
    _, first, kind = np.unique(values, axis=0, return_index=True, return_inverse=True)
    return first[kind.ravel()]


def groups_of(images: int, links: Iterable[Pairs]) -> Rows:
    """Each image's connected component, numbered from 0 in order of first appearance."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups = np.arange(images)
    for left, right in _merged(links, images):
        graph = coo_array((np.ones(len(left), bool), (groups[left], groups[right])), shape=(images, images))
        groups = connected_components(graph, directed=False)[1][groups]
    return np.unique(firsts(groups), return_inverse=True)[1]


def _merged(links: Iterable[Pairs], at_least: int) -> Iterator[NDArray[np.int64]]:
    """[2, links] in larger batches. Each batch costs a pass over all images, so many small ones would be quadratic."""
    waiting, size = [], 0
    for left, right in links:
        waiting.append(np.stack([left, right]))
        if (size := size + len(left)) >= at_least:
            yield np.hstack(waiting)
            waiting, size = [], 0
    if size:
        yield np.hstack(waiting)


NO_FINGERPRINTS = Fingerprints(
    np.zeros(0, np.uint64),
    np.zeros((0, SKETCH_SIDE, SKETCH_SIDE), np.float32),
    np.zeros((0, overlap.BLOCKS), np.uint64),
    np.zeros((0, 4, 3)),
)


def sketch(image: Image.Image) -> Sketches:
    """A high-pass filtered grey thumbnail, with unit norm. Without the filter, all coasts would look the same."""
    grey = np.asarray(image.convert("L").convert("F").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BOX))
    padded = np.pad(grey, 1, "edge")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    detail = grey - (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
    return detail / np.sqrt((detail**2).sum() + _FAINT)


def closest(sketches: Sketches, others: Sketches) -> tuple[Rows, NDArray[np.float64]]:
    """For each sketch, the row of the most similar of `others` in any flip or rotation, and their correlation.

    A large search may return a less similar row, with its exact correlation, or -1 if it finds no candidate.
    """
    if len(sketches) * len(others) <= MAX_EXACT_PAIRS or min(len(sketches), len(others)) <= MAX_EXACT_SIDE:
        return _exact_closest(sketches, others)
    rows, similarity = np.zeros(len(sketches), np.int64), np.full(len(sketches), -1.0)
    for part, candidates, correlations in SketchIndex(others).search(sketches):
        rows[part] = candidates[np.arange(len(part)), correlations.argmax(axis=1)]
        similarity[part] = correlations.max(axis=1)
    return rows, similarity


def _exact_closest(sketches: Sketches, others: Sketches) -> tuple[Rows, NDArray[np.float64]]:
    rows, similarity = np.zeros(len(sketches), np.int64), np.full(len(sketches), -1.0)
    for start in range(0, len(sketches), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        views = orientations(sketches[part])
        for first in range(0, len(others), _AT_ONCE):
            block = others[first : first + _AT_ONCE].reshape(-1, SKETCH_SIDE**2)
            for view in views:
                table = view @ block.T
                best = table.argmax(axis=1)
                found = table[np.arange(len(best)), best]
                rows[part] = np.where(found > similarity[part], first + best, rows[part])
                similarity[part] = np.maximum(found, similarity[part])
    return rows, similarity


def _near_pairs(sketches: Sketches) -> Iterator[Pairs]:
    """Pairs of rows whose sketches are near-identical in some flip or rotation, in batches.

    A large search gives a bounded number of pairs for each row, which connect a crowd of copies without listing all.
    """
    if len(sketches) ** 2 // 2 <= MAX_EXACT_PAIRS:
        yield from _exact_near_pairs(sketches)
        return
    leaders, is_led = [], np.zeros(len(sketches), bool)
    for rows, candidates, correlations in SketchIndex(sketches).search(sketches):
        is_near = correlations >= NEAR
        yield np.repeat(rows, is_near.sum(axis=1)), candidates[is_near]
        # In a crowd, the nearest copies take all the places and hide the next crowd. So one row of each neighbourhood
        # is searched again. The neighbourhoods are disjoint, so each round is several times smaller.
        for row in np.flatnonzero(is_near.sum(axis=1) >= CANDIDATES // 2):
            if not is_led[copies := candidates[row, is_near[row]]].any():
                is_led[copies] = True
                leaders.append(rows[row])
    again = np.array(leaders, np.int64)
    yield from ((again[left], again[right]) for left, right in _near_pairs(sketches[again]))


def _exact_near_pairs(sketches: Sketches) -> Iterator[Pairs]:
    for start in range(0, len(sketches), _AT_ONCE):
        views = orientations(sketches[start : start + _AT_ONCE])
        for first in range(0, start + 1, _AT_ONCE):
            block = sketches[first : first + _AT_ONCE].reshape(-1, SKETCH_SIDE**2)
            left, right = np.nonzero(np.any([view @ block.T >= NEAR for view in views], axis=0))
            yield start + left, first + right


def are_copies(sketches: Sketches, others: Sketches) -> NDArray[np.bool_]:
    """Whether each sketch is near-identical to the same row of `others`, in any flip or rotation."""
    correlations = [np.vecdot(view, others.reshape(-1, SKETCH_SIDE**2)) for view in orientations(sketches)]
    return np.max(correlations, axis=0) >= NEAR
