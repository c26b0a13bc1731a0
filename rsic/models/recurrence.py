"""An LSTM's recurrence over captions with no padding, with its backward pass written out.

Autograd would add up the recurrent weights' gradient step by step, and keep a tensor for every operation. Here the
gates lie in one buffer, which the backward pass overwrites with their gradients, and the weights' gradient is one
product. Shapes: B captions, N words in step order, D distinct words, H hidden values.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.utils.rnn import pad_sequence

# The share of a batch's words below which picking them out pays.
_WORTH_COPYING = 0.95

_sigmoid_gradient = torch.ops.aten.sigmoid_backward.grad_input
_tanh_gradient = torch.ops.aten.tanh_backward.grad_input


def lstm_recurrence(
    caption_gates: Tensor, word_gates: Tensor, word_of: Tensor, weight: Tensor, running: list[int]
) -> Tensor:
    """The hidden state after each word, [N, H], from a zero state.

    The gates of word `n` of caption `b` are `caption_gates[b] + word_gates[word_of[n]] + weight @ hidden`:
    [B, 4H], [D, 4H], [N] and [4H, H]. Under autocast only the products are narrow; state and sums keep `weight`'s type.
    """
    device = weight.device.type
    narrow = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _Recurrence.apply(
            caption_gates.to(weight.dtype), word_gates.to(weight.dtype), word_of, weight, running, narrow
        )


def _multiplier(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """`rows @ weight.T`, for many calls with few rows."""
    if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # A CPU product first copies its weights into blocks, which for few rows costs as much as the arithmetic.
        blocked = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, blocked, None, "none", [], "")
    return lambda rows: rows.to(weight.dtype) @ weight.T


def _without_idle_endings(d_hidden: Tensor, running: list[int]) -> tuple[Tensor, Tensor, list[int]] | None:
    """The batch with each caption cut after its last word that has a gradient: its words, captions and `running`.

    `tce` gives no gradient to a word that is already likely, and most captions end on such words.
    """
    has_gradient = pad_sequence(list(d_hidden.abs().sum(dim=1).bool().split(running)))  # [B, steps]
    lengths = (has_gradient * torch.arange(1, len(running) + 1)).amax(dim=1).clamp(min=1)
    if lengths.sum() > _WORTH_COPYING * len(d_hidden):
        return None
    lengths, captions = lengths.sort(descending=True, stable=True)
    is_kept = torch.arange(int(lengths[0]))[:, None] < lengths  # [steps, B]
    first_of_step = torch.tensor([0, *running]).cumsum(0)[: len(is_kept), None]
    return (first_of_step + captions)[is_kept], captions, is_kept.sum(dim=1).tolist()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        caption_gates: Tensor,
        word_gates: Tensor,
        word_of: Tensor,
        weight: Tensor,
        running: list[int],
        narrow: torch.dtype,
    ) -> Tensor:
        size = weight.shape[1]
        gates, words = word_gates.new_empty(len(word_of), 4 * size), word_of.split(running)
        cell, squashed, hidden = (gates.new_empty(len(gates), size) for _ in range(3))
        weight = weight.to(narrow)
        multiply = _multiplier(weight)
        cells, hiddens = cell.split(running), hidden.split(running)
        for t, (step, step_squashed) in enumerate(zip(gates.split(running), squashed.split(running), strict=True)):
            rows = len(step)
            torch.index_select(word_gates, 0, words[t], out=step).add_(caption_gates[:rows])
            if t:
                step += multiply(hiddens[t - 1][:rows])
            admit, keep, show, candidate = step.chunk(4, dim=1)
            step[:, : 3 * size].sigmoid_()
            candidate.tanh_()
            torch.mul(admit, candidate, out=cells[t])
            if t:
                cells[t].addcmul_(keep, cells[t - 1][:rows])
            torch.mul(show, torch.tanh(cells[t], out=step_squashed), out=hiddens[t])
        ctx.save_for_backward(gates, cell, squashed, hidden, word_of, weight)
        ctx.running, ctx.distinct_words = running, len(word_gates)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        gates, cell, squashed, hidden, word_of, weight = ctx.saved_tensors
        running, captions = ctx.running, torch.arange(ctx.running[0], device=gates.device)
        if d_output.is_cpu and (fewer := _without_idle_endings(d_output, running)):  # a GPU would wait to find them
            words, captions, running = fewer
            gates, cell, squashed, hidden, word_of, d_output = (
                part.index_select(0, words) for part in (gates, cell, squashed, hidden, word_of, d_output)
            )
        steps, cells, squasheds = gates.split(running), cell.split(running), squashed.split(running)
        d_hiddens = d_output.clone().split(running)
        d_cells = torch.zeros_like(cells[0])
        d_caption_gates = torch.zeros_like(steps[0])
        for t in reversed(range(len(running))):
            rows = running[t]
            admit, keep, show, candidate = steps[t].chunk(4, dim=1)
            d_hidden, d_cell = d_hiddens[t], d_cells[:rows]
            through = d_hidden * show
            d_cell += _tanh_gradient(through, squasheds[t], grad_input=through)
            _sigmoid_gradient(d_hidden.mul_(squasheds[t]), show, grad_input=show)
            d_admit, d_candidate = torch.mul(d_cell, candidate, out=through), torch.mul(d_cell, admit, out=d_hidden)
            _sigmoid_gradient(d_admit, admit, grad_input=admit)
            _tanh_gradient(d_candidate, candidate, grad_input=candidate)
            if t:
                d_keep = torch.mul(d_cell, cells[t - 1][:rows], out=through)
                d_cell *= keep
                _sigmoid_gradient(d_keep, keep, grad_input=keep)
                d_hiddens[t - 1][:rows] += steps[t].to(weight.dtype) @ weight
            else:
                keep.zero_()
            d_caption_gates[:rows] += steps[t]

        before = torch.cat([step[:rows] for step, rows in zip(hidden.split(running), [*running[1:], 0], strict=True)])
        d_weight = gates[running[0] :].to(weight.dtype).T @ before.to(weight.dtype)
        d_word_gates = gates.new_zeros(ctx.distinct_words, gates.shape[1]).index_add_(0, word_of, gates)
        d_caption_gates = d_caption_gates.index_select(0, captions.argsort())
        return d_caption_gates, d_word_gates, None, d_weight.to(gates.dtype), None, None
