"""How likely a model is to write given words, which is what `rsic caption --query` ranks by.

Counting the words in sampled captions would give most images a score of 0. So each step of a sampled caption adds the
probability that the word begins there, until the caption has it. That sum has the same expectation, and is never 0.

Shapes: I images, S samples of each, B running captions, W words, K tokens in the vocabulary.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsic.data.cleaning import is_unspaced
from rsic.data.tokenizer import Tokenizer
from rsic.decoding.search import forbid
from rsic.models.base import Images, Model, State, select

Spelling = tuple[int, ...]
"""The tokens of one way to write a word."""


def spellings_of(forms: Sequence[str], tokenizer: Tokenizer) -> list[Spelling]:
    """Subwords differ at the start of a caption and within it. One that continues another would be counted twice."""
    found = {tuple(tokenizer.encode((form,))) for form in forms}
    if tokenizer.is_typed:
        before, written = (
            len(tokenizer.encode(("a",))),
            [each for f in forms for each in (f, f.capitalize(), f.upper())],
        )
        within = ((f"a{form}",) if is_unspaced(form) else ("a", form) for form in written)
        found |= {tuple(tokenizer.encode((form,))) for form in written}
        found |= {tuple(tokenizer.encode(words)[before:]) for words in within}
    known = {tokens for tokens in found if tokens and tokenizer.unknown not in tokens}
    return sorted(tokens for tokens in known if not any(tokens[:n] in known for n in range(1, len(tokens))))


@torch.no_grad()
def mention_probabilities(
    model: Model,
    images: Images,
    tokenizer: Tokenizer,
    max_words: int,
    words: Sequence[Sequence[Spelling]],
    samples: int,
) -> NDArray[np.float64]:
    """[I, W]. All images share their random numbers, so an image's result does not depend on the others."""
    at_once, parts = max(model.eval().rows_at_once // samples, 1), []
    for start in range(0, len(images), at_once):
        encoded = model.encode(images[(batch := np.arange(start, min(start + at_once, len(images))))])
        image_of = torch.arange(len(batch), device=images.device).repeat_interleave(samples)
        state = model.start(select(encoded, image_of))
        sums = _summed(model, state, image_of, tokenizer, tokenizer.most_tokens(max_words), words, samples)
        parts.append(sums.view(len(batch), samples, -1).mean(dim=1).cpu().double().numpy())
    return np.concatenate(parts).clip(0, 1)


def _summed(
    model: Model,
    state: State,
    image_of: Tensor,
    tokenizer: Tokenizer,
    max_tokens: int,
    words: Sequence[Sequence[Spelling]],
    samples: int,
) -> Tensor:
    """[I * S, W]"""
    rows, generator = torch.arange(len(image_of), device=image_of.device), torch.Generator().manual_seed(0)
    sums = torch.zeros(len(rows), len(words), device=rows.device)
    lacks, written = torch.ones_like(sums), torch.full_like(rows, tokenizer.start)[:, None]
    for position in range(max_tokens):
        probabilities, state = _step(model, state, written[:, -1], tokenizer)
        noise = torch.empty(samples, probabilities.shape[1]).exponential_(generator=generator).to(rows.device)
        written = torch.cat([written, (probabilities / noise[rows % samples]).argmax(dim=1, keepdim=True)], dim=1)
        for column, spellings in enumerate(words):
            for tokens in (each for each in spellings if position + len(each) <= max_tokens):
                sums[rows, column] += lacks[rows, column] * _probability(model, state, probabilities, tokens, tokenizer)
            for tokens in (each for each in spellings if len(each) <= position + 1):
                lacks[rows, column] *= (written[:, -len(tokens) :] != written.new_tensor(tokens)).any(dim=1)
        if not len(running := (written[:, -1] != tokenizer.end).nonzero()[:, 0]):
            break
        rows, written, state = rows[running], written[running], select(state, running)
    return sums


def _probability(model: Model, state: State, following: Tensor, tokens: Spelling, tokenizer: Tokenizer) -> Tensor:
    """[B]: that these tokens come next. `following` has the probabilities of the next token."""
    found = following[:, tokens[0]]
    for previous, token in pairwise(tokens):
        following, state = _step(model, state, torch.full_like(found, previous, dtype=torch.int64), tokenizer)
        found = found * following[:, token]
    return found


def _step(model: Model, state: State, tokens: Tensor, tokenizer: Tokenizer) -> tuple[Tensor, State]:
    logits, state = model.step(state, tokens)
    return forbid(logits.float(), tokenizer, tokens[:, None]).softmax(dim=1), state
