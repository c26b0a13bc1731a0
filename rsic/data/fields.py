"""The values that every caption file holds. A bad one raises ValueError, and its reader adds the place."""

import reprlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any, TypeVar

from rsic.errors import InputError, count, listing

MOST_CHARACTERS = 10_000

T = TypeVar("T")


def image_id(value: Any) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value.strip() if isinstance(value, str) else value
    raise ValueError(f"the id is {reprlib.repr(value)}. Write a whole number or a text.")


def image_file(name: str, folder: Any = None) -> str:
    path = PurePosixPath(str(folder or "").replace("\\", "/"), name.strip().replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in str(path):
        raise ValueError("the path leaves images/. Give one that is relative to that folder.")
    return f"images/{path}"


def caption_text(value: Any) -> str:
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

    def read(self, place: str, reader: Callable[..., T], *arguments: Any) -> list[T]:
        """The value that `reader` gives, or none."""
        try:
            return [reader(*arguments)]
        except ValueError as error:
            self.append(f"{place}: {error}")
            return []

    def refuse(self, where: str) -> None:
        if self:
            raise InputError(f"{where} has {count(len(self), 'problem')}:{listing(self)}")
