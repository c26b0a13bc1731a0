"""From features to words, by the method that the settings name."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rsic.config import Decoding
from rsic.data.dataset import Words
from rsic.data.vocabulary import Vocabulary
from rsic.decoding.beam import beam
from rsic.decoding.greedy import greedy, sample
from rsic.models.base import Images, Model

ROWS_AT_ONCE = 512
# A transformer keeps megabytes of keys and values for each image.
IMAGES_AT_ONCE = 256


def write_captions(model: Model, images: Images, vocabulary: Vocabulary, decoding: Decoding) -> list[Words]:
    return [captions[0] for captions in write_candidates(model, images, vocabulary, decoding)]


@torch.no_grad()
def write_candidates(
    model: Model, images: Images, vocabulary: Vocabulary, decoding: Decoding, seeds: Sequence[int] = ()
) -> Iterator[list[Words]]:
    """For each image, the captions of its beam, best first, or its one caption. Each sample has its image's seed."""
    model.eval()
    at_once = min(max(ROWS_AT_ONCE // decoding.beam_width, 1), IMAGES_AT_ONCE)
    for start in range(0, len(images), at_once):
        features = images[np.arange(start, min(start + at_once, len(images)))]
        what = model, model.encode(features), torch.arange(len(features), device=images.device), decoding.max_words
        if decoding.beam_width > 1:
            beams, scores = beam(*what, decoding.beam_width, decoding.length_penalty, decoding.no_repeat_ngram)
            sizes = (~scores.isneginf()).sum(dim=1).clamp(min=1).tolist()
            yield from (_words(rows[:size], vocabulary) for rows, size in zip(beams.cpu(), sizes, strict=True))
        elif decoding.temperature:
            own = (seeds or range(len(images)))[start : start + at_once]
            generators = [torch.Generator().manual_seed(seed) for seed in own]
            drawn = sample(*what, decoding.temperature, decoding.no_repeat_ngram, generators)
            yield from ([words] for words in _words(drawn, vocabulary))
        else:
            yield from ([words] for words in _words(greedy(*what, decoding.no_repeat_ngram), vocabulary))


def _words(captions: Tensor, vocabulary: Vocabulary) -> list[Words]:
    return [vocabulary.decode(numbers) for numbers in captions.tolist()]
