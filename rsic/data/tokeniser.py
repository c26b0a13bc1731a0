"""From a prediction's text to words that can be set against a dataset's captions, and from words back to text."""

import re
from dataclasses import dataclass

from rsic.data.dataset import Dataset, Words
from rsic.data.ptb import tokenise
from rsic.data.ptb_rules import BRACKETS

_BRACKET_OF = {token: bracket for bracket, token in BRACKETS.items()}
_BRACKET_TOKEN = re.compile("|".join(_BRACKET_OF))
_SPACE_IN_BRACKETS = re.compile(r"(?<=[(\[{]) | (?=[)\]}])")
_AS_TOKENS = str.maketrans({bracket: f" {token} " for bracket, token in BRACKETS.items()})


def as_text(words: Words) -> str:
    """A caption as people read it: PTB's `-lrb-` is a bracket again. It scores as its words do."""
    joined = " ".join(words)
    if (spaced := _BRACKET_TOKEN.sub(lambda token: _BRACKET_OF[token[0]], joined)) == joined:
        return joined
    closed_up = _SPACE_IN_BRACKETS.sub("", spaced)
    return closed_up if tokenise(closed_up) == tokenise(joined) else spaced


@dataclass(frozen=True)
class Tokeniser:
    """PTB tokens, unless a caption is already written in a Karpathy file's own tokens.

    Those files hold tokens such as "ground." and "there's", which a model learns and PTB would cut up.
    """

    name: str
    own_tokens: frozenset[str]

    @classmethod
    def of(cls, dataset: Dataset) -> "Tokeniser":
        captions = [words for image in dataset.images for words in image.captions if dataset.tokeniser == "tokens"]
        # RSICD has a few stray full stops, which must not keep one at the end of every prediction.
        drops_full_stops = 2 * sum(words[-1] == "." for words in captions) < len(captions)
        return cls(dataset.tokeniser, frozenset().union(*captions) - ({"."} if drops_full_stops else set()))

    def __call__(self, caption: str) -> Words:
        for text in (caption, caption.translate(_AS_TOKENS)) if self.own_tokens else ():
            if self.own_tokens.issuperset(words := text.split()):
                return tuple(words)
        return tokenise(caption)
