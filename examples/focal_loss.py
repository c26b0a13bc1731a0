"""A loss of your own: `loss: examples/focal_loss.py:focal`. jobs/ucm-own-loss.yaml sweeps it beside `tce`."""

import torch.nn.functional as F
from torch import Tensor


def focal(logits: Tensor, targets: Tensor, focus: float = 2.0) -> Tensor:
    """Focal loss (Lin et al., 2017): where `tce` cuts a likely word's gradient off, this fades it out.

    `logits` is [words, vocabulary] and `targets` is [words]. The result has one value for each word.
    """
    surprise = F.cross_entropy(logits, targets, reduction="none")
    doubt = (1 - (-surprise).exp()).clamp(min=1e-6)  # at 0, a focus below 1 has no gradient
    return doubt**focus * surprise
