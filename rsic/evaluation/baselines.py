"""The held-out images, and the baselines that learn nothing. Their captions are chosen once, and stored."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from rsic.data.dataset import Words
from rsic.data.ptb import ScoringTokenizer
from rsic.data.splits import Split
from rsic.evaluation.outside import OutsideCaptions
from rsic.metrics.cider import Cider
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.ngrams import Ints
from rsic.metrics.scores import Measurement, Scorer
from rsic.retrieval.search import nearest_rows
from rsic.store import Store, key_of
from rsic.vision.features import open_features
from rsic.workers import HERE, Workers

FORMAT = 1
_ABOUT = {"constant": "caption", "nearest": "backbone"}

Captions = Sequence[Sequence[Words]]
"""For each image, its captions."""

MOST_TURNS = 5
# A caption that ends with one of these words is cut off in mid-phrase, a known side effect of SCST.
BAD_ENDINGS = frozenset("a an the with of and or in on at to by for from is are".split())  # noqa: SIM905


@dataclass(frozen=True)
class HeldOut:
    store: Store
    splits: dict[str, Split]
    """Validation, test or both."""
    tokenizer: ScoringTokenizer
    features: dict[str, str]
    """For each backbone, the key of the pooled features that the rows of `splits` index."""
    train: Split
    train_features: dict[str, str]
    skipped: dict[str, int] = field(default_factory=dict)
    """The number of each split's images that are missing or unreadable."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many images each split has lost, because the models were trained on them."""
    workers: Workers = HERE
    outside: Sequence[OutsideCaptions] = ()
    categories: dict[str, list[str]] = field(default_factory=dict)
    """With `group_by`, the group of each image of each split."""

    @property
    def rows(self) -> dict[str, list[int]]:
        return {name: split.rows for name, split in self.splits.items()}


def baseline_captions(held_out: HeldOut) -> list[dict[str, Any]]:
    """For each baseline: its `name`, its `caption` or `backbone`, and its `captions` of each split."""
    val = held_out.splits["val"].captions if "val" in held_out.splits else []
    key = key_of(FORMAT, held_out.train.key, val, held_out.rows, held_out.features, held_out.train_features)
    shape = {"baselines": [{"name": str, "captions": dict.fromkeys(held_out.rows, list)}]}
    compute = partial(held_out.workers.call, _baselines, held_out, val)
    record = held_out.store.cached_record(f"baselines/{key}.json", FORMAT, compute, shape)
    with held_out.store.checking(f"baselines/{key}.json"):
        return [{key: row[key] for key in ("name", "captions", _ABOUT[row["name"]])} for row in record["baselines"]]


def _baselines(held_out: HeldOut, val: Captions) -> dict[str, Any]:
    store, train = held_out.store, held_out.train
    # It is never selected on the test split. Without a validation split, it is selected on the training references.
    constant = " ".join(best_constant(train.captions, val if len(val) > 1 else train.captions))
    captions = {split: [constant] * len(rows) for split, rows in held_out.rows.items()}
    baselines = [{"name": "constant", "caption": constant, "captions": captions}]
    cider = Cider(train.captions)
    for backbone, features_key in held_out.features.items():
        features, train_features = (
            open_features(store, key) for key in (features_key, held_out.train_features[backbone])
        )
        nearest = {
            split: nearest_rows(features[rows], train_features, train.rows) for split, rows in held_out.rows.items()
        }
        captions = {split: list(map(" ".join, most_typical(cider, images))) for split, images in nearest.items()}
        baselines.append({"name": "nearest", "backbone": backbone, "captions": captions})
    return {"baselines": baselines}


def best_constant(train: Captions, judged_on: Captions) -> Words:
    """The training caption with the highest CIDEr on `judged_on`, when given to every image."""
    candidates = sorted({words for image in train for words in image})
    return candidates[int(Cider(judged_on).as_constants(candidates).round(9).argmax())]


def most_typical(train: Cider, images: Ints) -> list[Words]:
    """For each of these training images, the one of its captions that scores highest against them all."""
    captions = [train.references.captions[image] for image in images]
    sizes = [len(image) for image in captions]
    scores = train.scores([words for image in captions for words in image], np.repeat(images, sizes))
    parts = np.split(scores.round(9), np.cumsum(sizes)[:-1])
    return [image[int(part.argmax())] for image, part in zip(captions, parts, strict=True)]


def one_against_the_rest(references: Captions, external: ExternalMetrics | None = None) -> Measurement:
    """Leave-one-out scores: each reference in turn is the candidate. Every image needs two references or more."""

    def turn(number: int) -> Measurement:
        places = [number % len(image) for image in references]
        others = [[*image[:place], *image[place + 1 :]] for image, place in zip(references, places, strict=True)]
        return Scorer(others, external).measure([image[place] for image, place in zip(references, places, strict=True)])

    return reduce(Measurement.pooled_with, map(turn, range(min(max(map(len, references)), MOST_TURNS))))


def caption_statistics(captions: Sequence[Words], training: Container[Words]) -> dict[str, float]:
    return {
        "copied": sum(words in training for words in captions) / len(captions),
        "distinct": len(set(captions)),
        "mean_length": sum(map(len, captions)) / len(captions),
        "empty": sum(not words for words in captions),
        "loose_ends": sum(words[-1] in BAD_ENDINGS for words in captions if words) / len(captions),
    }
