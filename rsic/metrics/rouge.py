"""ROUGE-L: the longest common subsequence, with the best precision and the best recall over the references."""

from collections.abc import Sequence

from rsic.data.dataset import Words

BETA = 1.2


def rouge_l(candidate: Words, references: Sequence[Words]) -> float:
    # A row of the usual table is one integer, with a zero bit where it steps up (Crochemore et al., 2001).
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
