"""CIDEr-D against references that are prepared once.

An entry is one distinct n-gram of one caption. Candidates and references meet by a sorted join of their entries on
(image, n-gram), so the cost of a call does not depend on the references that it does not match.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import Words

ORDERS = 4
SIGMA = 6.0


class _Entries(NamedTuple):
    caption: NDArray[np.int64]
    gram: NDArray[np.int64]
    order: NDArray[np.int64]
    times: NDArray[np.int64]


class Cider:
    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        """`references[i]` holds the captions of image `i`. Document frequencies come from these images."""
        captions = [caption for image in references for caption in image]
        # Number 0 stands for every n-gram that no reference holds.
        self._grams: dict[Words, int] = {(): 0}
        entries = self._entries(captions, learn=True)
        self._references_per_image = np.array([len(image) for image in references])
        self._image_of = np.repeat(np.arange(len(references)), self._references_per_image)
        self._lengths = _bigrams(captions)

        keys = self._image_of[entries.caption] * len(self._grams) + entries.gram
        frequency = np.bincount(np.unique(keys) % len(self._grams), minlength=len(self._grams))
        self._idf = np.log(len(references)) - np.log(np.maximum(frequency, 1))
        weights, norms = self._weigh(entries)
        by_key = np.argsort(keys, kind="stable")
        self._keys, self._caption = keys[by_key], entries.caption[by_key]
        self._weights, self._norms = weights[by_key], norms[by_key]

    def scores(self, candidates: Sequence[Words]) -> NDArray[np.float64]:
        """The score of `candidates[i]` for image `i`. Their mean is the corpus score."""
        entries = self._entries(candidates, learn=False)
        weights, norms = self._weigh(entries)
        keys = entries.caption * len(self._grams) + entries.gram
        first, last = np.searchsorted(self._keys, keys, "left"), np.searchsorted(self._keys, keys, "right")
        matches = last - first
        ours = np.repeat(np.arange(len(keys)), matches)
        theirs = np.arange(len(ours)) + np.repeat(last - np.cumsum(matches), matches)

        overlap = np.minimum(weights[ours], self._weights[theirs]) * self._weights[theirs]
        overlap /= norms[ours] * self._norms[theirs]
        image = entries.caption[ours]
        gap = _bigrams(candidates)[image] - self._lengths[self._caption[theirs]]
        total = np.bincount(image, overlap * np.exp(-(gap**2) / (2 * SIGMA**2)), minlength=len(candidates))
        return 10 * total / (ORDERS * self._references_per_image)

    def _entries(self, captions: Sequence[Words], learn: bool) -> _Entries:
        grams = self._grams
        rows: dict[Words, NDArray[np.int64]] = {}
        for words in dict.fromkeys(captions):  # captions repeat a great deal in this field
            counts = Counter(words[i : i + n] for n in range(1, ORDERS + 1) for i in range(len(words) - n + 1))
            numbers = [grams.setdefault(gram, len(grams)) if learn else grams.get(gram, 0) for gram in counts]
            rows[words] = np.array([numbers, [len(gram) - 1 for gram in counts], list(counts.values())], np.int64)
        parts = [rows[words] for words in captions]
        caption = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return _Entries(caption, *np.concatenate(parts, axis=1))

    def _weigh(self, entries: _Entries) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each entry's tf-idf, and the norm of the vector that it belongs to."""
        weights = entries.times * self._idf[entries.gram]
        vector = entries.caption * ORDERS + entries.order
        norms = np.sqrt(np.bincount(vector, weights**2))
        return weights, np.where(norms > 0, norms, 1.0)[vector]


def _bigrams(captions: Sequence[Words]) -> NDArray[np.int64]:
    """pycocoevalcap measures a caption's length in bigrams."""
    return np.array([max(len(words) - 1, 0) for words in captions])
