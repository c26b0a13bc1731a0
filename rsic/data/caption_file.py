"""What the readers of all caption formats share: the file being read, its problems, and the checks of its values.

A check raises ValueError, and `Problems.read` adds the place in the file.
"""

import hashlib
import posixpath
import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from rsic.data.cleaning import Cleaner, as_typed
from rsic.data.dataset import SPLIT_NAMES, UNSPLIT, CaptionedImage, Words
from rsic.data.ptb import tokenize
from rsic.errors import InputError, count, listing, some
from rsic.store import Store

MAX_CHARACTERS = 10_000

_FLOAT_ID = re.compile(r"^(\d+)\.0$")  # pandas turns a column of integers into floats

T = TypeVar("T")
Row = tuple[str, Any]
"""A row's place in the file, and its cells by column."""
Caption = tuple[Words, str]
"""The words that are scored, and the text as it was typed."""


class Problems(list[str]):
    """Collects everything that is wrong with one file, so that one error can list it all."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        super().__init__(lines)
        self._places: dict[str, list[str]] = {}

    def read(self, place: str, reader: Callable[..., T], *arguments: Any) -> list[T]:
        """A list with the value that `reader` returns, or an empty one if it raises ValueError."""
        try:
            return [reader(*arguments)]
        except ValueError as error:
            self.add(place, str(error))
            return []

    def add(self, place: str, problem: str) -> None:
        self._places.setdefault(problem, []).append(place)

    def add_repeats(self, field: str, values: Iterable[str]) -> None:
        repeated = ((value, n) for value, n in Counter(values).items() if n > 1)
        self.extend(f'{n} images have the {field} "{value}". Give each image its own.' for value, n in repeated)

    def raise_if_any(self, where: str) -> None:
        """A problem that occurs in many places takes one line."""
        if lines := [*(f"{some(places)}: {problem}" for problem, places in self._places.items()), *self]:
            raise InputError(f"{where} has {count(len(lines), 'problem')}:{listing(lines)}")


@dataclass
class Embedded:
    """The images that are stored inside a dataset's caption files."""

    digests: dict[str, str] = field(default_factory=dict)
    """By name."""
    keep: Callable[[str, bytes], None] = lambda *_: None
    """Receives each image's digest and bytes."""

    def add(self, path: str, data: bytes, split: str) -> str:
        """Returns the image's name. Some exports give all images the same name, or none."""
        digest, name = hashlib.sha256(data).hexdigest(), posixpath.basename(path)
        if not name or self.digests.get(name, digest) != digest:
            name = f"{split}-{digest[:16]}"
        self.digests[name] = digest
        self.keep(digest, data)
        return name


@dataclass
class CaptionFile:
    files: Store
    name: str
    """It is "" for a folder with a text file for each image."""
    text: str = "tokens"
    """Which text of a Karpathy file is read. Other formats have only one."""
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    split: str = UNSPLIT
    """The split of images for which the file names none."""
    split_by: str | None = None
    """The column or field whose values keep images in one split."""
    group_by: str | None = None
    """The column or field for scores by group. The file may lack it, as it can also name a part of the path."""
    is_table: bool = False
    """Whether JSON records are read as rows of a table even if they have no usual column name."""
    optional: Collection[str] = ()
    """Those of the names in `columns` that another file has, so that this one may lack them."""
    prediction: str | None = None
    """The column of predictions, if the file holds them beside its captions."""
    hidden: Collection[str] = ()
    """The columns that the reader has added, which no message shows."""
    embedded: Embedded = field(default_factory=Embedded)

    # The reader fills in the rest.
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)
    tokenizer: str = "ptb"
    is_karpathy: bool = False
    column_names: list[str] = field(default_factory=list)
    is_lines: bool = False
    """It is plain text with a caption on each line, and names no images."""
    other_files: list[str] = field(default_factory=list)
    """The files that were read besides this one."""
    cleaner: Cleaner = field(default_factory=Cleaner)

    @property
    def address(self) -> str:
        return self.files.address(self.name)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.address}: {text}")

    def caption(self, text: str) -> Caption:
        return self.cleaner.words(text, tokenize), as_typed(text)


def captioned(
    identity: int | str, file: str, split: str, captions: Sequence[Caption], **details: Any
) -> CaptionedImage:
    """Empty captions are counted and left out. `details` are the other fields of the image."""
    kept, typed = tuple(words for words, _ in captions if words), tuple(text for words, text in captions if words)
    return CaptionedImage(identity, file, split, kept, len(captions) - len(kept), typed=typed, **details)


def image_id(value: Any) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return _FLOAT_ID.sub(r"\1", value.strip()) if isinstance(value, str) else value
    raise ValueError(f"the id is {reprlib.repr(value)}. Write an integer or a string.")


def split_name(value: Any) -> str:
    if (split := SPLIT_NAMES.get(str(value).strip().lower())) is None:
        raise ValueError(f'"split" is {reprlib.repr(value)}. Write train, val or test.')
    return split


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """The letters and digits of a column's or field's name, by which names are compared."""
    return re.sub(r"[\W_]+", "", name.casefold())


def value_in(record: Mapping[str, Any], column: str | None) -> str:
    """The record's value in this column, or "". 7, 7.0 and "7" are one value."""
    value = next((record[key] for key in record if plain_name(key) == plain_name(column)), None) if column else None
    return _FLOAT_ID.sub(r"\1", "" if value is None or value != value else str(value).strip())


def group_in(record: Mapping[str, Any], split_by: str | None) -> str:
    return value_in(record, split_by).casefold()


def caption_text(value: Any) -> str:
    if isinstance(value, list):
        raise ValueError("the caption is a list. Write one string. If these are its words, join them with spaces.")
    if not isinstance(value, str):
        shown = "null" if value is None else reprlib.repr(value)
        raise ValueError(f'the caption is {shown}. Write a string, or "" for no caption.')
    if len(value) > MAX_CHARACTERS:
        raise ValueError(f"the caption has {len(value):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten it.")
    return unicodedata.normalize("NFC", value)  # an accented letter may be saved as one character or as two
