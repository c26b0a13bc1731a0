"""What happens to any caption before it is tokenized: its start, end and padding marks are removed, and a script
without spaces is split into characters. Ordinary English passes through unchanged.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rsic.data.dataset import Words
from rsic.errors import count

NO_MARKS, CHARACTERS = "no-marks", "characters"

_MARK = re.compile(
    r"<\|im_start\|>\s?assistant\b"
    r"|<[|\uff5c][a-z_\u2581]{0,20}?(?:start|begin|end|[be]os|eot|pad)[a-z_\u2581]{0,20}[|\uff5c]>"
    r"|[<\[]/?(?:start|begin|end|[sbe]o[st]|eoc|pad|padding|cls|sep)(?:_?(?:token|seq|of_?[a-z]{1,12}))?[>\]]"
    r"|</?s>|<null>|\b(?:start|end)_?(?:seq|token)\b",
    re.IGNORECASE,
)
# Keras drops the brackets of <start> and <end>. What is left is English, so only a whole file shows it to be a mark.
_BARE_MARKS = {"start": "end", "sos": "eos", "bos": "eos"}
_UNKNOWN = re.compile(r"[<\[]unk(?:nown)?[>\]]", re.IGNORECASE)

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han. Korean has spaces.
_LETTERS = r"\u0e01-\u109f\u1780-\u17ff\u3005\u3007\u3041-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
_LETTERS += r"\uff66-\uff9f\U00020000-\U000323af"
_PUNCTUATION = r"\u3000-\u303f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
_LETTER, _RUN = re.compile(f"[{_LETTERS}]"), re.compile(f"([{_LETTERS}{_PUNCTUATION}]+)")
_GAP = re.compile(f"(?<=[{_LETTERS}]) (?=[{_LETTERS}])")


@dataclass
class Cleaner:
    """Cleans the captions of one file, and counts those that it changes."""

    marked: int = 0
    first_mark: str = ""
    unspaced: int = 0
    unknown: int = 0

    def words(self, caption: str, tokenize: Callable[[str], Words]) -> Words:
        lower = caption.lower()
        if "<" in lower or "[" in lower or "seq" in lower or "token" in lower:  # far quicker than the patterns
            self.unknown += bool(_UNKNOWN.search(caption))
            if mark := _MARK.search(caption):
                self.marked, self.first_mark = self.marked + 1, self.first_mark or mark[0]
                caption = " ".join(_MARK.sub(" ", caption).split())
        if not is_unspaced(caption):
            return tokenize(caption)
        self.unspaced += 1
        parts = enumerate(_RUN.split(caption))
        return tuple(word for at, part in parts for word in (_characters(part) if at % 2 else tokenize(part)))

    def has_bare_marks(self, captions: Iterable[Words]) -> bool:
        """Whether all captions begin with a word such as `start`, and most end with its partner."""
        total = closed = 0
        for words in filter(None, captions):
            if words[0] not in _BARE_MARKS:
                return False
            total, closed, first = total + 1, closed + (words[-1] == _BARE_MARKS[words[0]]), words[0]
        if found := total > 1 and 2 * closed > total:
            self.marked, self.first_mark = total, first
        return found

    @property
    def changes(self) -> frozenset[str]:
        """As the signature names them."""
        return frozenset([NO_MARKS] * bool(self.marked) + [CHARACTERS] * bool(self.unspaced))

    def notes(self, noun: str = "caption") -> Iterator[str]:
        if self.marked:
            yield f"removed start, end or padding marks, such as {self.first_mark}, from {count(self.marked, noun)}."
        if self.unspaced:
            yield f"split {count(self.unspaced, noun)} into characters, as the script has no spaces between words."
        if self.unknown:
            yield f"the mark of an unknown word, such as <unk>, stays as a word in {count(self.unknown, noun)}."


def without_bare_marks(words: Words) -> Words:
    return words[1 : -1 if words[-1] == _BARE_MARKS[words[0]] else None] if words else words


def is_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_LETTER.search(text))


def closed_up(text: str) -> str:
    """Characters that were joined with spaces, as people write them."""
    return text if text.isascii() else _GAP.sub("", text)


def _characters(run: str) -> list[str]:
    """A vowel sign or tone mark stays with its letter. Punctuation is dropped, as it is in English."""
    found: list[str] = []
    for character in run:
        kind = unicodedata.category(character)[0]
        if kind == "M" and found:
            found[-1] += character
        elif kind not in "PZ":
            found.append(character)
    return found
