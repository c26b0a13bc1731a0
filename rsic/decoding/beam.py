"""Beam search. Shapes: I images, W beams for each, L beams that are live, K words of the vocabulary."""

import torch
from torch import Tensor

from rsic.data.vocabulary import END, START
from rsic.decoding.rules import forbid
from rsic.models.base import Model, State, select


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
