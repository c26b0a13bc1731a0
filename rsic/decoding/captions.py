"""From features to words, by the method that the settings name."""

from torch import Tensor

from rsic.data.dataset import Words
from rsic.data.vocabulary import Vocabulary
from rsic.decoding.beam import beam
from rsic.decoding.greedy import greedy
from rsic.models.base import Model
from rsic.spec import Decoding

ROWS_AT_ONCE = 512


def write_captions(model: Model, features: Tensor, vocabulary: Vocabulary, decoding: Decoding) -> list[Words]:
    def decode(part: Tensor) -> Tensor:
        if decoding.beam_width == 1:
            return greedy(model, part, decoding.max_words)
        return beam(model, part, decoding.max_words, decoding.beam_width, decoding.length_penalty)

    model.eval()
    parts = features.split(max(ROWS_AT_ONCE // decoding.beam_width, 1))
    return [vocabulary.decode(numbers) for part in parts for numbers in decode(part).tolist()]
