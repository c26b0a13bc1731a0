"""Captioned images in splits, whichever file they came from."""

from dataclasses import dataclass

from rsic.store import Store

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
"""The one split of a file that names none."""

Words = tuple[str, ...]


@dataclass(frozen=True)
class CaptionedImage:
    id: int | str
    file: str
    """The image's name in the dataset's `files`; empty if the caption file gives none."""
    split: str
    captions: tuple[Words, ...]
    wordless_captions: int = 0
    """How many were left out of `captions` because they hold no word."""
    raw_and_tokens: tuple[tuple[str, Words], ...] = ()
    """Both texts of each Karpathy sentence that has both."""


@dataclass(frozen=True)
class Dataset:
    files: Store
    caption_file: str
    images: tuple[CaptionedImage, ...]
    tokeniser: str
    """`tokens` if the words are the file's own, or `ptb`."""

    @property
    def address(self) -> str:
        return self.files.address(self.caption_file)

    @property
    def wordless_captions(self) -> int:
        return sum(image.wordless_captions for image in self.images)

    def split(self, name: str) -> list[CaptionedImage]:
        return [image for image in self.images if image.split == name]
