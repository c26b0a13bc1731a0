"""Captioned images in splits, and the public datasets that rsic recognises."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rsic.store import Store

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
"""The only split of a caption file that names no splits."""
SPLIT_NAMES = {name: name for name in SPLITS} | {"restval": "train", "training": "train", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("valid", "validation", "dev"), "val")

SCENE = "scene"
"""The column that names the scene of a shape or a tile."""

Words = tuple[str, ...]


def split_in(name: str) -> str:
    """The split that a path names, as `captions_train2017.json`, `valid/metadata.csv` and `test-00000.parquet` do."""
    splits = {SPLIT_NAMES[word] for word in re.findall(r"[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else UNSPLIT


class Shape(NamedTuple):
    geometry: Any
    """A shapely geometry in WGS84."""
    scene: str
    """The scene that its row names, or ""."""


@dataclass(frozen=True)
class CaptionedImage:
    id: int | str
    file: str
    """The name in the caption file, or "". `find_images` replaces it with the name in the dataset's `files`."""
    split: str
    captions: tuple[Words, ...]
    wordless_captions: int = 0
    """The number of empty captions, which `captions` leaves out."""
    raw_and_tokens: tuple[tuple[str, Words], ...] = ()
    """Both texts of each Karpathy sentence that has both."""
    place: str = field(default="", compare=False)
    """Where the caption file first names it."""
    group: str = ""
    """Its value in the column that `split_by` names."""
    category: str = field(default="", compare=False)
    """Its value in the column that `group_by` names."""
    typed: tuple[str, ...] = field(default=(), compare=False)
    """Each of `captions` with its letter case and punctuation, for subword tokenizers."""
    shape: Shape | None = field(default=None, compare=False)
    """If the image is a chip of a scene, the polygon or point that it is cut around."""


@dataclass(frozen=True)
class Dataset:
    files: Store
    address: str
    """The address of the caption file, or of the folder if each split has its own file."""
    images: tuple[CaptionedImage, ...]
    tokenizer: str
    """`tokens` if the words are a Karpathy file's own tokens, or else `ptb`."""
    is_karpathy: bool = False
    notes: tuple[str, ...] = ()
    unfound: Mapping[str, str] = field(default_factory=dict)
    """For each image that matches no file or several, the rest of a sentence that begins with its name."""
    changes: frozenset[str] = frozenset()
    """What cleaning did to the captions, as the signature names it."""
    sources: tuple[str, ...] = ()
    """The files that the captions were read from."""
    columns: tuple[str, ...] = ()
    """The names of their columns, if they are tables."""

    @property
    def wordless_captions(self) -> int:
        return sum(image.wordless_captions for image in self.images)

    @property
    def has_shapes(self) -> bool:
        return bool(self.images and self.images[0].shape)

    def split(self, name: str) -> list[CaptionedImage]:
        return [image for image in self.images if image.split == name]


@dataclass(frozen=True)
class Known:
    """A public dataset."""

    key: str
    title: str
    splits: tuple[int, int, int]
    common_words: str
    """Part of one of its most repeated captions. With the number of images, it identifies the dataset in any format."""
    caveat: str = ""
    footprint: float | None = None
    """An image's side in metres, if it is the same for all. The files themselves are not georeferenced."""


KNOWN = (
    Known("ucm", "UCM-captions", (1_680, 210, 210), "a piece of cropland", footprint=256 * 0.3),
    Known("sydney", "Sydney-captions", (497, 58, 58), "deep green sparkling sea", footprint=500 * 0.5),
    Known(
        "rsicd",
        "RSICD",
        (8_734, 1_094, 1_093),
        "many pieces of farmlands",
        "RSICD's two held-out splits give very different scores. The paper does not say which it used, "
        "but its scores suggest the split with 1,094 images.",
    ),
    Known("coco", "COCO", (113_287, 5_000, 5_000), ""),
)


def known_dataset(audit: Mapping[str, Any]) -> Known | None:
    repeated = " | ".join(row["caption"] for row in audit.get("most_repeated", ()))
    return next((k for k in KNOWN if audit.get("images") == sum(k.splits) and k.common_words in repeated), None)
