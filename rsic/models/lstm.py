"""The CNN + LSTM of Li et al.: one layer, whose input at each step is the image's features and the previous word.

The input weights are kept as two halves, so the image's half is applied once for each image and the word's half once
for each distinct word. Gates are in the order input, forget, output, candidate.

The recurrence has its backward pass written out. Autograd would keep a tensor for every operation. Here the gates lie
in one buffer, which the backward pass overwrites with their gradients, and the weights' gradient is one product.
Shapes: I images, B captions, P prefixes in step order, D distinct words, H hidden values.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rsic.models.base import Batch, Model, ModelSizes, Output, Prefixes, State
from rsic.models.onednn import Linear, linear, multiplier, product

# The share of a batch's prefixes below which picking them out pays.
_WORTH_COPYING = 0.95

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

    def step(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        image_gates, hidden, cell = state
        distinct, word_of = words.unique(return_inverse=True)
        gates = image_gates + self._word_gates(distinct)[word_of] + linear(hidden, self.hidden_weight)
        admit, keep, show, candidate = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return self.output(hidden), (image_gates, hidden, cell)

    def forward(self, batch: Batch) -> Output:
        (image_gates,), prefixes = self.encode(batch.features), batch.prefixes
        hidden = lstm_recurrence(image_gates, self._word_gates(prefixes.words), self.hidden_weight, prefixes)
        return Output(self.output(hidden).index_select(0, prefixes.of_word))

    def _word_gates(self, words: Tensor) -> Tensor:
        return linear(self.embedding(words), self.word_weight)


def lstm_recurrence(image_gates: Tensor, word_gates: Tensor, weight: Tensor, prefixes: Prefixes) -> Tensor:
    """The hidden state after each prefix, [P, H], from a zero state.

    A prefix's gates are the sum of its image's, its last word's, and `weight @ hidden` of its parent:
    [I, 4H], [D, 4H] and [4H, H]. Under autocast only the products are narrow; state and sums keep `weight`'s type.
    """
    device, wide = weight.device.type, weight.dtype
    narrow = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else wide
    with torch.autocast(device, enabled=False):
        return _Recurrence.apply(image_gates.to(wide), word_gates.to(wide), weight, prefixes, narrow)


def _with_a_gradient(d_hidden: Tensor, parents: Tensor, counts: list[int]) -> tuple[Tensor, Tensor, list[int]] | None:
    """The prefixes that have a gradient or lead to one, with their own `parents` and `counts`.

    `tce` gives no gradient to a word that is already likely, and most captions end on such words.
    """
    is_needed, ends = d_hidden.abs().sum(dim=1).bool().numpy(), np.cumsum(counts)
    is_needed[: counts[0]] = True
    for first, end in zip(ends[-2::-1], ends[:0:-1], strict=True):
        is_needed[parents.numpy()[first:end][is_needed[first:end]]] = True
    if is_needed.mean() > _WORTH_COPYING:
        return None
    kept, so_far = torch.from_numpy(is_needed.nonzero()[0]), is_needed.cumsum()
    fewer = np.diff(so_far[ends - 1], prepend=0)
    return kept, torch.from_numpy(so_far - 1)[parents[kept]], fewer[fewer > 0].tolist()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, image_gates: Tensor, word_gates: Tensor, weight: Tensor, prefixes: Prefixes, narrow: torch.dtype
    ) -> Tensor:
        size, rows = weight.shape[1], len(prefixes.parents)
        gates = word_gates.new_empty(rows, 4 * size)
        cell, squashed, hidden, old_cell, old_hidden = (gates.new_empty(rows, size) for _ in range(5))
        multiply = multiplier(weight := weight.to(narrow))
        columns = prefixes.image_of, prefixes.word_of, prefixes.parents, gates, cell, squashed, hidden
        steps = zip(*(column.split(prefixes.counts) for column in (*columns, old_cell, old_hidden)), strict=True)
        for t, (images, words, parents, step, c, tanh_c, h, old_c, old_h) in enumerate(steps):
            torch.index_select(word_gates, 0, words, out=step).add_(image_gates.index_select(0, images))
            if t:
                step += multiply(torch.index_select(hidden, 0, parents, out=old_h))
            admit, keep, show, candidate = step.chunk(4, dim=1)
            step[:, : 3 * size].sigmoid_()
            torch.mul(admit, candidate.tanh_(), out=c)
            if t:
                c.addcmul_(keep, torch.index_select(cell, 0, parents, out=old_c))
            torch.mul(show, torch.tanh(c, out=tanh_c), out=h)
        ctx.save_for_backward(weight, gates, squashed, old_cell, old_hidden)
        ctx.prefixes, ctx.images = prefixes, len(image_gates)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        (weight, *saved), prefixes = ctx.saved_tensors, ctx.prefixes
        columns = [*saved, d_output.clone(), prefixes.image_of, prefixes.word_of]
        parent_of, counts = prefixes.parents, prefixes.counts
        if d_output.is_cpu and (fewer := _with_a_gradient(d_output, parent_of, counts)):  # a GPU would wait to know
            kept, parent_of, counts = fewer
            columns = [column.index_select(0, kept) for column in columns]
        gates, squashed, old_cell, old_hidden, d_hidden, image_of, word_of = columns
        d_cell = torch.zeros_like(d_hidden)
        parts = (column.split(counts) for column in (parent_of, gates, squashed, old_cell, d_hidden, d_cell))
        for t, (parents, step, tanh_c, old_c, d_h, d_c) in reversed(list(enumerate(zip(*parts, strict=True)))):
            admit, keep, show, candidate = step.chunk(4, dim=1)
            spare = d_h * show
            d_c += _tanh_gradient(spare, tanh_c, grad_input=spare)
            _sigmoid_gradient(d_h.mul_(tanh_c), show, grad_input=show)
            d_admit, d_candidate = torch.mul(d_c, candidate, out=spare), torch.mul(d_c, admit, out=d_h)
            _sigmoid_gradient(d_admit, admit, grad_input=admit)
            _tanh_gradient(d_candidate, candidate, grad_input=candidate)
            if t:
                d_cell.index_add_(0, parents, d_c * keep)
                _sigmoid_gradient(torch.mul(d_c, old_c, out=spare), keep, grad_input=keep)
                d_hidden.index_add_(0, parents, product(step.to(weight.dtype), weight).to(step.dtype))
            else:
                keep.zero_()

        d_weight = product(gates[counts[0] :].to(weight.dtype).T, old_hidden[counts[0] :].to(weight.dtype))
        d_image_gates = gates.new_zeros(ctx.images, gates.shape[1]).index_add_(0, image_of, gates)
        d_word_gates = gates.new_zeros(len(prefixes.words), gates.shape[1]).index_add_(0, word_of, gates)
        return d_image_gates, d_word_gates, d_weight.to(gates.dtype), None, None
