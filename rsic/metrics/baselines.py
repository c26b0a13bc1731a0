"""What needs no training, to set beside a model's scores, and how much of a model's output is mere recall."""

from collections.abc import Container, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import Words
from rsic.metrics.cider import Cider
from rsic.metrics.java_metrics import JavaMetrics
from rsic.metrics.ngrams import Ints
from rsic.metrics.scores import Measurement, Scorer

Captions = Sequence[Sequence[Words]]
"""For each image, its captions."""

MOST_TURNS = 5
# A caption that ends on one of these has stopped in mid-phrase, which SCST is known to teach.
LOOSE_ENDS = frozenset("a an the with of and or in on at to by for from is are".split())  # noqa: SIM905

_ROWS_AT_ONCE = 4096


def best_constant(train: Captions, judged_on: Captions) -> Words:
    """The training caption with the highest CIDEr on `judged_on`, when given to every image."""
    candidates = sorted({words for image in train for words in image})
    return candidates[int(Cider(judged_on).as_constants(candidates).round(9).argmax())]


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


def most_typical(train: Cider, images: Ints) -> list[Words]:
    """For each of these training images, the one of its captions that scores highest against them all."""
    captions = [train.references.captions[image] for image in images]
    sizes = [len(image) for image in captions]
    scores = train.scores([words for image in captions for words in image], np.repeat(images, sizes))
    parts = np.split(scores.round(9), np.cumsum(sizes)[:-1])
    return [image[int(part.argmax())] for image, part in zip(captions, parts, strict=True)]


def one_against_the_rest(references: Captions, java: JavaMetrics | None = None) -> Measurement:
    """Each image's references, of which it needs two, take turns as its caption. The turns are pooled."""

    def turn(number: int) -> Measurement:
        places = [number % len(image) for image in references]
        others = [[*image[:place], *image[place + 1 :]] for image, place in zip(references, places, strict=True)]
        return Scorer(others, java).measure([image[place] for image, place in zip(references, places, strict=True)])

    return reduce(Measurement.pooled_with, map(turn, range(min(max(map(len, references)), MOST_TURNS))))


def caption_statistics(captions: Sequence[Words], training: Container[Words]) -> dict[str, float]:
    return {
        "copied": sum(words in training for words in captions) / len(captions),
        "distinct": len(set(captions)),
        "mean_length": sum(map(len, captions)) / len(captions),
        "empty": sum(not words for words in captions),
        "loose_ends": sum(words[-1] in LOOSE_ENDS for words in captions if words) / len(captions),
    }
