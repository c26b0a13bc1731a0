"""Words and their numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rsic.data.dataset import Words

END, START, UNKNOWN = 0, 1, 2
# Captions are lower case, so no word of theirs can be one of these.
_MARKS = ("<END>", "<START>", "<UNKNOWN>")


def words_of(caption: str) -> Words:
    """A model's caption as the words that it wrote. A word may hold a no-break space."""
    return tuple(filter(None, caption.split(" ")))


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` holds the three marks too, as `self.words` does."""
        self.words = list(words)
        self._numbers = {word: number for number, word in enumerate(words)}

    @classmethod
    def of(cls, captions: Iterable[Words], min_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption)
        return cls([*_MARKS, *sorted(word for word, n in counts.items() if n >= min_count)])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, caption: Words) -> list[int]:
        return [self._numbers.get(word, UNKNOWN) for word in caption]

    def decode(self, numbers: Iterable[int]) -> Words:
        return tuple(self.words[number] for number in numbers if number != END)
