"""An example of a custom loss: `loss: examples/focal_loss.py:focal`. jobs/ucm-own-loss.yaml compares it with `tce`."""

import torch.nn.functional as F
from torch import Tensor


def focal(logits: Tensor, targets: Tensor, focus: float = 2.0) -> Tensor:
    """Focal loss (Lin et al., 2017): it reduces the gradient of a likely word gradually, while `tce` sets it to 0.

    `logits` is [words, vocabulary] and `targets` is [words]. The result has one value for each word.
    """
    surprise = F.cross_entropy(logits, targets, reduction="none")
    doubt = (1 - (-surprise).exp()).clamp(min=1e-6)  # at 0, the gradient is undefined if focus is below 1
    return doubt**focus * surprise
