"""The public datasets, and telling them by their audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Known:
    key: str
    title: str
    splits: tuple[int, int, int]
    common_words: str
    """They stand in one of its most repeated captions. With the number of images, they tell it in any format."""
    caveat: str = ""
    footprint: float | None = None
    """The metres along an image's side, where all have the same. Their files are not georeferenced."""


KNOWN = (
    Known("ucm", "UCM-captions", (1_680, 210, 210), "a piece of cropland", footprint=256 * 0.3),
    Known("sydney", "Sydney-captions", (497, 58, 58), "deep green sparkling sea", footprint=500 * 0.5),
    Known(
        "rsicd",
        "RSICD",
        (8_734, 1_094, 1_093),
        "many pieces of farmlands",
        "RSICD's two held-out splits give very different scores. The paper does not say which it used; "
        "its scores point to the one of 1,094 images.",
    ),
    Known("coco", "COCO", (113_287, 5_000, 5_000), ""),
)


def known_dataset(audit: Mapping[str, Any]) -> Known | None:
    repeated = " | ".join(row["caption"] for row in audit.get("most_repeated", ()))
    return next((k for k in KNOWN if audit.get("images") == sum(k.splits) and k.common_words in repeated), None)
