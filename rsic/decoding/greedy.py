"""One word at a time, with no way back: the likeliest word, or one drawn at random. Shapes: I images."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rsic.data.vocabulary import END, START
from rsic.decoding.rules import forbid
from rsic.models.base import Model, State, select


@torch.no_grad()
def greedy(model: Model, encoded: State, images: Tensor, max_words: int, no_repeat_ngram: int = 0) -> Tensor:
    """A caption for each of `images`, which are rows of `encoded`: [I, max_words], filled with END."""
    return _walk(model, encoded, images, max_words, no_repeat_ngram, lambda logits, _: logits.argmax(dim=1))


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

    return _walk(model, encoded, images, max_words, no_repeat_ngram, draw)


def _walk(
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
