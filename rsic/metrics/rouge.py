"""ROUGE-L: the longest common subsequence, with the best precision and the best recall over the references."""

from collections.abc import Sequence

import numpy as np

from rsic.data.dataset import Words
from rsic.metrics.base import Corpus
from rsic.metrics.ngrams import Floats

BETA = 1.2


def statistics(corpus: Corpus) -> Floats:
    return np.array(list(map(rouge_l, corpus.candidates, corpus.references)))


def rouge_l(candidate: Words, references: Sequence[Words]) -> float:
    # Each row of the LCS table is one integer, with a zero bit where the row increases (Crochemore et al., 2001).
    places: dict[str, int] = {}
    for place, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << place
    ones = (1 << len(candidate)) - 1
    longest, recall = 0, 0.0
    for reference in references:
        row = ones
        for bits in filter(None, map(places.get, reference)):
            matched = row & bits
            row = (row + matched) | (row - matched)
        if common := (~row & ones).bit_count():
            longest, recall = max(longest, common), max(recall, common / len(reference))
    if not longest:
        return 0.0
    precision = longest / len(candidate)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
