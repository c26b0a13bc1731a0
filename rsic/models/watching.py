"""Where a decoder looks. Hooks read it, so that training keeps its fused attention. Shapes: I images, C cells."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from rsic.models.cell_attention import AdditiveAttention
from rsic.models.transformer import Transformer


@contextmanager
def watching(model: nn.Module) -> Iterator[list[Tensor]]:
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
