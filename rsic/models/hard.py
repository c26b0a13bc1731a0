"""Show, Attend and Tell with hard attention (Xu et al., 2015): the context is one cell, and REINFORCE learns which."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rsic.models.base import Batch, Cells, ModelSizes
from rsic.models.soft import AttendAndTell

BASELINE_MOMENTUM = 0.1


class Hard(AttendAndTell):
    baseline: Tensor
    """A moving average of a caption's log-likelihood; 0 before the first batch."""

    def __init__(self, sizes: ModelSizes, entropy_weight: float) -> None:
        super().__init__(sizes)
        self.entropy_weight = entropy_weight
        self.register_buffer("baseline", torch.zeros(()))

    def _samples(self, features: Cells) -> Tensor:
        return torch.rand(len(features), device=features.device) < 0.5 if self.training else super()._samples(features)

    def _weights(self, scores: Tensor, samples: Tensor) -> Tensor:
        if not self.training:
            return F.one_hot(scores.argmax(dim=1), scores.shape[1]).float()
        # The highest score under Gumbel noise is a sample from the softmax.
        sampled = (scores.detach() - torch.empty_like(scores).exponential_().log()).argmax(dim=1)
        return torch.where(samples[:, None], F.one_hot(sampled, scores.shape[1]), scores.softmax(dim=1))

    def _extra_loss(self, batch: Batch, logits: Tensor, samples: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
        if not self.training:
            return logits.new_zeros(())
        likelihood = -batch.sum_by_caption(F.cross_entropy(logits.detach().float(), batch.targets, reduction="none"))
        baseline = torch.where(self.baseline == 0, likelihood.mean(), self.baseline)
        self.baseline.copy_(baseline.lerp(likelihood.mean(), BASELINE_MOMENTUM))

        log_alpha = scores.log_softmax(dim=1).masked_fill(scores.isneginf(), 0)
        log_sampled = batch.sum_by_caption((weights.detach() * log_alpha).sum(dim=1) * samples)
        entropy = -((log_alpha.exp() * log_alpha).sum(dim=1) * samples).sum()
        surrogate = -((likelihood - baseline) * log_sampled).sum() - self.entropy_weight * entropy
        return surrogate - surrogate.detach()  # only the gradient matters, so the reported loss omits the value
