"""Gathering a file's faults, so that one error names them all."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rsic.errors import InputError, count, listing, some

T = TypeVar("T")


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
            self.add(place, str(error))
            return []

    def add(self, place: str, fault: str) -> None:
        self._places.setdefault(fault, []).append(place)

    def refuse(self, where: str) -> None:
        """One fault in many places takes one line."""
        if lines := [*(f"{some(places)}: {fault}" for fault, places in self._places.items()), *self]:
            raise InputError(f"{where} has {count(len(lines), 'problem')}:{listing(lines)}")
