"""Captioned images in three splits, whichever file they came from."""

from dataclasses import dataclass

from rsic.store import Store

SPLITS = ("train", "val", "test")

Words = tuple[str, ...]


@dataclass(frozen=True)
class CaptionedImage:
    id: int | str
    file: str
    """The image's name in the dataset's `files`."""
    split: str
    captions: tuple[Words, ...]


@dataclass(frozen=True)
class Dataset:
    files: Store
    caption_file: str
    images: tuple[CaptionedImage, ...]
    wordless_captions: int
    """How many captions were left out because they hold no word."""

    def split(self, name: str) -> list[CaptionedImage]:
        return [image for image in self.images if image.split == name]
