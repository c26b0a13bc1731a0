"""One split's captions, and where its images lie in the stored features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rsic.data.dataset import CaptionedImage, Words
from rsic.data.vocabulary import Vocabulary
from rsic.store import Store, key_of

FORMAT = 1


@dataclass(frozen=True)
class Split:
    image_ids: list[int | str]
    captions: list[tuple[Words, ...]]
    rows: list[int]
    groups: list[int] | None = None
    """A number for each image, which it shares with those that it overlaps or copies. None if each stands alone."""

    def vocabulary(self, min_word_count: int) -> Vocabulary:
        return Vocabulary.of((words for image in self.captions for words in image), min_word_count)

    @classmethod
    def of(cls, images: Sequence[CaptionedImage], row_of: Mapping[int | str, int]) -> "Split":
        ids = [image.id for image in images]
        return cls(ids, [image.captions for image in images], [row_of[identity] for identity in ids])

    @cached_property
    def key(self) -> str:
        return key_of({"image_ids": self.image_ids, "captions": self.captions, "rows": self.rows})

    def write(self, store: Store) -> None:
        if not store.exists(file := f"splits/{self.key}.json"):
            texts = [list(map(" ".join, image)) for image in self.captions]
            store.write_json(
                file, {"format": FORMAT, "image_ids": self.image_ids, "captions": texts, "rows": self.rows}
            )

    @classmethod
    def read(cls, store: Store, key: str) -> "Split | None":
        if (record := store.read_record(f"splits/{key}.json", FORMAT)) is None:
            return None
        captions = [tuple(tuple(text.split(" ")) for text in image) for image in record["captions"]]
        return cls(record["image_ids"], captions, record["rows"])
