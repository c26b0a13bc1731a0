"""References whose n-grams are counted once, and their matches with any candidates. BLEU and CIDEr share both.

An entry is one distinct n-gram of one caption. An n-gram's key joins the number of its first n - 1 words to its last
word, so one sort counts each order. Candidates are matched to references by a sorted join on (n-gram, image), so the
cost of a call does not depend on the references that it does not match.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import Words

ORDERS = 4
UNSEEN = -1

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_WORD_BITS = 32


class Counts(NamedTuple):
    """`lengths` has a value for each caption, and the rest for each entry."""

    lengths: Ints
    caption: Ints
    gram: Ints
    order: NDArray[np.int8]
    """n - 1."""
    times: NDArray[np.int32]


class Matches(NamedTuple):
    counts: Counts
    """Of the candidates. An n-gram that no reference holds is UNSEEN."""
    images: Ints
    """The image of each candidate."""
    cand: Ints
    ref: Ints
    """Entry `cand[k]` of a candidate is the same n-gram as entry `ref[k]` of one of its references."""


class References:
    def __init__(self, captions: Sequence[Sequence[Words]]) -> None:
        """`captions[i]` holds the one or more references of image `i`."""
        self.captions = captions
        self.per_image = np.array([len(image) for image in captions])
        self.image_of = np.repeat(np.arange(len(captions)), self.per_image)
        self.counts, self._gram_keys, self._numbers = _count(list(chain.from_iterable(captions)), {})
        self.grams = sum(map(len, self._gram_keys))
        self._keys = self.counts.gram * len(self) + self.image_of[self.counts.caption]  # already sorted

    def __len__(self) -> int:
        return len(self.captions)

    def images_holding(self) -> Ints:
        """For each n-gram, the number of images whose references hold it."""
        return np.bincount(self.counts.gram[_starts(self._keys)], minlength=self.grams)

    def count(self, candidates: Sequence[Words]) -> Counts:
        """The candidates' entries, with n-grams under the references' numbers."""
        counts, gram_keys, _ = _count(candidates, self._numbers)
        numbers, known, offset = [], np.zeros(1, np.int64), 0
        for cand, ref in zip(gram_keys, self._gram_keys, strict=True):
            # An unseen beginning makes the key negative, so its continuations are unseen too.
            known = _find(ref, known[cand >> _WORD_BITS] << _WORD_BITS | cand & (1 << _WORD_BITS) - 1)
            numbers.append(np.where(known == UNSEEN, UNSEEN, known + offset))
            offset += len(ref)
        return counts._replace(gram=np.concatenate(numbers)[counts.gram])

    def match(self, candidates: Sequence[Words], images: Sequence[int] | Ints | None = None) -> Matches:
        """`candidates[k]` describes `images[k]`; by default, image `k`."""
        counts = self.count(candidates)
        rows = np.arange(len(self)) if images is None else np.asarray(images, np.int64)
        if len(rows) != len(candidates):
            raise ValueError(f"{len(candidates)} candidates for {len(rows)} images")
        return Matches(counts, rows, *join(counts.gram * len(self) + rows[counts.caption], self._keys))


def join(keys: Ints, sorted_keys: Ints) -> tuple[Ints, Ints]:
    """The places of every pair of equal keys, in the order of `keys`."""
    last = np.searchsorted(sorted_keys, keys, "right")
    matches = last - np.searchsorted(sorted_keys, keys, "left")
    places = np.repeat(np.arange(len(keys)), matches)
    return places, np.arange(len(places)) + np.repeat(last - np.cumsum(matches), matches)


def _count(captions: Sequence[Words], known: Mapping[str, int]) -> tuple[Counts, list[Ints], dict[str, int]]:
    """Entries sorted by n-gram and caption, each order's sorted keys, and these words' numbers, as `known` has them."""
    words = list(chain.from_iterable(captions))
    distinct = dict.fromkeys(words)
    if any("\xa0" in word for word in distinct):
        # PTB joins "3 1/2" with a no-break space, at which pycocoevalcap's BLEU and CIDEr split again.
        return _count([tuple(" ".join(caption).split()) for caption in captions], known)
    numbers = {word: known.get(word, number) for number, word in enumerate(distinct, len(known))}
    word = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))
    lengths = np.fromiter(map(len, captions), np.int64, len(captions))
    caption = np.repeat(np.arange(len(captions)), lengths)
    room = np.cumsum(lengths)[caption] - np.arange(len(words))  # words from here to the caption's end

    entries, gram_keys, offset = [], [], 0
    places, gram = np.arange(len(words)), np.zeros(len(words), np.int64)
    for order in range(ORDERS):
        fits = room[places] > order
        places = places[fits]
        keys = gram[fits] << _WORD_BITS | word[places + order]
        by_key = np.argsort(keys, kind="stable")  # stable, so each n-gram's captions stay in order
        places, keys = places[by_key], keys[by_key]
        is_new, holder = _starts(keys), caption[places]
        gram = np.cumsum(is_new) - 1
        first = np.flatnonzero(is_new | _starts(holder))
        times = np.diff(first, append=len(keys)).astype(np.int32)
        entries.append((holder[first], gram[first] + offset, np.full(len(first), order, np.int8), times))
        gram_keys.append(keys[is_new])
        offset += len(gram_keys[-1])
    return Counts(lengths, *map(np.concatenate, zip(*entries, strict=True))), gram_keys, numbers


def _starts(values: Ints) -> NDArray[np.bool_]:
    """Where a run of equal values begins."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def _find(sorted_keys: Ints, keys: Ints) -> Ints:
    if not len(sorted_keys):
        return np.full(len(keys), UNSEEN)
    places = np.searchsorted(sorted_keys, keys)
    return np.where(sorted_keys.take(places, mode="clip") == keys, places, UNSEEN)
