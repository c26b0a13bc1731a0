"""The CNN + LSTM of Li et al.: one layer, whose input at each step is the image's features and the previous token.

The input weights are kept as two matrices, so the image's part is computed once for each image, and the token's part
once for each distinct token. Gates are in the order input (i), forget (f), output (o), candidate (g).

The recurrence has a hand-written backward pass, because autograd would keep a tensor for every operation. The gates
are in one buffer, which the backward pass overwrites with their gradients, and the weights' gradient is one product.
Shapes: I images, B captions, P prefixes in step order, D distinct tokens, H hidden size, G models.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rsic.models.base import Batch, Model, ModelSizes, Output, Prefixes, State
from rsic.models.onednn import Linear, linear, multiplier, product

# The backward pass copies out the prefixes that need a gradient only if they are at most this share of the batch.
# A stack's rows do not fit in the cache, so copying them costs more.
_WORTH_COPYING, _WORTH_COPYING_A_STACK = 0.95, 0.75

_sigmoid_gradient = torch.ops.aten.sigmoid_backward.grad_input
_tanh_gradient = torch.ops.aten.tanh_backward.grad_input


class Lstm(Model[Tensor]):
    def __init__(self, sizes: ModelSizes) -> None:
        super().__init__()
        gates, bound = 4 * sizes.hidden, sizes.hidden**-0.5

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.image_weight = parameter(gates, sizes.features)
        self.word_weight = parameter(gates, sizes.embedding)
        self.hidden_weight = parameter(gates, sizes.hidden)
        # Two biases, as in torch.nn.LSTM: Adam moves their sum twice as fast as it would move one.
        self.input_bias = parameter(gates)
        self.hidden_bias = parameter(gates)
        self.output = Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Tensor) -> State:
        return (linear(features, self.image_weight, self.input_bias + self.hidden_bias),)

    def start(self, encoded: State) -> State:
        (image_gates,) = encoded  # [B, 4H]
        zeros = image_gates.new_zeros(len(image_gates), self.output.in_features)
        return image_gates, zeros, zeros

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        image_gates, hidden, cell = state
        distinct, token_of = tokens.unique(return_inverse=True)
        gates = image_gates + self._token_gates(distinct)[token_of] + linear(hidden, self.hidden_weight)
        hidden, cell = lstm_step(gates, cell)
        return self.output(hidden), (image_gates, hidden, cell)

    def forward(self, batch: Batch) -> Output:
        (image_gates,), prefixes = self.encode(batch.features), batch.prefixes
        hidden = lstm_recurrence(image_gates, self._token_gates(prefixes.words), self.hidden_weight, prefixes)
        return Output(self.output(hidden).index_select(0, prefixes.of_word))

    def _token_gates(self, tokens: Tensor) -> Tensor:
        return linear(self.embedding(tokens), self.word_weight)


def lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and cell, [..., H], from the gates before their activations, [..., 4H]."""
    input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=-1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def lstm_recurrence(image_gates: Tensor, token_gates: Tensor, weight: Tensor, prefixes: Prefixes) -> Tensor:
    """The hidden state after each prefix, [P, H], from a zero state.

    A prefix's gates are the sum of its image's, its last token's, and `weight @ hidden` of its parent:
    [I, 4H], [D, 4H] and [4H, H]. For a stack of models, these are [I, G, 4H], [D, G, 4H] and [G, 4H, H], and the result
    is [P, G, H]. In mixed precision, only the matrix products use the smaller type.
    """
    device, dtype = weight.device.type, weight.dtype
    product_dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else dtype
    with torch.autocast(device, enabled=False):
        return _Recurrence.apply(image_gates.to(dtype), token_gates.to(dtype), weight, prefixes, product_dtype)


def _swap(values: Tensor) -> Tensor:
    """Between [P, G, ...], in which a step is contiguous, and the [G, P, ...] of a batched product."""
    return values.transpose(0, 1) if values.ndim == 3 else values


def _with_a_gradient(d_hidden: Tensor, parents: Tensor, counts: list[int]) -> tuple[Tensor, Tensor, list[int]] | None:
    """The prefixes that have a gradient or lead to one, with their own `parents` and `counts`.

    `tce` gives no gradient to a token that is already likely, and most captions end with such tokens.
    """
    is_needed, ends = d_hidden.abs().flatten(1).sum(dim=1).bool().numpy(), np.cumsum(counts)
    is_needed[: counts[0]] = True
    for first, end in zip(ends[-2::-1], ends[:0:-1], strict=True):
        is_needed[parents.numpy()[first:end][is_needed[first:end]]] = True
    if is_needed.mean() > (_WORTH_COPYING_A_STACK if d_hidden.ndim == 3 else _WORTH_COPYING):
        return None
    kept, so_far = torch.from_numpy(is_needed.nonzero()[0]), is_needed.cumsum()
    fewer = np.diff(so_far[ends - 1], prepend=0)
    return kept, torch.from_numpy(so_far - 1)[parents[kept]], fewer[fewer > 0].tolist()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, image_gates: Tensor, token_gates: Tensor, weight: Tensor, prefixes: Prefixes, dtype: torch.dtype
    ) -> Tensor:
        size, rows = weight.shape[-1], (len(prefixes.parents), *weight.shape[:-2])
        gates = token_gates.new_empty(*rows, 4 * size)
        cell, tanh_cell, hidden, old_cell, old_hidden = (gates.new_empty(*rows, size) for _ in range(5))
        multiply = multiplier(weight := weight.to(dtype))
        columns = prefixes.image_of, prefixes.word_of, prefixes.parents, gates, cell, tanh_cell, hidden
        steps = zip(*(column.split(prefixes.counts) for column in (*columns, old_cell, old_hidden)), strict=True)
        for t, (images, tokens, parents, step, c, tanh_c, h, old_c, old_h) in enumerate(steps):
            torch.index_select(token_gates, 0, tokens, out=step).add_(image_gates.index_select(0, images))
            if t:
                step += _swap(multiply(_swap(torch.index_select(hidden, 0, parents, out=old_h))))
            i, f, o, g = step.chunk(4, dim=-1)
            step[..., : 3 * size].sigmoid_()
            torch.mul(i, g.tanh_(), out=c)
            if t:
                c.addcmul_(f, torch.index_select(cell, 0, parents, out=old_c))
            torch.mul(o, torch.tanh(c, out=tanh_c), out=h)
        ctx.save_for_backward(weight, gates, tanh_cell, old_cell, old_hidden)
        ctx.prefixes, ctx.images = prefixes, len(image_gates)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        (weight, *saved), prefixes = ctx.saved_tensors, ctx.prefixes
        columns = [*saved, d_output.clone(), prefixes.image_of, prefixes.word_of]
        parent_of, counts = prefixes.parents, prefixes.counts
        if d_output.is_cpu and (fewer := _with_a_gradient(d_output, parent_of, counts)):  # a GPU would synchronise
            kept, parent_of, counts = fewer
            columns = [column.index_select(0, kept) for column in columns]
        gates, tanh_cell, old_cell, old_hidden, d_hidden, image_of, token_of = columns
        d_cell = torch.zeros_like(d_hidden)
        parts = (column.split(counts) for column in (parent_of, gates, tanh_cell, old_cell, d_hidden, d_cell))
        for t, (parents, step, tanh_c, old_c, d_h, d_c) in reversed(list(enumerate(zip(*parts, strict=True)))):
            i, f, o, g = step.chunk(4, dim=-1)
            scratch = d_h * o
            d_c += _tanh_gradient(scratch, tanh_c, grad_input=scratch)
            _sigmoid_gradient(d_h.mul_(tanh_c), o, grad_input=o)
            d_i, d_g = torch.mul(d_c, g, out=scratch), torch.mul(d_c, i, out=d_h)
            _sigmoid_gradient(d_i, i, grad_input=i)
            _tanh_gradient(d_g, g, grad_input=g)
            if t:
                d_cell.index_add_(0, parents, d_c * f)
                _sigmoid_gradient(torch.mul(d_c, old_c, out=scratch), f, grad_input=f)
                d_hidden.index_add_(0, parents, _swap(product(_swap(step).to(weight.dtype), weight)).to(step.dtype))
            else:
                f.zero_()

        d_gates, before = (_swap(each[counts[0] :]).to(weight.dtype) for each in (gates, old_hidden))
        d_weight = product(d_gates.mT, before)
        d_image_gates = gates.new_zeros(ctx.images, *gates.shape[1:]).index_add_(0, image_of, gates)
        d_token_gates = gates.new_zeros(len(prefixes.words), *gates.shape[1:]).index_add_(0, token_of, gates)
        return d_image_gates, d_token_gates, d_weight.to(gates.dtype), None, None
