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
    r"<[|\uff5c][a-z_\u2581]{0,20}?(?:start|begin|end|[be]os|eot|pad)[a-z_\u2581]{0,20}[|\uff5c]>"
    r"|[<\[]/?(?:start|begin|end|[sbe]o[st]|eoc|pad|padding|cls|sep)(?:_?(?:token|seq|of_?[a-z]{1,12}))?[>\]]"
    r"|</?(?:s|answer)>|<null>|\b(?:start|end)_?(?:seq|token)\b",
    re.IGNORECASE,
)
# A decoded chat begins with the prompt or with reasoning. The reply follows the last of these marks.
_PREAMBLE = re.compile(
    r".*(\bASSISTANT:|\nAssistant:|\[/INST\]|</think>|<\|im_start\|>\s?assistant|<start_of_turn>model"
    r"|\n(?:assistant|model)(?=\n)|^caption [a-z]{2}(?=\n))",
    re.DOTALL,
)
# Keras drops the brackets of <start> and <end>. What is left is English, so only a whole file shows it to be a mark.
_BARE_STARTS, _BARE_ENDS = {"start", "sos", "bos"}, {"end", "eos"}
_BEFORE_A_REAL_END = ("the", "one", "other", "an", "each", "either", "its", "their", "dead", "far", "to")
_SPACES = re.compile(r"[ \t\r\n\f\v\x85\u2028\u2029]+")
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
    preambles: int = 0
    unspaced: int = 0
    unknown: int = 0

    def words(self, caption: str, tokenize: Callable[[str], Words]) -> Words:
        if _may_have_marks(caption):
            caption = self._without_marks(caption)
        if not is_unspaced(caption):
            return tokenize(caption)
        self.unspaced += 1
        parts = enumerate(_RUN.split(caption))
        return tuple(word for at, part in parts for word in (_characters(part) if at % 2 else tokenize(part)))

    def _without_marks(self, caption: str) -> str:
        if preamble := _PREAMBLE.match(caption):
            caption, self.preambles = caption[preamble.end() :], self.preambles + 1
        self.unknown += bool(_UNKNOWN.search(caption))
        if first := (preamble and preamble[1].strip()) or ((mark := _MARK.search(caption)) and mark[0]):
            self.marked, self.first_mark = self.marked + 1, self.first_mark or first
            return " ".join(_MARK.sub(" ", caption).split())
        return caption

    def has_bare_marks(self, captions: Iterable[Words]) -> bool:
        """Whether most captions end with a word such as `end`, and all or none begin with one such as `start`."""
        every = list(filter(None, captions))
        if not (ends := [words[-2:] for words in every if words[-1] in _BARE_ENDS]):
            return False
        opened = sum(words[0] in _BARE_STARTS for words in every)
        closed = sum(bool(opened) or end[0] not in _BEFORE_A_REAL_END for end in ends)
        if found := len(every) > 1 and opened in (0, len(every)) and 2 * closed > len(every):
            self.marked, self.first_mark = opened or len(ends), every[0][0] if opened else ends[0][-1]
        return found

    @property
    def changes(self) -> frozenset[str]:
        """As the signature names them."""
        return frozenset([NO_MARKS] * bool(self.marked) + [CHARACTERS] * bool(self.unspaced))

    def notes(self, noun: str = "caption") -> Iterator[str]:
        if self.marked:
            yield f"removed start, end or padding marks, such as {self.first_mark}, from {count(self.marked, noun)}."
        if self.preambles:
            yield f"removed the prompt or the reasoning before the reply, in {count(self.preambles, noun)}."
        if self.unspaced:
            yield f"split {count(self.unspaced, noun)} into characters, as the script has no spaces between words."
        if self.unknown:
            yield f"the mark of an unknown word, such as <unk>, stays as a word in {count(self.unknown, noun)}."


def _may_have_marks(caption: str) -> bool:
    """This is far quicker than the patterns."""
    lower = caption.lower()
    return "<" in lower or "[" in lower or "\n" in lower or ":" in lower or "seq" in lower or "token" in lower


def as_typed(caption: str) -> str:
    """The caption on one line, without marks. A no-break space stays."""
    text = Cleaner()._without_marks(caption) if _may_have_marks(caption) else caption
    return _SPACES.sub(" ", text).strip() if "  " in text or not text.isprintable() else text.strip()


def typed_without_bare_marks(text: str, words: Words) -> str:
    """`words` are those of `text`."""
    if words[0] in _BARE_STARTS:
        text = re.sub(rf"^{words[0]}\b\s*", "", text, flags=re.IGNORECASE)
    return re.sub(rf"\s*\b{words[-1]}\W*$", "", text, flags=re.IGNORECASE) if words[-1] in _BARE_ENDS else text


def without_bare_marks(words: Words) -> Words:
    return words[words[0] in _BARE_STARTS : -1 if words[-1] in _BARE_ENDS else None] if words else words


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
