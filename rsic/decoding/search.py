"""Greedy search, sampling and beam search, over a model's `step`.

In each function, `images` lists the rows of `encoded` to caption.
Shapes: I images, B captions, W beams for each image, L `max_tokens`, K tokens in the vocabulary.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rsic.data.tokenizer import Tokenizer
from rsic.models.base import Model, State, select


def greedy(model: Model, encoded: State, images: Tensor, tokenizer: Tokenizer, max_tokens: int) -> Tensor:
    return sample(model, encoded, images, tokenizer, max_tokens, temperature=0.0)


@torch.no_grad()
def sample(
    model: Model,
    encoded: State,
    images: Tensor,
    tokenizer: Tokenizer,
    max_tokens: int,
    temperature: float = 1.0,
    no_repeat_ngram: int = 0,
    generators: Sequence[torch.Generator] | None = None,
) -> Tensor:
    """A caption for each image, [I, L], padded with the end token. A temperature of 0 is greedy search.

    With a CPU generator for each image, a caption depends on neither the other images nor the device.
    """
    captions = images.new_full((len(images), max_tokens), tokenizer.end)
    rows = torch.arange(len(images), device=images.device)
    tokens = torch.full_like(rows, tokenizer.start)
    state = model.start(select(encoded, images))
    for position in range(max_tokens):
        logits, state = model.step(state, tokens)
        logits = forbid(logits, tokenizer, captions[rows, :position], no_repeat_ngram)
        if temperature:  # Gumbel-max: torch.multinomial would raise on NaN, before the epoch's check could explain it
            logits = logits - temperature * _exponential_noise(logits, rows, generators).log()
        captions[rows, position] = tokens = logits.argmax(dim=1)
        running = (tokens != tokenizer.end).nonzero()[:, 0]
        if not len(running):
            break
        if len(running) < len(rows):  # a finished caption leaves the batch
            rows, tokens, state = rows[running], tokens[running], select(state, running)
    return captions


def _exponential_noise(logits: Tensor, rows: Tensor, generators: Sequence[torch.Generator] | None) -> Tensor:
    if generators is None:
        return torch.empty_like(logits).exponential_()
    values = [torch.empty(logits.shape[1]).exponential_(generator=generators[row]) for row in rows.tolist()]
    return torch.stack(values).to(logits.device)


@torch.no_grad()
def beam(
    model: Model,
    encoded: State,
    images: Tensor,
    tokenizer: Tokenizer,
    max_tokens: int,
    width: int,
    length_penalty: float = 0.0,
    no_repeat_ngram: int = 0,
) -> tuple[Tensor, Tensor]:
    """Each image's captions, [I, W, L], and their scores, [I, W], best first.

    A finished caption stays in the beam while it is among the likeliest, and the model no longer steps it. A score is
    the log-probability divided by `steps ** length_penalty`, or minus infinity if fewer than W captions are possible.
    """
    firsts, end = torch.arange(len(images), device=images.device) * width, tokenizer.end
    captions = images.new_full((len(images) * width, max_tokens), end)
    scores = torch.full((len(captions),), -torch.inf, device=images.device).index_fill_(0, firsts, 0)
    live, tokens, state = firsts, torch.full_like(firsts, tokenizer.start), model.start(select(encoded, images))
    for position in range(max_tokens):
        logits, state = model.step(state, tokens)
        log_p = forbid(logits.float().log_softmax(dim=1), tokenizer, captions[live, :position], no_repeat_ngram)
        # At most W children of a beam survive. A finished beam has one child: itself.
        best, best_tokens = log_p.topk(children := min(width, log_p.shape[1]))
        gains = scores.new_full((len(scores), children), -torch.inf)
        gains[:, 0], gains[live] = 0, best
        candidates = torch.full_like(gains, end, dtype=torch.int64).index_copy_(0, live, best_tokens)
        kept, chosen = (scores[:, None] + gains).view(len(images), -1).topk(width)
        scores, chosen = kept.flatten(), (firsts[:, None] * children + chosen).flatten()
        parents, tokens = chosen // children, candidates.flatten()[chosen].masked_fill_(scores.isneginf(), end)
        captions = captions[parents]
        captions[:, position] = tokens
        stepped, live = live, (tokens != end).nonzero()[:, 0]
        if not len(live):
            break
        tokens, state = tokens[live], select(state, torch.searchsorted(stepped, parents[live]))
    steps = ((captions != end).sum(dim=1) + 1).clamp(max=max_tokens)
    scores, order = (scores / steps**length_penalty).view(-1, width).sort(descending=True, stable=True)
    return captions[firsts[:, None] + order], scores


def forbid(scores: Tensor, tokenizer: Tokenizer, so_far: Tensor, no_repeat_ngram: int = 0) -> Tensor:
    """Mask, in place in `scores` [B, K], the banned tokens and each token that would repeat an n-gram of `so_far`."""
    scores[:, list(tokenizer.banned)] = -torch.inf
    if 0 < no_repeat_ngram <= so_far.shape[1]:
        ngrams = so_far.unfold(1, no_repeat_ngram, 1)
        rows, repeats = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(dim=2).nonzero().unbind(dim=1)
        scores[rows, ngrams[rows, repeats, -1]] = -torch.inf
    return scores
