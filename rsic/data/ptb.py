"""Split a caption into the words that pycocoevalcap's PTBTokenizer gives, without Java."""

import re

from rsic.data.dataset import Words

_WORD = re.compile(r"\w+(?=n't)|n't|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|\w+(?:[-/]\w+)*|[^\w\s.,:;?!'\"`-]")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenise(caption: str) -> Words:
    """Lower-case Penn Treebank tokens, less punctuation."""
    return tuple(_BRACKETS.get(word, word) for word in _WORD.findall(caption.lower()))
