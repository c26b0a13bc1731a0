"""Transformer layers, and the visual encoder, de-noising module and plug-in of Zhao et al. that are built from them.

Each sublayer is followed by dropout, a residual sum and layer normalisation.
Shapes: I images, C cells, W retrieved tokens, G groups, Q queries and M keys in a group, N rows, D the model's width.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsic.models.base import Cells, ModelSizes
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


class _Layer(nn.Module):
    def __init__(self, sizes: ModelSizes, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(sizes, dropout)
        self.feed_forward = FeedForward(sizes, dropout)

    def forward(self, queries: Tensor, source: Tensor, is_real: Tensor) -> Tensor:
        """`source` provides the keys, the values and the residual."""
        return self.feed_forward(self.attention(queries, self.attention.keys_and_values(source), is_real, source))


class VisualEncoder(nn.Module):
    def __init__(self, sizes: ModelSizes, dropout: float) -> None:
        super().__init__()
        self.projection = Linear(sizes.features, sizes.hidden)
        self.layers = nn.ModuleList(_Layer(sizes, dropout) for _ in range(sizes.layers))

    def forward(self, cells: Cells) -> Tensor:
        """V, [I, C, D]."""
        visual = self.projection(cells.values)
        for layer in self.layers:
            visual = layer(visual, visual, cells.is_real)
        return visual


class Denoiser(nn.Module):
    def __init__(self, sizes: ModelSizes, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.hidden)
        self.first = _Layer(sizes, dropout)
        self.layers = nn.ModuleList(_Layer(sizes, dropout) for _ in range(sizes.layers - 1))

    def forward(self, visual: Tensor, cells: Cells) -> Tensor:
        """T, [I, C, D]: each cell's attention over the retrieved tokens."""
        if (tokens := cells.retrieved) is None or cells.retrieved_is_real is None:
            raise ValueError("the de-noising module needs retrieved captions")
        # A token at one position is projected once, however many retrieved captions repeat it.
        length = tokens.shape[2]
        codes = (tokens * length + torch.arange(length, device=tokens.device)).flatten()
        code_of = torch.arange(len(codes), device=tokens.device)
        if codes.is_cpu:  # on a GPU, `unique` would make the host wait
            codes, code_of = codes.unique(return_inverse=True)
        embedded = self.embedding(codes // length) + sinusoids(codes % length, visual.shape[2])
        memory = self.first.attention.keys_and_values(embedded).index_select(0, code_of)
        memory = memory.unflatten(0, (len(tokens), -1))  # [I, W, 2D]
        # The first layer has no residual: tokens and cells differ in number, and V must not enter T.
        text = self.first.feed_forward(self.first.attention(visual, memory, cells.retrieved_is_real.flatten(1), 0.0))
        for layer in self.layers:
            text = layer(visual, text, cells.is_real)
        return text


class PlugIn(nn.Module):
    """What a decoder reads for each cell: its raw features (`none`), V (`v`) or LayerNorm(V + T) (`vt`)."""

    def __init__(self, sizes: ModelSizes, plugin: str, dropout: float) -> None:
        super().__init__()
        self.size = sizes.features if plugin == "none" else sizes.hidden
        self.encoder = None if plugin == "none" else VisualEncoder(sizes, dropout)
        self.denoiser = Denoiser(sizes, dropout) if plugin == "vt" else None
        self.norm = nn.LayerNorm(sizes.hidden) if plugin == "vt" else nn.Identity()

    def forward(self, cells: Cells) -> Tensor:
        if self.encoder is None:
            return cells.values
        visual = self.encoder(cells)
        return visual if self.denoiser is None else self.norm(visual + self.denoiser(visual, cells))
