"""Statistics of a dataset's captions, and tests of whether its validation and test splits differ."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from scipy.special import stdtr

from rsic.data.cleaning import Cleaner
from rsic.data.dataset import CaptionedImage, Dataset, Words
from rsic.data.ptb import as_text, tokenize
from rsic.evaluation.baselines import one_against_the_rest
from rsic.metrics.ngrams import Floats

EXAMPLES = 10

_LETTERS = re.compile(r"[^\W_]+")

# A difference must be significant and large: small splits differ by chance, and in large ones any gap is significant.
MAX_P_VALUE = 0.001
MIN_EFFECT_SIZE = 0.5

TRAITS = {
    "seen_in_training": "share of captions identical to a training caption",
    "agreement": "CIDEr of one reference against the rest",
    "distinct_captions": "distinct captions per image",
    "length": "words per caption",
    "unseen_words": "share of words not in training",
}


def captions_of(images: Sequence[CaptionedImage]) -> list[Words]:
    return [words for image in images for words in image.captions]


def describe_captions(images: Sequence[CaptionedImage]) -> dict[str, Any]:
    captions = captions_of(images)
    lengths, times = [len(words) for words in captions] or [0], Counter(captions)
    vocabulary = Counter(word for words in captions for word in words)
    return {
        "images": len(images),
        "captions": len(captions),
        "vocabulary": len(vocabulary),
        "words_used_once": sum(n == 1 for n in vocabulary.values()),
        "lengths": {
            "min": min(lengths),
            "median": statistics.median(lengths),
            "mean": statistics.fmean(lengths),
            "max": max(lengths),
        },
        "distinct_captions": len(times),
        "repeated_within_an_image": sum(len(image.captions) - len(set(image.captions)) for image in images),
        "most_repeated": [{"caption": as_text(words), "times": n} for words, n in times.most_common(EXAMPLES) if n > 1],
    }


def overlap(images: Sequence[CaptionedImage], training: Set[Words]) -> dict[str, Any]:
    """How many of a held-out split's captions and words also occur in the training split."""
    captions, known = captions_of(images), set[str]().union(*training)
    seen = sum(words in training for words in captions)
    return {
        "seen_in_training": seen,
        "share_seen_in_training": seen / max(len(captions), 1),
        "words_not_in_training": len(set[str]().union(*captions) - known),
    }


def raw_against_tokens(dataset: Dataset) -> dict[str, Any] | None:
    """The captions whose `raw` and `tokens` texts have different words. None if the file has only one of them."""
    pairs = [(image, raw, tokens) for image in dataset.images for raw, tokens in image.raw_and_tokens]
    words = Cleaner().words
    differing = [(image, raw, " ".join(tokens)) for image, raw, tokens in pairs if words(raw, tokenize) != tokens]
    respelled = [row for row in differing if _LETTERS.findall(row[1].lower()) != _LETTERS.findall(row[2])]
    examples = {
        raw: {"image_id": image.id, "raw": raw, "tokens": tokens} for image, raw, tokens in respelled or differing
    }
    counts = {"differ": len(differing), "differ_in_spelling": len(respelled)}
    return counts | {"examples": list(examples.values())[:EXAMPLES]} if pairs else None


def compare_held_out(
    val: Sequence[CaptionedImage], test: Sequence[CaptionedImage], training: Set[Words]
) -> dict[str, Any]:
    images = [image for image in (*val, *test) if image.captions]
    is_val = np.array([image.split == "val" for image in images], bool)
    gaps = {}
    for name, values in _traits([image.captions for image in images], training).items():
        sides = [values[side & ~np.isnan(values)] for side in (is_val, ~is_val)]
        if min(map(len, sides)) > 1:
            gaps[name] = _welch_test(*sides)
    return gaps


def _traits(images: list[tuple[Words, ...]], training: Set[Words]) -> dict[str, Floats]:
    """A value for each image, or NaN. Both splits are scored together, so CIDEr uses the same weights."""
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


def _welch_test(val: Floats, test: Floats) -> dict[str, Any]:
    """Welch's test, on the smaller split's degrees of freedom, and the gap in standard deviations."""
    gap, variances = abs(np.mean(val) - np.mean(test)), np.array([np.var(val, ddof=1), np.var(test, ddof=1)]) + 1e-12
    p_value = 2 * stdtr(min(len(val), len(test)) - 1, -gap / np.sqrt(variances @ [1 / len(val), 1 / len(test)]))
    is_unlike = p_value < MAX_P_VALUE and gap >= MIN_EFFECT_SIZE * np.sqrt(variances.mean())
    return {"val": float(val.mean()), "test": float(test.mean()), "p_value": float(p_value), "unlike": bool(is_unlike)}
