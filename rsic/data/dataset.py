"""Captioned images in splits, whichever file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rsic.store import Store

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
"""The one split of a file that names none."""

Words = tuple[str, ...]


@dataclass(frozen=True)
class CaptionedImage:
    id: int | str
    file: str
    """As the caption file names it, if it does. `find_images` makes it the name in the dataset's `files`."""
    split: str
    captions: tuple[Words, ...]
    wordless_captions: int = 0
    """How many were left out of `captions` because they hold no word."""
    raw_and_tokens: tuple[tuple[str, Words], ...] = ()
    """Both texts of each Karpathy sentence that has both."""
    place: str = field(default="", compare=False)
    """Where the caption file first names it."""
    group: str = ""
    """Its value in the column that `split_by` names."""


@dataclass(frozen=True)
class Dataset:
    files: Store
    address: str
    """Of the caption file, or of the folder that has one for each split."""
    images: tuple[CaptionedImage, ...]
    tokeniser: str
    """`tokens` if the words are the file's own, or `ptb`."""
    is_karpathy: bool = False
    notes: tuple[str, ...] = ()
    """What the user should know of how it was read."""
    unfound: Mapping[str, str] = field(default_factory=dict)
    """For each image that no one file fits, the rest of a sentence that begins with its name."""

    @property
    def wordless_captions(self) -> int:
        return sum(image.wordless_captions for image in self.images)

    def split(self, name: str) -> list[CaptionedImage]:
        return [image for image in self.images if image.split == name]
