"""The tokens that captions are scored on: those of pycocoevalcap's PTBTokenizer, without Java."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from rsic.data.cleaning import Cleaner, closed_up
from rsic.data.dataset import Dataset, Words
from rsic.data.ptb_rules import ABBREVIATIONS, BRACKETS, FUSED_WORDS, TITLES, outline, rules

# pycocoevalcap also lists -LRB- and the other brackets, but in capitals, so it never removes them.
_LEFT_OUT = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])

_LINE_BREAKS = dict.fromkeys(map(ord, "\r\n\f\v\x85\u2028\u2029"), " ")

# Stanford's tokenizer looks ahead into the next line, so a typical start of one is appended.
_NEXT_LINE = "\nA road"

# A rule counts only if it can match within this many characters, which keeps time linear.
_REACH = 200

_MAX_CHUNKS = 50_000
_LONGEST_KEPT_CHUNK = 40

# Where a rule may read across a space: `<a b>`, `3 1/2`, `no. 5`, `. . .` and `plan B. The`.
# The leading class lets `re` skip letters fast.
_SPANS_SPACE = re.compile(
    r"[<.)\d](?:(?<=<)[^<> ]*+ |(?<=[.)\d]) \d|(?<=\.) \. \.|(?<=[A-Za-z]\.)(?<![A-Za-z]{2}\.) ++.)"
)
_PLAIN_CHUNK = re.compile(rf"(?!(?i:(?:{FUSED_WORDS})\b|(?:{TITLES}|{ABBREVIATIONS}|[a-z])\.))([A-Za-z]+)[.,]?")

T = TypeVar("T")

_BRACKET_OF = {token: bracket for bracket, token in BRACKETS.items()}
_BRACKET_TOKEN = re.compile("|".join(_BRACKET_OF))
_SPACE_IN_BRACKETS = re.compile(r"(?<=[(\[{]) | (?=[)\]}])")
_AS_TOKENS = str.maketrans({bracket: f" {token} " for bracket, token in BRACKETS.items()})


def tokenize(caption: str) -> Words:
    """Lower-case Penn Treebank tokens, without punctuation. A token such as `3 1/2` holds a no-break space."""
    chunks = caption.removesuffix(" .").split(" ")
    words = tuple(map(_known_plain_word, chunks))
    if all(words):
        return words
    if _SPANS_SPACE.search(caption) or not caption.isprintable():  # other kinds of space are not printable
        return lex(caption)
    tokens: list[str] = []
    for word, chunk in zip(words, chunks, strict=True):
        tokens += (word,) if word else _known_tokens(chunk)
    return tuple(tokens)


def lex(caption: str) -> Words:
    """The reference implementation of `tokenize`, with no fast path."""
    text = caption.translate(_LINE_BREAKS) + _NEXT_LINE
    shape = text if text.isascii() else "".join(map(outline, text))
    tokens, start = [], 0
    while start < len(caption):
        reach, longest = start + _REACH, start
        for match, spell in rules().values():
            if match(shape, start, reach) and (found := match(shape, start)) and found.end() > longest:
                longest, end, spelling = found.end(), found.end(1), spell
        if token := spelling(text[start:end]).lower():
            tokens.append(token)
        start = end
    if tokens:  # pycocoevalcap strips the line, and an address can end in an unusual space.
        tokens[-1] = tokens[-1].rstrip()
    return tuple(token for token in tokens if token not in _LEFT_OUT)


def _plain_word(chunk: str) -> str:
    """The chunk's one word, or "" if the full rules are needed."""
    plain = _PLAIN_CHUNK.fullmatch(chunk)
    return plain[1].lower() if plain else ""


class _Memo(dict[str, T]):
    """Faster than `lru_cache`, and bounded in bytes as well as in entries."""

    def __init__(self, read: Callable[[str], T]) -> None:
        self._read = read

    def __missing__(self, chunk: str) -> T:
        answer = self._read(chunk)
        if len(self) >= _MAX_CHUNKS:
            self.clear()
        if len(chunk) <= _LONGEST_KEPT_CHUNK:
            self[chunk] = answer
        return answer


_known_plain_word = _Memo(_plain_word).__getitem__
_known_tokens = _Memo(lex).__getitem__


def as_text(words: Words) -> str:
    """A caption for display, with PTB's `-lrb-` turned back into a bracket. It gets the same scores as `words`."""
    joined = closed_up(" ".join(words))
    if (spaced := _BRACKET_TOKEN.sub(lambda token: _BRACKET_OF[token[0]], joined)) == joined:
        return joined
    tight = _SPACE_IN_BRACKETS.sub("", spaced)
    return tight if tokenize(tight) == tokenize(joined) else spaced


@dataclass(frozen=True)
class ScoringTokenizer:
    """PTB tokens, unless a caption is already written in a Karpathy file's own tokens.

    Those files hold tokens such as "ground." and "there's", which a model learns and PTB would split.
    """

    name: str
    """As the signature shows it."""
    own_tokens: frozenset[str]

    @classmethod
    def of(cls, dataset: Dataset, changes: Collection[str] = ()) -> "ScoringTokenizer":
        """`changes` are those that cleaning made to the predictions."""
        captions = [words for image in dataset.images for words in image.captions if dataset.tokenizer == "tokens"]
        # RSICD has a few stray full stops, which must not make the final one of every prediction a token.
        drops_full_stops = 2 * sum(words[-1] == "." for words in captions) < len(captions)
        name = "+".join([dataset.tokenizer, *sorted(dataset.changes.union(changes))])
        return cls(name, frozenset().union(*captions) - ({"."} if drops_full_stops else set()))

    def __call__(self, caption: str, cleaner: Cleaner | None = None) -> Words:
        return (cleaner or Cleaner()).words(caption, self._tokens)

    def _tokens(self, caption: str) -> Words:
        for text in (caption, caption.translate(_AS_TOKENS)) if self.own_tokens else ():
            if self.own_tokens.issuperset(words := text.split()):
                return tuple(words)
        return tokenize(caption)


PTB = ScoringTokenizer("ptb", frozenset())
