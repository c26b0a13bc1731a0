"""Dataset splits: their captions and feature rows, their roles, and the random splits that a run has made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rsic.data.dataset import SPLITS, UNSPLIT, CaptionedImage, Dataset, Words
from rsic.data.ptb import PTB, ScoringTokenizer
from rsic.data.tokenizer import Tokenizer, WordTokenizer, words_of
from rsic.errors import InputError
from rsic.store import Store, key_of
from rsic.store.runs import RunFolder

if TYPE_CHECKING:
    from rsic.spec.schema import Spec  # training must import without pydantic

FORMAT = 1
DRAWN_FORMAT = 1
DRAWN_FILE = "splits.json"
FREE_SPLITS = ("train", UNSPLIT)
"""The splits whose images a run may reassign."""
UNUSED = "unused"


def split_file(key: str) -> str:
    return f"splits/{key}.json"


@dataclass(frozen=True)
class Split:
    image_ids: list[int | str]
    captions: Sequence[tuple[Words, ...]]
    rows: list[int]
    groups: list[int] | None = None
    """A number for each image, shared with the images that it overlaps or copies. None if no groups apply."""
    typed: Sequence[tuple[str, ...]] = field(default_factory=list, compare=False)
    """`captions` as they were typed. They enter neither `key` nor the stored file."""
    scoring: ScoringTokenizer = field(default=PTB, compare=False)
    """It turns a model's text into words like those of `captions`."""
    files: Sequence[str] = field(default_factory=list, compare=False)

    def captions_for(self, tokenizer: Tokenizer) -> Sequence[tuple[Words, ...]]:
        """What a model with this tokenizer learns to write."""
        return [tuple(map(words_of, image)) for image in self.typed] if tokenizer.is_typed else self.captions

    def as_scored(self, caption: Words, tokenizer: Tokenizer) -> Words:
        """A caption that this tokenizer has decoded."""
        return self.scoring(" ".join(caption)) if tokenizer.is_typed else caption

    def vocabulary(self, min_word_count: int) -> WordTokenizer:
        return WordTokenizer.of((words for image in self.captions for words in image), min_word_count)

    @classmethod
    def of(cls, images: Sequence[CaptionedImage], row_of: Mapping[int | str, int]) -> "Split":
        ids = [image.id for image in images]
        rows, typed = [row_of[identity] for identity in ids], [image.typed for image in images]
        return cls(ids, [image.captions for image in images], rows, typed=typed, files=[i.file for i in images])

    @cached_property
    def key(self) -> str:
        return key_of({"image_ids": self.image_ids, "captions": list(self.captions), "rows": self.rows})

    def write(self, store: Store) -> None:
        if not store.exists(file := split_file(self.key)):
            texts = [list(map(" ".join, image)) for image in self.captions]
            record = {"format": FORMAT, "image_ids": self.image_ids, "captions": texts, "rows": self.rows}
            store.write_json(file, record)

    @classmethod
    def read(cls, store: Store, key: str) -> "Split | None":
        """The file needs no checksum, as its key is a hash of its contents."""
        if (record := store.read_record(file := split_file(key), FORMAT)) is None:
            return None
        with store.checking(file):
            captions = [tuple(tuple(text.split(" ")) for text in image) for image in record["captions"]]
            if (split := cls(record["image_ids"], captions, record["rows"])).key != key:
                raise ValueError("it does not match its key")
        return split


def read_drawn_splits(folder: RunFolder) -> dict[str, Any] | None:
    return folder.store.read_record(folder.file(DRAWN_FILE), DRAWN_FORMAT, shape=dict.fromkeys(SPLITS, list))


def with_splits(dataset: Dataset, splits: dict[str, Any] | None) -> Dataset:
    if not splits:
        return dataset
    split_of = {identity: name for name in (*SPLITS, UNUSED) for identity in splits.get(name, ())}
    images = (replace(i, split=split_of.get(i.id, "train")) if i.split in FREE_SPLITS else i for i in dataset.images)
    return replace(dataset, images=tuple(images))


def with_splits_of_run(dataset: Dataset, folder: RunFolder) -> Dataset:
    return with_splits(dataset, read_drawn_splits(folder))


def with_roles(dataset: Dataset, spec: "Spec") -> Dataset:
    """Rename the splits by their roles. An unused split keeps its images, so one set of features serves any roles."""
    for key, role in (("validate_on", "val"), ("test_on", "test")):
        if (name := getattr(spec, key)) not in (role, "train") and not dataset.split(name):
            raise InputError(f"{key}: {dataset.address} has no {name} split. Remove the key, or add that split.")
    role_of = {"val": UNUSED, "test": UNUSED, spec.validate_on: "val", spec.test_on: "test", "train": "train"}
    if role_of["val"] == "val" and role_of["test"] == "test":
        return dataset
    return replace(dataset, images=tuple(replace(i, split=role_of.get(i.split, i.split)) for i in dataset.images))


def roles_note(validate_on: str, test_on: str) -> str | None:
    if (validate_on, test_on) == ("val", "test"):
        return None
    part = "a tenth of " * (validate_on == "train")
    return f"val means {part}the dataset's {validate_on} split, and test means its {test_on} split."
