"""How the LSTM decoders look at cells. Shapes: B captions, C cells, F values of a cell, H hidden values."""

import torch
from torch import Tensor, nn


class AdditiveAttention(nn.Module):
    """Scores `w . tanh(A cell + B hidden)`. `key` applies A, once for each image."""

    def __init__(self, cell_size: int, hidden: int) -> None:
        super().__init__()
        self.key = nn.Linear(cell_size, hidden)
        self.query = nn.Linear(hidden, hidden, bias=False)
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, keys: Tensor, hidden: Tensor, is_real: Tensor) -> Tensor:
        """[B, C, H], [B, H] and [B, C] to scores before the softmax, [B, C]."""
        scores = self.score((keys + self.query(hidden)[:, None]).tanh_())[:, :, 0]
        return scores.float().masked_fill(~is_real, -torch.inf)


def weighted(weights: Tensor, cells: Tensor) -> Tensor:
    """[B, C] and [B, C, F] to [B, F]."""
    return weights[:, None].bmm(cells)[:, 0]


def mean_cell(cells: Tensor, is_real: Tensor) -> Tensor:
    return weighted(is_real / is_real.sum(dim=1, keepdim=True), cells)
