"""The likeliest word at each step."""

import torch
from torch import Tensor

from rsic.data.vocabulary import END, START, UNKNOWN
from rsic.models.base import Model, select


@torch.no_grad()
def greedy(model: Model, features: Tensor, max_words: int) -> Tensor:
    """Word numbers, [images, max_words], filled with END after each caption. A caption that has ended costs nothing."""
    captions = torch.full((len(features), max_words), END, device=features.device)
    rows = torch.arange(len(features), device=features.device)
    words = torch.full_like(rows, START)
    state = model.start(model.encode(features))
    for position in range(max_words):
        logits, state = model.step(state, words)
        logits[:, [START, UNKNOWN]] = -torch.inf
        words = logits.argmax(dim=1)
        captions[rows, position] = words
        running = (words != END).nonzero()[:, 0]
        if not len(running):
            break
        if len(running) < len(rows):
            rows, words, state = rows[running], words[running], select(state, running)
    return captions
