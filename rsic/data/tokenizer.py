"""Tokenizers, which turn captions into token ids and back. `rsic.training.trial.Trial` chooses one for each model."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from rsic.data.dataset import Words


class Tokenizer(Protocol):
    """Batching, decoding and SCST know a vocabulary only through this interface. Special ids may have any value."""

    start: int
    """A decoder's first input. It may equal `end`."""
    end: int
    """Ends a caption, and pads captions to one length."""
    unknown: int | None
    """Replaces a word outside the vocabulary. It is None if every word can be encoded."""
    banned: tuple[int, ...]
    """The ids that a decoder must never write. `end` is not among them."""
    is_typed: bool = False
    """Whether it reads and writes text as it was typed, split at spaces. Otherwise it knows only scored words."""
    tokens_per_word: float = 1.0

    def most_tokens(self, max_words: int) -> int:
        """Where a caption is truncated, and where decoding stops."""
        return math.ceil(max_words * self.tokens_per_word - 1e-9)

    def __len__(self) -> int:
        """The size of the vocabulary."""

    def encode(self, caption: Words) -> list[int]:
        """The result has no start or end token."""

    def decode(self, ids: Iterable[int]) -> Words:
        """End tokens are dropped."""

    def token(self, token_id: int) -> str:
        """The text of one token, which may be a special one."""

    def as_json(self) -> Any:
        """What `trial.json` and `model.json` store as `vocabulary`."""


class WordTokenizer(Tokenizer):
    end, start = 0, 1
    unknown: int = 2
    banned = (start, unknown)

    def __init__(self, vocabulary: Sequence[str]) -> None:
        """`vocabulary` begins with the three special tokens."""
        self._vocabulary = list(vocabulary)
        self._ids = {word: token_id for token_id, word in enumerate(vocabulary)}

    @classmethod
    def of(cls, captions: Iterable[Words], min_count: int) -> "WordTokenizer":
        counts = Counter(word for caption in captions for word in caption)
        # Captions are in lower case, so no word can equal a special token.
        return cls(["<END>", "<START>", "<UNKNOWN>", *sorted(word for word, n in counts.items() if n >= min_count)])

    def extended_by(self, other: "WordTokenizer") -> "WordTokenizer":
        """The words that it has keep their ids."""
        return WordTokenizer([*self._vocabulary, *(word for word in other._vocabulary if word not in self._ids)])

    def __len__(self) -> int:
        return len(self._vocabulary)

    def encode(self, caption: Words) -> list[int]:
        return [self._ids.get(word, self.unknown) for word in caption]

    def decode(self, ids: Iterable[int]) -> Words:
        return tuple(self._vocabulary[token_id] for token_id in ids if token_id != self.end)

    def token(self, token_id: int) -> str:
        return self._vocabulary[token_id]

    def as_json(self) -> list[str]:
        return self._vocabulary


def words_of(caption: str) -> Words:
    """Split a model's caption into its words. A word may contain a no-break space."""
    return tuple(filter(None, caption.split(" ")))
