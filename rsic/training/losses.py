"""Losses. Each takes logits [N, K] and target tokens [N], and returns one value for each token, [N]."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def positive_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Ordinary cross-entropy, which raises the target's probability."""
    return F.cross_entropy(logits, targets, reduction="none")


def truncated_cross_entropy(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    """Cross-entropy with no gradient for a target whose probability is above 1 - gamma."""
    return positive_cross_entropy(logits, targets).clamp(min=-math.log1p(-gamma))


def negative_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Lower the other tokens' probabilities: the mean of -log(1 - p) over them."""
    log_p = logits.log_softmax(dim=1)
    # Only the likeliest token's p can round to 1. Its 1 - p is the sum of the rest, which is exact in log space.
    likeliest = log_p.argmax(dim=1, keepdim=True)
    rest = log_p.scatter(1, likeliest, -torch.inf)
    log_not_p = torch.log1p(-rest.exp()).scatter(1, likeliest, rest.logsumexp(dim=1, keepdim=True))
    return -log_not_p.scatter(1, targets[:, None], 0.0).sum(dim=1) / (logits.shape[1] - 1)


def positive_negative_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return positive_cross_entropy(logits, targets) + negative_cross_entropy(logits, targets)


def smoothed(logits: Tensor, targets: Tensor, loss: Loss, share: float) -> Tensor:
    """Label smoothing for any loss: mix it with the cross-entropy against the uniform distribution."""
    return (1 - share) * loss(logits, targets) - share * logits.log_softmax(dim=1).mean(dim=1)
