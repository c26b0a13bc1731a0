"""The training images that a model retrieves from, and nearest-neighbour search among them by cosine similarity.

No held-out image or caption is ever among them. Every exact search goes through `top_cosines`.
Only a large or an approximate search imports faiss: on macOS, its OpenMP runtime and torch's crash a process that loads
both.
"""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rsic.data.dataset import Words
from rsic.extras import import_faiss
from rsic.metrics.ngrams import Ints
from rsic.vision.duplicates import are_copies
from rsic.vision.features import Array

FORMAT = 2
"""Format 1 always had the ids and the captions, and no digests."""

Vectors = NDArray[np.float32]

NOTHING = -1
"""The result for an image if every training image is a copy of it."""

# An approximate search probes this share of the inverted lists, and at least MIN_PROBES of them.
PROBED_SHARE, MIN_PROBES = 1 / 16, 4
# An exact search among more training images than this uses faiss.
MAX_WITHOUT_FAISS = 50_000

# The threshold for unfamiliar images is this quantile, over a sample of this many training images.
UNFAMILIAR_SHARE, THRESHOLD_IMAGES = 0.002, 2_000

_FIRST_HITS = 8
_ROUNDING = 1e-4
_SAME_DISTANCE, _SAME_COSINE = 1e-5, 1 - 1e-5
_ROWS_AT_ONCE, _HITS_AT_ONCE, _COSINES_AT_ONCE = 2**12, 2**16, 2**23


@dataclass(frozen=True)
class Memory:
    image_ids: list[int | str]
    captions: Sequence[Sequence[Words]]
    """The ids and the captions are empty in a saved model that does not keep them."""
    features: Vectors
    """Pooled features, with a row for each image."""
    sketches: Vectors | None = None
    """Small summaries of the pixels, which identify copies. Precomputed regions have no pixels, and so have none."""
    centroids: Vectors | None = None
    """The centroids of an approximate index."""
    files: list[str] | None = None
    """Each image's name in its dataset."""
    digests: list[str] | None = None

    def as_files(self) -> tuple[bytes, bytes]:
        """The contents of `index.json` and `index.safetensors`."""
        arrays = {
            key: np.ascontiguousarray(value) for key, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        texts = [list(map(" ".join, image)) for image in self.captions]
        lists = {"digests": self.digests, "image_ids": self.image_ids, "files": self.files, "captions": texts}
        record = {"format": FORMAT} | {key: lists[key] for key in lists if lists[key]}
        return json.dumps(record, indent=1).encode(), safetensors.numpy.save(arrays)

    @classmethod
    def from_files(cls, text: bytes, arrays: bytes) -> "Memory":
        if (record := json.loads(text))["format"] not in (1, FORMAT):
            raise ValueError(f"it has the unknown format {record['format']}")
        captions = [[tuple(text.split(" ")) for text in image] for image in record.get("captions", ())]
        ids, files, digests = record.get("image_ids", []), record.get("files"), record.get("digests")
        return cls(ids, captions, files=files, digests=digests, **safetensors.numpy.load(arrays))


def unit_length(vectors: NDArray[np.floating]) -> Vectors:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float32, copy=False)


def top_cosines(queries: Vectors, blocks: Iterable[Vectors], k: int) -> tuple[Ints, Vectors]:
    """For each query, the `k` most similar rows, best first, and their cosines. Among equals, earlier rows come first.

    All vectors have unit length. The rows come in consecutive blocks, so they need not fit in memory together.
    """
    rows, cosines, first = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32), 0
    for block in blocks:
        at_once = max(_COSINES_AT_ONCE // len(block), 1)
        parts = np.split(queries, range(at_once, len(queries), at_once))
        columns, values = zip(*(_largest(part @ block.T, min(k, len(block))) for part in parts), strict=True)
        rows, cosines = np.hstack([rows, first + np.vstack(columns)]), np.hstack([cosines, np.vstack(values)])
        best = np.argsort(-cosines, kind="stable")[:, :k]
        rows, cosines = np.take_along_axis(rows, best, axis=1), np.take_along_axis(cosines, best, axis=1)
        first += len(block)
    return rows, cosines


def _largest(table: Vectors, k: int) -> tuple[Ints, Vectors]:
    """The columns and values of each row's `k` largest entries, with no full sort."""
    columns = np.empty((len(table), k), np.int64)
    thresholds = table.max(axis=1) if k == 1 else np.partition(table, -k)[:, -k]
    for found, row, threshold in zip(columns, table, thresholds, strict=True):
        near = np.flatnonzero(~(row < threshold))  # unlike >=, this keeps `k` columns even if some values are NaN
        found[:] = near[np.argsort(-row[near], kind="stable")[:k]]
    return columns, np.take_along_axis(table, columns, axis=1)


def nearest_rows(queries: Vectors, features: Array, rows: Sequence[int]) -> Ints:
    """For each query, the position in `rows` of the most similar of `features[rows]`, which are read block by block."""
    blocks = (features[list(rows[start : start + _ROWS_AT_ONCE])] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return top_cosines(unit_length(queries), map(unit_length, blocks), 1)[0][:, 0]


def are_equal(features: Vectors, others: Vectors) -> NDArray[np.bool_]:
    """Whether each row equals that of `others`, up to rounding."""
    return np.linalg.norm(features - others, axis=1) <= _ROUNDING * np.linalg.norm(features, axis=1)


class Similarity:
    """Similarity to the training images.

    Features are not standardised first, because a blank or blurred image would then be near every plain scene.
    """

    def __init__(self, training: Vectors) -> None:
        self._training = unit_length(training)

    def nearest(self, features: Vectors, k: int) -> tuple[Ints, Vectors]:
        """For each image, the most similar training images, best first, and their cosines."""
        return top_cosines(unit_length(features), [self._training], k)

    def least_familiar(self) -> float:
        """The cosine that 499 of 500 training images reach with another training image that is not a copy."""
        sample = np.random.default_rng(0).permutation(len(self._training))[:THRESHOLD_IMAGES]
        tables = (self._training[rows] @ self._training.T for rows in np.array_split(sample, 8))
        nearest = np.concatenate([cosines.max(axis=1, where=cosines < _SAME_COSINE, initial=-1) for cosines in tables])
        return float(np.quantile(nearest, UNFAMILIAR_SHARE))


class Index:
    """Finds the training image whose captions a model retrieves. It is never the query image or a copy of it."""

    def __init__(self, memory: Memory, has_gpu: bool = False) -> None:
        """`has_gpu` says whether the job was granted a GPU. faiss-gpu would otherwise take any GPU that it sees."""
        self._vectors, self._sketches = unit_length(memory.features), memory.sketches
        self._centroids, self._has_gpu = memory.centroids, has_gpu

    def nearest(self, features: Array, sketches: Array | None) -> Ints:
        """For each image, a row of the memory, or NOTHING. An image that finds only copies asks again for more hits."""
        found, hits = np.full(len(features), NOTHING), _FIRST_HITS
        while True:
            pending, at_once = np.flatnonzero(found == NOTHING), max(_HITS_AT_ONCE // hits, 1)
            for start in range(0, len(pending), at_once):
                rows = pending[start : start + at_once]
                queries = unit_length(features[rows])
                ranked = self._search(queries, hits)
                found[rows] = self._first_non_copy(queries, None if sketches is None else sketches[rows], ranked)
            if (found != NOTHING).all() or hits > max(len(self._vectors), _FIRST_HITS):
                return found
            hits *= 8

    def _search(self, queries: Vectors, hits: int) -> Ints:
        if self._centroids is None and len(self._vectors) <= MAX_WITHOUT_FAISS:
            rows, cosines = top_cosines(queries, [self._vectors], hits)
            # faiss lists the later of two equal hits first. That order decides which captions a saved model retrieves.
            return np.take_along_axis(rows, np.lexsort((-rows, -cosines)), axis=1)
        if hits == _FIRST_HITS:
            return self._index.search(queries, hits)[1]
        # Few images ask again, and their search is exact: the probed lists may hold only copies, and a GPU limits hits.
        faiss = import_faiss()
        return faiss.knn(queries, self._vectors, min(hits, len(self._vectors)), faiss.METRIC_INNER_PRODUCT)[1]

    @cached_property
    def _index(self) -> Any:
        faiss, size = import_faiss(), self._vectors.shape[1]
        index = faiss.IndexFlatIP(size)
        if self._centroids is not None:
            index.add(self._centroids)
            index = faiss.IndexIVFFlat(index, size, len(self._centroids), faiss.METRIC_INNER_PRODUCT)
            index.nprobe = max(math.ceil(PROBED_SHARE * len(self._centroids)), MIN_PROBES)
        index.add(self._vectors)
        return faiss.index_cpu_to_all_gpus(index, ngpu=1) if self._has_gpu and faiss.get_num_gpus() else index

    def _first_non_copy(self, queries: Vectors, sketches: Vectors | None, ranked: Ints) -> Ints:
        found = np.full(len(queries), NOTHING)
        for hits in ranked.T:
            pending = np.flatnonzero((found == NOTHING) & (hits >= 0))  # faiss pads a short result with -1
            if not len(pending):
                break
            rows = hits[pending]
            is_copy = np.linalg.norm(queries[pending] - self._vectors[rows], axis=1) < _SAME_DISTANCE
            if sketches is not None and self._sketches is not None:
                is_copy[~is_copy] = are_copies(sketches[pending[~is_copy]], self._sketches[rows[~is_copy]])
            found[pending[~is_copy]] = rows[~is_copy]
        return found


def find_centroids(features: Vectors) -> Vectors:
    """The centroids of an approximate index, which has sqrt(N) inverted lists for N images."""
    lists = math.isqrt(len(features))
    means = import_faiss().Kmeans(features.shape[1], lists, spherical=True, seed=0, min_points_per_centroid=1)
    means.train(unit_length(features))
    return np.asarray(means.centroids)
