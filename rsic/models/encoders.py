"""The visual encoder and the de-noising module of Zhao et al., and the plug-in that puts them before another decoder.

Shapes: I images, C cells, W retrieved tokens, D the model's width.
"""

import torch
from torch import Tensor, nn

from rsic.models.base import Cells, ModelSizes
from rsic.models.layers import Attention, FeedForward, sinusoids
from rsic.models.onednn import Linear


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
