"""An approximate search for the most similar sketches in any flip or rotation, for sets too large to compare in pairs.

A faiss index (inverted lists of 4-bit product-quantization codes) proposes candidates, and their correlations are then
computed exactly. So the search can miss a similar sketch, but it never reports a wrong correlation.

Shapes: N sketches, 8 orientations, D pixels in a sketch, L inverted lists.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rsic.extras import import_faiss
from rsic.vision.overlap import Rows

Sketches = NDArray[np.float32]

CANDIDATES = 16
# The lists that each orientation of a query probes.
PROBES = 32

_AT_ONCE = 256
_LISTS_PER_ROOT, _SAMPLE_PER_LIST, _ITERATIONS = 2, 32, 6
_PIXELS_PER_CODE, _CODE_BITS, _CODE_SAMPLE = 4, 4, 1024


def orientations(sketches: Sketches) -> list[Sketches]:
    """Eight [N, D] arrays: the sketches in each flip and rotation."""
    flips, pixels = (sketches, sketches[:, ::-1]), math.prod(sketches.shape[1:])
    return [np.rot90(flip, turns, (1, 2)).reshape(-1, pixels) for flip in flips for turns in range(4)]


class SketchIndex:
    def __init__(self, sketches: Sketches) -> None:
        faiss, random = import_faiss("finding near-duplicates among this many images"), np.random.default_rng(0)
        self._vectors, rows = sketches.reshape(len(sketches), -1), _distinct(sketches)
        self._rows, pixels = rows, self._vectors.shape[1]
        # After a random rotation, any sketch looks like Gaussian noise. One codebook then suits all data, and
        # thousands of similar tiles cannot take it over.
        self._rotation = np.linalg.qr(random.normal(size=(pixels, pixels)))[0].astype(np.float32)

        lists = min(_LISTS_PER_ROOT * math.isqrt(len(rows)), len(rows))
        means = faiss.Kmeans(pixels, lists, niter=_ITERATIONS, spherical=True, seed=0, min_points_per_centroid=1)
        means.train(self._vectors[random.permutation(rows)[: lists * _SAMPLE_PER_LIST]] @ self._rotation)
        self._centroids = means.centroids
        (quantizer := faiss.IndexFlatIP(pixels)).add(self._centroids)
        self._index = faiss.IndexIVFPQFastScan(
            quantizer, pixels, lists, pixels // _PIXELS_PER_CODE, _CODE_BITS, faiss.METRIC_INNER_PRODUCT
        )
        self._index.by_residual, self._index.nprobe = False, min(PROBES, lists)
        self._index.train(random.normal(0, pixels**-0.5, (_CODE_SAMPLE, pixels)).astype(np.float32))

        # A sketch is stored in the orientation nearest to a centroid, which gives the recall of 8 times as many lists.
        for start in range(0, len(rows), _AT_ONCE):
            views = np.stack(orientations(sketches[rows[start : start + _AT_ONCE]]), axis=1)
            rotated, scores = self._placed(views)
            best = scores.max(axis=1).reshape(-1, 8).argmax(axis=1)
            self._index.add(rotated.reshape(views.shape)[np.arange(len(views)), best])

    def search(self, sketches: Sketches) -> Iterator[tuple[Rows, Rows, Sketches]]:
        """In batches: rows of `sketches`, their [N, CANDIDATES] candidates, and the exact correlations with those.

        A row's candidates are distinct. If it has too few, the remaining correlations are -1.
        """
        for start in range(0, len(sketches), _AT_ONCE):
            views = np.stack(orientations(sketches[start : start + _AT_ONCE]), axis=1)
            hits = self._candidates(views)
            candidates = self._rows[hits]
            correlations = (views @ self._vectors[candidates].transpose(0, 2, 1)).max(axis=1)
            yield start + np.arange(len(views)), candidates, np.where(hits >= 0, correlations, -1)

    def _placed(self, views: Sketches) -> tuple[Sketches, Sketches]:
        """From [N, 8, D], the rotated vectors [8N, D] and their similarity to each centroid [8N, L]."""
        rotated = views.reshape(-1, views.shape[2]).astype(np.float32, copy=False) @ self._rotation
        return rotated, rotated @ self._centroids.T  # numpy's matmul is several times faster than that of faiss-cpu

    def _candidates(self, views: Sketches) -> Rows:
        """[N, CANDIDATES]: the best hits of all orientations together, as positions in the index, padded with -1."""
        (rotated, scores), probes = self._placed(views), self._index.nprobe
        lists = np.ascontiguousarray(np.argpartition(scores, -probes)[:, -probes:])
        found = self._index.search_preassigned(rotated, CANDIDATES, lists, np.take_along_axis(scores, lists, axis=1))
        estimates, hits = (each.reshape(len(views), -1) for each in found)
        # Each orientation of a symmetric sketch finds the same hits, which must count once.
        order = np.lexsort((-estimates, hits))
        estimates, hits = np.take_along_axis(estimates, order, axis=1), np.take_along_axis(hits, order, axis=1)
        hits[:, 1:][hits[:, 1:] == hits[:, :-1]] = -1
        best = np.argsort(np.where(hits >= 0, -estimates, np.inf), kind="stable")[:, :CANDIDATES]
        return np.take_along_axis(hits, best, axis=1)


def _distinct(sketches: Sketches) -> Rows:
    """The first of each set of sketches that are equal but for rounding. They would all fall in one long list."""
    parts = np.split(sketches, range(_AT_ONCE, len(sketches), _AT_ONCE))
    rounded = np.concatenate([np.rint(part * 127).astype(np.int8) for part in parts]).reshape(len(sketches), -1)
    return np.sort(np.unique(rounded.view(f"V{rounded.shape[1]}").ravel(), return_index=True)[1])
