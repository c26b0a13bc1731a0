"""Greedy search, sampling and beam search, over a model's `step`.

Shapes: I images, B captions, W beams for each image, K tokens of the vocabulary.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rsic.data.tokenizer import END, START, UNKNOWN
from rsic.models.base import Model, State, select


@torch.no_grad()
def greedy(model: Model, encoded: State, images: Tensor, max_words: int, no_repeat_ngram: int = 0) -> Tensor:
    """A caption for each of `images`, which are rows of `encoded`: [I, max_words], filled with END."""
    return _word_by_word(model, encoded, images, max_words, no_repeat_ngram, lambda logits, _: logits.argmax(dim=1))


@torch.no_grad()
def sample(
    model: Model,
    encoded: State,
    images: Tensor,
    max_words: int,
    temperature: float = 1.0,
    no_repeat_ngram: int = 0,
    generators: Sequence[torch.Generator] | None = None,
) -> Tensor:
    """As `greedy`, with each word drawn from the softmax of the allowed logits over `temperature`.

    With a CPU generator for each of `images`, a caption depends on neither the other images nor the device.
    """

    def noise(logits: Tensor, rows: Tensor) -> Tensor:
        if generators is None:
            return torch.empty_like(logits).exponential_()
        drawn = [torch.empty(logits.shape[1]).exponential_(generator=generators[row]) for row in rows.tolist()]
        return torch.stack(drawn).to(logits.device)

    def draw(logits: Tensor, rows: Tensor) -> Tensor:
        # Gumbel noise. Unlike torch.multinomial it passes NaN on, for the epoch's check to name.
        return (logits - temperature * noise(logits, rows).log()).argmax(dim=1)

    return _word_by_word(model, encoded, images, max_words, no_repeat_ngram, draw)


def _word_by_word(
    model: Model,
    encoded: State,
    images: Tensor,
    max_words: int,
    no_repeat_ngram: int,
    choose: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """A caption that has ended costs nothing."""
    captions = images.new_full((len(images), max_words), END)
    rows = torch.arange(len(images), device=images.device)
    words = torch.full_like(rows, START)
    state = model.start(select(encoded, images))
    for position in range(max_words):
        logits, state = model.step(state, words)
        words = choose(forbid(logits, captions[rows, :position], no_repeat_ngram), rows)
        captions[rows, position] = words
        running = (words != END).nonzero()[:, 0]
        if not len(running):
            break
        if len(running) < len(rows):
            rows, words, state = rows[running], words[running], select(state, running)
    return captions


@torch.no_grad()
def beam(
    model: Model,
    encoded: State,
    images: Tensor,
    max_words: int,
    width: int,
    length_penalty: float = 0.0,
    no_repeat_ngram: int = 0,
) -> tuple[Tensor, Tensor]:
    """For each of `images`, which are rows of `encoded`: its captions, [I, W, max_words], and their scores, best first.

    A caption that has ended keeps its place while it is among the likeliest, and is stepped no more. A score is the
    log-probability over `steps ** length_penalty`, or minus infinity where fewer than W captions are possible.
    """
    firsts = torch.arange(len(images), device=images.device) * width
    captions = images.new_full((len(images) * width, max_words), END)
    scores = torch.full((len(captions),), -torch.inf, device=images.device).index_fill_(0, firsts, 0)
    live, words, state = firsts, torch.full_like(firsts, START), model.start(select(encoded, images))
    for position in range(max_words):
        logits, state = model.step(state, words)
        log_p = forbid(logits.float().log_softmax(dim=1), captions[live, :position], no_repeat_ngram)
        # No beam has more than W children that survive. One that has ended has one child: itself.
        best, best_words = log_p.topk(children := min(width, log_p.shape[1]))
        gains = scores.new_full((len(scores), children), -torch.inf)
        gains[:, 0], gains[live] = 0, best
        offered = torch.full_like(gains, END, dtype=torch.int64).index_copy_(0, live, best_words)
        kept, chosen = (scores[:, None] + gains).view(len(images), -1).topk(width)
        scores, chosen = kept.flatten(), (firsts[:, None] * children + chosen).flatten()
        parents, words = chosen // children, offered.flatten()[chosen].masked_fill_(scores.isneginf(), END)
        captions = captions[parents]
        captions[:, position] = words
        stepped, live = live, (words != END).nonzero()[:, 0]
        if not len(live):
            break
        words, state = words[live], select(state, torch.searchsorted(stepped, parents[live]))
    steps = ((captions != END).sum(dim=1) + 1).clamp(max=max_words)
    scores, order = (scores / steps**length_penalty).view(-1, width).sort(descending=True, stable=True)
    return captions[firsts[:, None] + order], scores


def forbid(scores: Tensor, so_far: Tensor, no_repeat_ngram: int = 0) -> Tensor:
    """Rule out, in place in `scores` [B, K], the marks and each word that would repeat an n-gram of `so_far`."""
    scores[:, [START, UNKNOWN]] = -torch.inf
    if 0 < no_repeat_ngram <= so_far.shape[1]:
        grams = so_far.unfold(1, no_repeat_ngram, 1)
        repeats = (grams[:, :, :-1] == grams[:, -1:, 1:]).all(dim=2)
        scores.scatter_(1, grams[:, :, -1].where(repeats, START), -torch.inf)
    return scores
