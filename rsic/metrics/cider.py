"""CIDEr-D against references that are prepared once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsic.data.dataset import Words
from rsic.metrics.base import Corpus, MetricError
from rsic.metrics.ngrams import ORDERS, Counts, Floats, Ints, Matches, References, join

SIGMA = 6.0
CANDIDATES_AT_ONCE = 20_000


def statistics(corpus: Corpus) -> Floats:
    if len(corpus.references) < 2:
        raise MetricError("it is always 0 on a single image, as it weighs words by their rarity. Score two or more.")
    return corpus.prepared(Cider).of_matches(corpus.matches)


class Entries(NamedTuple):
    """A sparse table with a column for each kind of entry. Entries of one kind have the same score."""

    kinds: Ints
    """The distinct columns of (n-gram, times, the caption's length), sorted."""
    row: Ints
    kind: Ints
    value: Floats


class Cider:
    def __init__(self, references: Sequence[Sequence[Words]] | References) -> None:
        """`references[i]` holds the captions of image `i`. Document frequencies come from these images."""
        self.references = references if isinstance(references, References) else References(references)
        # The last value is the idf of every unseen n-gram.
        self._idf = np.log(len(references)) - np.log(np.append(self.references.images_holding(), 1))
        counts = self.references.counts
        share = 10 / ORDERS / self.references.per_image[self.references.image_of]
        self._worth = counts.times * self._unit_weights(counts) * share[counts.caption]

    def scores(self, candidates: Sequence[Words], images: Sequence[int] | Ints | None = None) -> Floats:
        """The score of `candidates[k]` for `images[k]`; by default, image `k`. Their mean is the corpus score."""
        return self.of_matches(self.references.match(candidates, images))

    def of_matches(self, matches: Matches) -> Floats:
        counts, _, cand, ref = matches
        references, candidate = self.references.counts, counts.caption[cand]
        agreement = _agreement(
            counts.times[cand],
            _bigrams(counts)[candidate],
            references.times[ref],
            _bigrams(references, references.caption[ref]),
        )
        parts = agreement * self._unit_weights(counts)[cand] * self._worth[ref]
        return np.bincount(candidate, parts, len(counts.lengths)).astype(np.float64)

    def as_constants(self, candidates: Sequence[Words]) -> Floats:
        """The corpus score of each candidate if it were the caption of every image.

        Entries of one kind are summed before they are matched, which costs far less than candidates times images.
        """
        ref = self.of_images()
        worth = np.bincount(ref.kind, ref.value) / len(self.references)
        scores = []
        for start in range(0, len(candidates), CANDIDATES_AT_ONCE):
            cand = self.of_candidates(part := candidates[start : start + CANDIDATES_AT_ONCE])
            cand_kind, ref_kind, agreement = agreements(cand.kinds, ref.kinds)
            gains = np.bincount(cand_kind, agreement * worth[ref_kind], cand.kinds.shape[1])
            scores.append(np.bincount(cand.row, gains[cand.kind] * cand.value, len(part)))
        return np.concatenate(scores, dtype=np.float64)

    def of_candidates(self, candidates: Sequence[Words]) -> Entries:
        """Every candidate's score for every image is this table, times `agreements`, times `of_images` transposed."""
        counts = self.references.count(candidates)
        kinds, kind_of = _kinds(counts)
        return Entries(kinds, counts.caption, kind_of, self._unit_weights(counts))

    def of_images(self) -> Entries:
        kinds, kind_of = _kinds(counts := self.references.counts)
        return Entries(kinds, self.references.image_of[counts.caption], kind_of, self._worth)

    def _unit_weights(self, counts: Counts) -> Floats:
        """Each entry's idf, over the norm of the tf-idf vector that it belongs to."""
        idf, vector = self._idf[counts.gram], counts.caption * ORDERS + counts.order
        norms = np.sqrt(np.bincount(vector, (counts.times * idf) ** 2))
        return idf / np.where(norms > 0, norms, 1.0)[vector]


def agreements(cand_kinds: Ints, ref_kinds: Ints) -> tuple[Ints, Ints, Floats]:
    """Each pair of kinds that share their n-gram, and how well they agree."""
    cand, ref = join(cand_kinds[0], ref_kinds[0])
    return cand, ref, _agreement(*cand_kinds[1:, cand], *ref_kinds[1:, ref])


def _agreement(times: np.ndarray, length: Ints, ref_times: np.ndarray, ref_length: Ints) -> Floats:
    """The clipped count, times the penalty for a difference in length."""
    return np.minimum(times, ref_times) * np.exp((length - ref_length) ** 2 / (-2 * SIGMA**2))


def _bigrams(counts: Counts, captions: Ints | slice = slice(None)) -> Ints:
    """pycocoevalcap measures a caption's length in bigrams."""
    return np.maximum(counts.lengths[captions] - 1, 0)


def _kinds(counts: Counts) -> tuple[Ints, Ints]:
    """The distinct columns of (n-gram, times, the caption's length), sorted, and the column of each entry."""
    columns = np.stack([counts.gram + 1, counts.times, _bigrams(counts, counts.caption)])
    sizes = columns.max(axis=1, initial=0) + 1
    _, first, kind_of = np.unique(np.ravel_multi_index(columns, sizes), return_index=True, return_inverse=True)
    return columns[:, first], kind_of
