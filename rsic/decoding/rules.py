"""The words that no decoder may write. Shapes: B captions, K words of the vocabulary."""

import torch
from torch import Tensor

from rsic.data.vocabulary import START, UNKNOWN


def forbid(scores: Tensor, so_far: Tensor, no_repeat_ngram: int = 0) -> Tensor:
    """Rule out, in place in `scores` [B, K], the marks and each word that would repeat an n-gram of `so_far`."""
    scores[:, [START, UNKNOWN]] = -torch.inf
    if 0 < no_repeat_ngram <= so_far.shape[1]:
        grams = so_far.unfold(1, no_repeat_ngram, 1)
        repeats = (grams[:, :, :-1] == grams[:, -1:, 1:]).all(dim=2)
        scores.scatter_(1, grams[:, :, -1].where(repeats, START), -torch.inf)
    return scores
