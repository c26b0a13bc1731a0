"""Additive attention over cells, and the attention maps of any decoder.

Shapes: I images, B captions, C cells, F values of a cell, H hidden values.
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
    """A list that gains weights, [I, C], at each step of one caption for each image; none if it does not attend."""
    seen: list[Tensor] = []

    def of_scores(_: nn.Module, _inputs: object, scores: Tensor) -> None:
        if scores.shape[1] > 1:  # the sentinel of `adaptive` is scored alone
            seen.append(scores.softmax(dim=1))

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, AdditiveAttention):
                hooks.enter_context(module.register_forward_hook(of_scores))
        if isinstance(model, Transformer):
            # The last layer's attention over V, as the mean of its heads.
            attention, keys, is_real = model.layers[-1].sources[0], list[Tensor](), list[Tensor]()

            def of_memory(_: nn.Module, _inputs: object, memory: Tensor) -> None:
                keys.append(memory.chunk(2, dim=2)[0].unflatten(2, (attention.heads, -1)))

            def of_query(_: nn.Module, _inputs: object, query: Tensor) -> None:
                scores = (keys[-1] * query.unflatten(1, (attention.heads, -1))[:, None]).sum(dim=3)
                scores = scores.masked_fill(~is_real[-1][:, :, None], -torch.inf)
                seen.append((scores / keys[-1].shape[3] ** 0.5).softmax(dim=1).mean(dim=2))

            hooks.enter_context(
                model.encoder.register_forward_pre_hook(lambda _, given: is_real.append(given[0].is_real))
            )
            hooks.enter_context(attention.keys_and_values.register_forward_hook(of_memory))
            hooks.enter_context(attention.query.register_forward_hook(of_query))
        yield seen
