"""The values that every caption file holds. A bad one raises ValueError, and its reader adds the place."""

import posixpath
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rsic.errors import InputError, count, listing, some

MOST_CHARACTERS = 10_000

T = TypeVar("T")


def image_id(value: Any) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value.strip() if isinstance(value, str) else value
    raise ValueError(f"the id is {reprlib.repr(value)}. Write a whole number or a text.")


def image_file(name: str, folder: Any = None) -> str:
    path = posixpath.join(str(folder or "").replace("\\", "/"), name.strip().replace("\\", "/"))
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise ValueError("the path leaves images/. Give one that is relative to that folder.")
    return f"images/{posixpath.normpath(path)}"


def caption_text(value: Any) -> str:
    if isinstance(value, list):
        raise ValueError("the caption is a list. Write one text; if these are its words, join them with spaces.")
    if not isinstance(value, str):
        raise ValueError(
            f'the caption is {"null" if value is None else reprlib.repr(value)}. Write a text, or "" for none.'
        )
    if len(value) > MOST_CHARACTERS:
        raise ValueError(f"the caption has {len(value):,} characters, and the limit is {MOST_CHARACTERS:,}. Cut it.")
    return unicodedata.normalize("NFC", value)  # an accent is the same whether it was saved joined or apart


def repeats(field: str, values: Iterable[str]) -> list[str]:
    return [
        f'{n} images have the {field} "{value}". Each needs its own.' for value, n in Counter(values).items() if n > 1
    ]


class Problems(list[str]):
    """All that is wrong with one file, to be told at once."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        super().__init__(lines)
        self._places: dict[str, list[str]] = {}

    def read(self, place: str, reader: Callable[..., T], *arguments: Any) -> list[T]:
        """The value that `reader` gives, or none."""
        try:
            return [reader(*arguments)]
        except ValueError as error:
            self._places.setdefault(str(error), []).append(place)
            return []

    def refuse(self, where: str) -> None:
        """One fault in many places takes one line."""
        if lines := [*(f"{some(places)}: {fault}" for fault, places in self._places.items()), *self]:
            raise InputError(f"{where} has {count(len(lines), 'problem')}:{listing(lines)}")
