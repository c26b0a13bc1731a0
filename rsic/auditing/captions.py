"""A dataset's captions in numbers."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

from rsic.data.dataset import CaptionedImage, Dataset, Words
from rsic.data.ptb import tokenise
from rsic.data.tokeniser import as_text

EXAMPLES = 10

_LETTERS = re.compile(r"[^\W_]+")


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
    """How much of a held-out split stands in training."""
    captions, known = captions_of(images), set[str]().union(*training)
    seen = sum(words in training for words in captions)
    return {
        "seen_in_training": seen,
        "share_seen_in_training": seen / max(len(captions), 1),
        "words_not_in_training": len(set[str]().union(*captions) - known),
    }


def raw_against_tokens(dataset: Dataset) -> dict[str, Any] | None:
    """Captions whose words depend on which text is chosen; None if the file has one text."""
    pairs = [(image, raw, tokens) for image in dataset.images for raw, tokens in image.raw_and_tokens]
    differing = [(image, raw, " ".join(tokens)) for image, raw, tokens in pairs if tokenise(raw) != tokens]
    respelled = [row for row in differing if _LETTERS.findall(row[1].lower()) != _LETTERS.findall(row[2])]
    examples = {
        raw: {"image_id": image.id, "raw": raw, "tokens": tokens} for image, raw, tokens in respelled or differing
    }
    counts = {"differ": len(differing), "differ_in_spelling": len(respelled)}
    return counts | {"examples": list(examples.values())[:EXAMPLES]} if pairs else None
