"""From a prediction's text to words that can be set against a dataset's captions."""

from dataclasses import dataclass

from rsic.data.dataset import Dataset, Words
from rsic.data.ptb import tokenise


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
        words = caption.split()
        return tuple(words) if self.own_tokens.issuperset(words) else tokenise(caption)
