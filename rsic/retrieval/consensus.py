"""Expected-score captioning: kernel ridge regression from an image's features to the CIDEr-D of any caption.

Shapes: Q new images, T training images.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from rsic.config import Decoding
from rsic.data.dataset import Words
from rsic.data.vocabulary import UNKNOWN, Vocabulary
from rsic.errors import InputError
from rsic.metrics.expected import ExpectedCider
from rsic.metrics.ngrams import Floats, Ints
from rsic.retrieval.memory import Memory, Vectors, unit_length

# The exact solve takes 8 * T**2 bytes. Past this many images, each new one is regressed on its neighbours alone.
MOST_EXACT = 20_000
NEIGHBOURS = 256

_IMAGES_AT_ONCE = 512


class Consensus:
    def __init__(self, memory: Memory, kernel_scale: float, ridge: float) -> None:
        self._captions, self._kernel_scale, self._ridge = memory.captions, kernel_scale, ridge
        deviation = memory.features.std(axis=0)
        self._mean, self._deviation = memory.features.mean(axis=0), np.where(deviation > 1e-6, deviation, np.inf)
        self._training = self._unit(memory.features)
        self._cider = ExpectedCider(memory.captions)
        self._solve = self._solver(self._training) if len(self._training) <= MOST_EXACT else None

    def choose(self, features: Vectors, vocabulary: Vocabulary, decoding: Decoding) -> list[Words]:
        """For each image, the allowed training caption with the highest expected score."""
        chosen = []
        for _, images, weights in self._weights(features):
            cut = {words[: decoding.max_words] for image in images for words in self._captions[image]}
            allowed = sorted(words for words in cut if _is_allowed(words, vocabulary, decoding.no_repeat_ngram))
            if not allowed:
                raise InputError("consensus has no caption to choose. Lower min_word_count, or raise no_repeat_ngram.")
            chosen += [allowed[best] for best in self._cider.scores(allowed, images, weights).round(9).argmax(axis=1)]
        return chosen

    def expected(self, features: Vectors, candidates: Sequence[Sequence[Words]]) -> list[Floats]:
        """The expected score of each of `candidates[q]`, for image `q`."""
        scores = []
        for first, images, weights in self._weights(features):
            lists = candidates[first : first + len(weights)]
            place = {words: place for place, words in enumerate(dict.fromkeys(w for each in lists for w in each))}
            table = self._cider.scores(list(place), images, weights)
            scores += [row[[place[words] for words in each]] for row, each in zip(table, lists, strict=True)]
        return scores

    def _weights(self, features: Vectors) -> Iterator[tuple[int, Ints, Floats]]:
        """For each run of new images: the first one's row, the training images that they rest on, and their weights."""
        for start in range(0, len(features), _IMAGES_AT_ONCE):
            cosines = self._unit(features[start : start + _IMAGES_AT_ONCE]) @ self._training.T  # [Q, T]
            if self._solve:
                yield start, np.arange(len(self._training)), self._solve(cosines)
                continue
            for place, row in enumerate(cosines, start):
                near = np.sort(np.argpartition(-row, NEIGHBOURS)[:NEIGHBOURS])
                yield place, near, self._solver(self._training[near])(row[None, near])

    def _solver(self, training: Vectors) -> Callable[[Vectors], Floats]:
        wide = training.astype(np.float64)
        kernel = self._kernel(wide @ wide.T)
        kernel[np.diag_indices_from(kernel)] += self._ridge
        factor = cho_factor(kernel.T, overwrite_a=True, check_finite=False)

        def solve(cosines: Vectors) -> Floats:
            weights = cho_solve(factor, self._kernel(cosines.astype(np.float64)).T, check_finite=False).T
            # w (G - mean G) + mean G is the same as these weights times G.
            return weights + (1 - weights.sum(axis=1, keepdims=True)) / len(training)

        return solve

    def _kernel(self, cosines: Floats) -> Floats:
        """In place, since the table can take gigabytes."""
        cosines -= 1
        cosines *= self._kernel_scale
        return np.exp(cosines, out=cosines)

    def _unit(self, features: Vectors) -> Vectors:
        return unit_length((features - self._mean) / self._deviation)


def _is_allowed(words: Words, vocabulary: Vocabulary, no_repeat_ngram: int) -> bool:
    """The rules that every decoder keeps."""
    grams = list(zip(*(words[shift:] for shift in range(no_repeat_ngram)), strict=False))
    return len(set(grams)) == len(grams) and UNKNOWN not in vocabulary.encode(words)
