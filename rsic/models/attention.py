"""Additive attention over cells, and the attention maps of any decoder.

Shapes: I images, B captions, C cells, F features of a cell, H hidden size.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from rsic.models.transformer import Transformer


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


@contextmanager
def attention_maps(model: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the weights, [I, C], of each step that decodes one caption for each image, if the model attends."""
    maps: list[Tensor] = []

    def on_scores(_: nn.Module, _inputs: object, scores: Tensor) -> None:
        if scores.shape[1] > 1:  # the sentinel of `adaptive` is scored alone
            maps.append(scores.softmax(dim=1))

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, AdditiveAttention):
                hooks.enter_context(module.register_forward_hook(on_scores))
        if isinstance(model, Transformer):
            # The last layer's cross-attention over V, averaged over its heads.
            attention, keys, is_real = model.layers[-1].sources[0], list[Tensor](), list[Tensor]()

            def on_memory(_: nn.Module, _inputs: object, memory: Tensor) -> None:
                keys.append(memory.chunk(2, dim=2)[0].unflatten(2, (attention.heads, -1)))

            def on_query(_: nn.Module, _inputs: object, query: Tensor) -> None:
                scores = (keys[-1] * query.unflatten(1, (attention.heads, -1))[:, None]).sum(dim=3)
                scores = scores.masked_fill(~is_real[-1][:, :, None], -torch.inf)
                maps.append((scores / keys[-1].shape[3] ** 0.5).softmax(dim=1).mean(dim=2))

            hooks.enter_context(
                model.encoder.register_forward_pre_hook(lambda _, args: is_real.append(args[0].is_real))
            )
            hooks.enter_context(attention.keys_and_values.register_forward_hook(on_memory))
            hooks.enter_context(attention.query.register_forward_hook(on_query))
        yield maps
