"""Several backbones as one, whose pooled features stand side by side."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Reading = tuple[int, list[float], list[float]]
"""The side in pixels, and each band's mean and deviation, that a network expects."""


class Joined(nn.Module):
    def __init__(
        self, parts: Sequence[nn.Module], readings: Sequence[Reading], pool: Callable[[nn.Module, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.parts, self._readings, self._pool = nn.ModuleList(parts), readings, pool
        side = max(side for side, _, _ in readings)
        self.pretrained_cfg = {"input_size": (3, side, side), "mean": (0.0,) * 3, "std": (1.0,) * 3}

    def forward(self, images: Tensor) -> Tensor:
        """[B, 3, S, S], from 0 to 1, to [B, F]."""
        pooled = []
        for part, (side, mean, std) in zip(self.parts, self._readings, strict=True):
            sized = images if side == images.shape[3] else F.interpolate(images, side, mode="bilinear", antialias=True)
            shift, scale = (images.new_tensor(values)[:, None, None] for values in (mean, std))
            pooled.append(self._pool(part, (sized - shift) / scale))
        return torch.cat(pooled, dim=1)
