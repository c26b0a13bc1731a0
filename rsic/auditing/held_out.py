"""Whether the validation and test splits are alike, by what makes captions easy or hard to match."""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from scipy.special import stdtr

from rsic.data.dataset import CaptionedImage, Words
from rsic.metrics.baselines import one_against_the_rest
from rsic.metrics.ngrams import Floats

# A gap must be both sure and large. Small splits differ by chance, and on large ones any trifle is significant.
MOST_P_VALUE = 0.001
LEAST_DEVIATIONS = 0.5

TRAITS = {
    "seen_in_training": "share of captions seen in training",
    "agreement": "CIDEr of one reference against the rest",
    "distinct_captions": "distinct captions an image",
    "length": "words a caption",
    "unseen_words": "share of words not in training",
}


def compare_held_out(
    val: Sequence[CaptionedImage], test: Sequence[CaptionedImage], training: Set[Words]
) -> dict[str, Any]:
    images = [image for image in (*val, *test) if image.captions]
    is_val = np.array([image.split == "val" for image in images], bool)
    gaps = {}
    for name, values in _traits([image.captions for image in images], training).items():
        sides = [values[side & ~np.isnan(values)] for side in (is_val, ~is_val)]
        if min(map(len, sides)) > 1:
            gaps[name] = _gap(*sides)
    return gaps


def _traits(images: list[tuple[Words, ...]], training: Set[Words]) -> dict[str, Floats]:
    """A value for each image, or NaN. Both splits go in together, so that CIDEr weighs their words alike."""
    agreement, several = np.full(len(images), np.nan), [row for row, image in enumerate(images) if len(image) > 1]
    if len(several) > 1:
        agreement[several] = one_against_the_rest([images[row] for row in several]).per_image("cider")
    traits = {
        "agreement": agreement,
        "distinct_captions": np.array([len(set(image)) for image in images], float),
        "length": np.array([sum(map(len, image)) / len(image) for image in images]),
    }
    if training:
        known = set[str]().union(*training)
        traits["seen_in_training"] = np.array([np.mean([words in training for words in image]) for image in images])
        traits["unseen_words"] = np.array([np.mean([w not in known for words in i for w in words]) for i in images])
    return traits


def _gap(val: Floats, test: Floats) -> dict[str, Any]:
    """Welch's test, on the smaller split's degrees of freedom, and the gap in standard deviations."""
    gap, variances = abs(np.mean(val) - np.mean(test)), np.array([np.var(val, ddof=1), np.var(test, ddof=1)]) + 1e-12
    p_value = 2 * stdtr(min(len(val), len(test)) - 1, -gap / np.sqrt(variances @ [1 / len(val), 1 / len(test)]))
    is_unlike = p_value < MOST_P_VALUE and gap >= LEAST_DEVIATIONS * np.sqrt(variances.mean())
    return {
        "val": float(np.mean(val)),
        "test": float(np.mean(test)),
        "p_value": float(p_value),
        "unlike": bool(is_unlike),
    }
