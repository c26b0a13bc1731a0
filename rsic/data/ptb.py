"""Split a caption into the words that pycocoevalcap's PTBTokenizer gives, without Java."""

import re

from rsic.data.dataset import Words
from rsic.data.ptb_rules import ABBREVIATIONS, FUSED_WORDS, TITLES, outline, rules

# pycocoevalcap also lists -LRB- and its kin, but in capitals, so brackets stay.
_LEFT_OUT = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])

_LINE_BREAKS = dict.fromkeys(map(ord, "\r\n\f\v\x85\u2028\u2029"), " ")

# Stanford's tokeniser looks into the next line. This is how a typical one starts.
_NEXT_LINE = "\nA road"

# A rule is tried only if it matches within this many characters, which keeps time linear.
_REACH = 200

_MOST_CHUNKS = 50_000
_LONGEST_KEPT_CHUNK = 40

# Where a rule may read across a space. The leading class lets `re` skip letters fast.
_SPANS_SPACE = re.compile(
    r"[<.)\d](?:(?<=<).*\s|(?<=[.)\d])\s\d|(?<=\.)\s\.\s\.|(?<=[A-Za-z]\.)(?<![A-Za-z]{2}\.)\s+\S)", re.DOTALL
)
_PLAIN_CHUNK = re.compile(
    rf"(?!(?i:(?:{FUSED_WORDS})\b|(?:{TITLES}|{ABBREVIATIONS}|[a-z])\.))([A-Za-z]+)[.,]?"
)

_chunk_words: dict[str, Words] = {}


def tokenise(caption: str) -> Words:
    """Lower-case Penn Treebank tokens, less punctuation. A token such as `3 1/2` holds a no-break space."""
    if _SPANS_SPACE.search(caption):
        return lex(caption)
    words: list[str] = []
    for chunk in caption.split(" "):
        try:
            words += _chunk_words[chunk]
        except KeyError:
            words += _learn(chunk)
    return tuple(words)


def lex(caption: str) -> Words:
    """What `tokenise` gives, with no short cuts."""
    text = caption.translate(_LINE_BREAKS) + _NEXT_LINE
    shape = text if text.isascii() else "".join(map(outline, text))
    table, tokens, start = rules().values(), [], 0
    while start < len(caption):
        reach, longest = start + _REACH, start
        for match, spell in table:
            if match(shape, start, reach) and (found := match(shape, start)) and found.end() > longest:
                longest, end, spelling = found.end(), found.end(1), spell
        if token := spelling(text[start:end]).lower():
            tokens.append(token)
        start = end
    if tokens:  # pycocoevalcap strips the line, and an address can end in an unusual space.
        tokens[-1] = tokens[-1].rstrip()
    return tuple(token for token in tokens if token not in _LEFT_OUT)


def _learn(chunk: str) -> Words:
    plain = _PLAIN_CHUNK.fullmatch(chunk)
    words = (plain[1].lower(),) if plain else lex(chunk)
    if len(_chunk_words) >= _MOST_CHUNKS:
        _chunk_words.clear()
    if len(chunk) <= _LONGEST_KEPT_CHUNK:
        _chunk_words[chunk] = words
    return words
