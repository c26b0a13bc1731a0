"""From features to words, by the method that the settings name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rsic.data.dataset import Words
from rsic.data.ptb import as_text
from rsic.data.tokenizer import END, START, Vocabulary
from rsic.decoding.search import beam, forbid, greedy, sample
from rsic.models.base import Images, Model
from rsic.spec.settings import Decoding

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


@torch.no_grad()
def replay(
    model: Model, images: Images, captions: Sequence[Words], vocabulary: Vocabulary, max_words: int, top: int
) -> list[tuple[float, list[dict[str, Any]]]]:
    """For each caption: the geometric mean of its steps' probabilities and, if `top` is not 0, the steps.

    A caption's last step writes its end, unless `max_words` cut it off.
    """
    numbers = [[*vocabulary.encode(words), END][:max_words] for words in captions]
    written = pad_sequence([torch.tensor(row) for row in numbers], batch_first=True).to(images.device)  # [I, L]
    state = model.eval().start(model.encode(images[np.arange(len(images))]))
    chosen, likeliest, before = [], [], torch.full_like(written[:, 0], START)
    for words in written.T:
        logits, state = model.step(state, before)
        log_p = forbid(logits.float().log_softmax(dim=1), written[:, :0])
        chosen.append(log_p.gather(1, words[:, None])[:, 0])
        best, best_words = log_p.topk(min(top, len(vocabulary) - 2))
        likeliest.append((best_words.tolist(), best.exp().tolist()))
        before = words
    found = []
    for image, (row, log_ps) in enumerate(zip(numbers, torch.stack(chosen, dim=1).cpu(), strict=True)):
        steps = [
            _word(vocabulary, word, p)
            | {"likeliest": [_word(vocabulary, *each) for each in zip(rivals[image], shares[image], strict=True)]}
            for word, p, (rivals, shares) in zip(row if top else (), log_ps.exp().tolist(), likeliest, strict=False)
        ]
        found.append((log_ps[: len(row)].mean().exp().item(), steps))
    return found


def _word(vocabulary: Vocabulary, number: int, probability: float) -> dict[str, Any]:
    return {"word": as_text((vocabulary.words[number],)), "probability": round(probability, 4)}
