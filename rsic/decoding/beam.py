"""Beam search. Shapes: I images, W beams for each, K words of the vocabulary."""

import torch
from torch import Tensor

from rsic.data.vocabulary import END, START, UNKNOWN
from rsic.models.base import Model, select


@torch.no_grad()
def beam(model: Model, features: Tensor, max_words: int, width: int, length_penalty: float = 0.0) -> Tensor:
    """Word numbers, [I, max_words], filled with END after each caption.

    A caption that has ended keeps its place while it is among the likeliest. Of the last W, the one with the highest
    log-probability over `steps ** length_penalty` wins.
    """
    images = torch.arange(len(features), device=features.device)
    state = select(model.start(model.encode(features)), images.repeat_interleave(width))
    words = images.new_full((len(images) * width,), START)
    captions = images.new_full((len(words), max_words), END)
    scores = torch.full((len(images), width), -torch.inf, device=features.device)
    scores[:, 0] = 0  # the beams start alike, so only one may grow
    for position in range(max_words):
        logits, state = model.step(state, words)
        log_p = logits.float().log_softmax(dim=1)
        log_p[:, [START, UNKNOWN]] = -torch.inf
        has_ended = words == END
        log_p.masked_fill_(has_ended[:, None], -torch.inf)
        log_p[:, END].masked_fill_(has_ended, 0)
        scores, chosen = (scores.view(-1, 1) + log_p).view(len(images), -1).topk(width)  # of [I, W * K]
        parents = (images[:, None] * width + chosen // log_p.shape[1]).flatten()
        words, state, captions = chosen.flatten() % log_p.shape[1], select(state, parents), captions[parents]
        captions[:, position] = words
        if (words == END).all():
            break
    steps = ((captions != END).sum(dim=1) + 1).clamp(max=max_words).view_as(scores)
    return captions[images * width + (scores / steps**length_penalty).argmax(dim=1)]
