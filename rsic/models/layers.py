"""The transformer's sublayers. Each is followed by dropout, a residual connection and layer normalisation.

Shapes: G groups, Q queries and M keys in a group, N rows with no padding, D the model's width.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsic.models.base import ModelSizes
from rsic.models.onednn import Linear


@dataclass(frozen=True)
class Groups:
    """Which rows attend together. Rows are padded only for attention, so no linear layer sees padding."""

    places: Tensor
    """[N], among G * Q."""
    groups: int
    longest: int
    shared: tuple[Tensor, Tensor] | None = None
    """If a row belongs to several groups: the row at each of `places`, and one place of each row."""

    @classmethod
    def of(cls, group_of: Tensor, groups: int, longest: int | None = None) -> "Groups":
        """Rows keep their order within a group. Without `longest`, the host waits for the GPU."""
        ordered, order = group_of.sort(stable=True)
        ranks = order.argsort() - torch.searchsorted(ordered, group_of)
        longest = longest or int(ranks.max()) + 1
        return cls(group_of * longest + ranks, groups, longest)

    def pad(self, rows: Tensor) -> Tensor:
        rows = rows if self.shared is None else rows.index_select(0, self.shared[0])
        padded = rows.new_zeros(self.groups * self.longest, rows.shape[1]).index_copy_(0, self.places, rows)
        return padded.view(self.groups, self.longest, -1)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places if self.shared is None else self.places[self.shared[1]])


class Attention(nn.Module):
    def __init__(self, sizes: ModelSizes, dropout: float) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.query = Linear(sizes.hidden, sizes.hidden)
        self.keys_and_values = Linear(sizes.hidden, 2 * sizes.hidden)
        self.output = Linear(sizes.hidden, sizes.hidden)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(sizes.hidden)

    def forward(self, queries: Tensor, memory: Tensor, is_real: Tensor, residual: Tensor | float) -> Tensor:
        """`queries` is [G, Q, D], `memory` comes from `keys_and_values`, [G, M, 2D], and `is_real` is [G, M]."""
        return self._add_and_norm(self._attend(self.query(queries), memory, is_real), residual)

    def of_rows(
        self, rows: Tensor, groups: Groups, memory: Tensor, is_real: Tensor | None = None, is_causal: bool = False
    ) -> Tensor:
        """Attention for unpadded `rows`, [N, D], which are both the queries and the residual."""
        attended = self._attend(groups.pad(self.query(rows)), memory, is_real, is_causal)
        return self._add_and_norm(groups.unpad(attended), rows)

    def _attend(self, queries: Tensor, memory: Tensor, is_real: Tensor | None, is_causal: bool = False) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (queries, *memory.chunk(2, 2))
        )
        mask = None if is_real is None else is_real[:, None, None]
        return F.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal).transpose(1, 2).flatten(2)

    def _add_and_norm(self, attended: Tensor, residual: Tensor | float) -> Tensor:
        return self.norm(residual + self.dropout(self.output(attended)))


class FeedForward(nn.Module):
    def __init__(self, sizes: ModelSizes, dropout: float) -> None:
        super().__init__()
        self.widen = Linear(sizes.hidden, sizes.feed_forward)
        self.narrow = Linear(sizes.feed_forward, sizes.hidden)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(sizes.hidden)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(rows + self.dropout(self.narrow(self.widen(rows).relu())))


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[N] to [N, D]: sines in the even columns, and cosines in the odd ones."""
    columns = torch.arange(width, device=positions.device)
    angles = positions[:, None] / 10_000 ** (2 * (columns // 2) / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())
