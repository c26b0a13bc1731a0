"""The nearest training image by cosine. An image never finds itself or a copy of itself.

Only a large or an approximate search imports faiss: on macOS, its OpenMP runtime and torch's crash a process that
loads both.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rsic.metrics.ngrams import Ints
from rsic.retrieval.memory import Memory, Vectors, need_faiss, unit_length
from rsic.vision.duplicates import are_copies

NOTHING = -1
"""What an image finds if every training image is a copy of it. It is never a row."""

# An approximate search reads this share of the lists, but no fewer than FEWEST_PROBES.
PROBED_SHARE, FEWEST_PROBES = 1 / 16, 4
# Training images. An exact search among this many or fewer is a NumPy product.
MOST_WITHOUT_FAISS = 50_000

_FIRST_HITS = 8
_HITS_AT_ONCE = 2**16
_COSINES_AT_ONCE = 2**23
_SAME_FEATURES = 1e-5

UNFAMILIAR_SHARE = 0.002
MOST_PROBES = 2_000

_SAME = 1 - 1e-5

_ROWS_AT_ONCE = 4096


def find_centroids(features: Vectors) -> Vectors:
    """Of about as many lists as each has images."""
    lists = math.isqrt(len(features))
    means = _faiss().Kmeans(features.shape[1], lists, spherical=True, seed=0, min_points_per_centroid=1)
    means.train(unit_length(features))
    return np.asarray(means.centroids)


def highest_products(queries: Vectors, vectors: Vectors, hits: int) -> Ints:
    """For each query, rows of `vectors`, best first. Ties fall as in faiss: the first rows are kept, last one first."""
    hits, at_once, found = min(hits, len(vectors)), max(_COSINES_AT_ONCE // len(vectors), 1), []
    for start in range(0, len(queries), at_once):
        products = queries[start : start + at_once] @ vectors.T
        bars = np.partition(products, -hits)[:, -hits]
        for row, bar in zip(products, bars, strict=True):
            near = np.flatnonzero(~(row < bar))  # this form keeps `hits` rows even if some are NaN
            kept = near[np.argsort(-row[near], kind="stable")[:hits]]
            found.append(kept[np.lexsort((-kept, -row[kept]))])
    return np.array(found)


class Index:
    def __init__(self, memory: Memory, has_gpu: bool = False) -> None:
        """`has_gpu` says that the work was granted one. faiss-gpu would otherwise take any that it sees."""
        self._vectors, self._sketches = unit_length(memory.features), memory.sketches
        self._centroids, self._has_gpu = memory.centroids, has_gpu

    def nearest(self, features: Vectors, sketches: Vectors | None) -> Ints:
        """For each image, a row of the memory, or NOTHING."""
        found, hits = np.full(len(features), NOTHING), _FIRST_HITS
        while True:
            unsettled, at_once = np.flatnonzero(found == NOTHING), max(_HITS_AT_ONCE // hits, 1)
            for start in range(0, len(unsettled), at_once):
                rows = unsettled[start : start + at_once]
                queries = unit_length(features[rows])
                ranked = self._search(queries, hits)
                found[rows] = self._first_other(queries, None if sketches is None else sketches[rows], ranked)
            if (found != NOTHING).all() or hits > max(len(self._vectors), _FIRST_HITS):
                return found
            hits *= 8

    def _search(self, queries: Vectors, hits: int) -> Ints:
        if self._centroids is None and len(self._vectors) <= MOST_WITHOUT_FAISS:
            return highest_products(queries, self._vectors, hits)
        if hits == _FIRST_HITS:
            return self._index.search(queries, hits)[1]
        # Few images come this far. The approximate lists may hold nothing but their copies, and a GPU limits `hits`.
        faiss = _faiss()
        return faiss.knn(queries, self._vectors, min(hits, len(self._vectors)), faiss.METRIC_INNER_PRODUCT)[1]

    @cached_property
    def _index(self) -> Any:
        faiss, size = _faiss(), self._vectors.shape[1]
        index = faiss.IndexFlatIP(size)
        if self._centroids is not None:
            index.add(self._centroids)
            index = faiss.IndexIVFFlat(index, size, len(self._centroids), faiss.METRIC_INNER_PRODUCT)
            index.nprobe = max(math.ceil(PROBED_SHARE * len(self._centroids)), FEWEST_PROBES)
        index.add(self._vectors)
        return faiss.index_cpu_to_all_gpus(index, ngpu=1) if self._has_gpu and faiss.get_num_gpus() else index

    def _first_other(self, queries: Vectors, sketches: Vectors | None, ranked: Ints) -> Ints:
        found = np.full(len(queries), NOTHING)
        for hits in ranked.T:
            asking = np.flatnonzero((found == NOTHING) & (hits >= 0))  # faiss fills a short answer with -1
            if not len(asking):
                break
            others = asking[
                ~self._are_copies(queries[asking], None if sketches is None else sketches[asking], hits[asking])
            ]
            found[others] = hits[others]
        return found

    def _are_copies(self, queries: Vectors, sketches: Vectors | None, rows: Ints) -> NDArray[np.bool_]:
        is_same = np.linalg.norm(queries - self._vectors[rows], axis=1) < _SAME_FEATURES
        if sketches is not None and self._sketches is not None:
            is_same[~is_same] = are_copies(sketches[~is_same], self._sketches[rows[~is_same]])
        return is_same


def _faiss() -> Any:
    need_faiss()
    import faiss

    return faiss


class Similarity:
    """Features are not standardised first: a blank or blurred image would then lie near every quiet scene."""

    def __init__(self, training: Vectors) -> None:
        self._training = unit_length(training)

    def nearest(self, features: Vectors, most: int) -> tuple[Ints, Vectors]:
        """For each image, the most similar training images, best first, and their cosines."""
        cosines = unit_length(features) @ self._training.T
        rows = np.argpartition(-cosines, np.arange(most := min(most, cosines.shape[1])))[:, :most]
        return rows, np.take_along_axis(cosines, rows, axis=1)

    def least_familiar(self) -> float:
        """The cosine that all but one training image in 500 reach with another one, which is not its copy."""
        probes = np.random.default_rng(0).permutation(len(self._training))[:MOST_PROBES]
        tables = (self._training[rows] @ self._training.T for rows in np.array_split(probes, 8))
        nearest = np.concatenate([cosines.max(axis=1, where=cosines < _SAME, initial=-1) for cosines in tables])
        return float(np.quantile(nearest, UNFAMILIAR_SHARE))


def nearest_rows(queries: NDArray[np.float32], features: NDArray[np.float32], rows: Sequence[int]) -> Ints:
    """For each query, the place in `rows` of the nearest feature vector by cosine. `features` may be memory-mapped."""
    nearest, best = np.zeros(len(queries), np.int64), np.full(len(queries), -np.inf)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = features[rows[start : start + _ROWS_AT_ONCE]]
        likeness = queries @ (block / np.linalg.norm(block, axis=1, keepdims=True).clip(1e-12)).T
        is_nearer = likeness.max(axis=1) > best
        nearest[is_nearer] = start + likeness.argmax(axis=1)[is_nearer]
        best = np.maximum(best, likeness.max(axis=1))
    return nearest
