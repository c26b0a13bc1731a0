"""A search query: the words that a caption should have, and keeping the images that match them best."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar

from rsic.data.cleaning import is_unspaced
from rsic.data.ptb import PTB
from rsic.data.tokenizer import Tokenizer
from rsic.errors import InputError, suggestion

MOST_WORDS, MOST_CHARACTERS = 20, 500
# Captions use these at random, so they would only blur a score.
_FILLERS = {"a", "an", "the", "of", "in", "on", "at", "to", "and", "with", "is", "are", "there", "some"}

T = TypeVar("T")


@dataclass(frozen=True)
class Query:
    text: str
    words: tuple[tuple[str, ...], ...]
    """Each word in the singular and the plural."""

    @classmethod
    def of(cls, text: str, tokenizer: Tokenizer) -> "Query":
        typed = text[: MOST_CHARACTERS + 1]
        words = list(dict.fromkeys(typed.split() if tokenizer.is_typed and is_unspaced(typed) else PTB(typed)))
        words = [word for word in words if word not in _FILLERS] or words
        if not 0 < len(words) <= MOST_WORDS or len(text) > MOST_CHARACTERS:
            raise InputError(f'the query needs 1 to {MOST_WORDS} words, such as "tennis court".')
        for word in words:
            if all(tokenizer.unknown in tokenizer.encode((form,)) for form in _forms(word)):
                hint = suggestion(word, map(tokenizer.token, range(len(tokenizer))))
                raise InputError(
                    f'the query has "{word}", which is not in the vocabulary of this model. '
                    f"Use the words of its training captions, which `vocabulary` in its model.json lists.{hint}"
                )
        return cls(text, tuple(map(_forms, words)))


def _forms(word: str) -> tuple[str, ...]:
    """By the regular rules of English. A form that is no word is never written, so it does no harm."""
    singular = [word[: -len(end)] + own for end, own in (("ies", "y"), ("es", ""), ("s", "")) if word.endswith(end)]
    plural = word[:-1] + "ies" if word.endswith("y") else word + "es" if word.endswith(("s", "x", "ch", "sh")) else ""
    forms = [word, f"{word}s", plural, *(each for each in singular if len(each) > 2 and _may_be_singular(each, word))]
    return tuple(dict.fromkeys(filter(None, forms))) if word.isascii() else (word,)


def _may_be_singular(stem: str, word: str) -> bool:
    """The word "planes" is not the plural of "plan", and "grass" is no plural."""
    return stem.endswith(("s", "x", "ch", "sh")) if word == f"{stem}es" else not word.endswith("ss")


def check_top(top: int | None, has_query: bool) -> None:
    if top is not None and not has_query:
        raise InputError('--top keeps the best matches of a query. Add one, such as --query "tennis court".')
    if top is not None and not (isinstance(top, Integral) and top >= 1):
        raise InputError(f"--top is {top!r}. It must be a whole number, 1 or more.")


def best(items: Iterable[T], top: int | None, score: Callable[[T], float | None]) -> Iterable[T]:
    """The `top` items with the highest scores, best first. Without `top`, all of them in their own order."""
    if top is None:
        return items
    return heapq.nlargest(top, (item for item in items if score(item) is not None), key=lambda item: score(item) or 0)
