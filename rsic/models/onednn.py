"""Matrix products through oneDNN on AMD processors with AVX-512. Elsewhere these are torch's own products.

Each function also takes G matrices that are stacked along a first dimension, and then computes a batched product.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rsic.device import cpu_name

# MKL, which torch uses by default, leaves AVX-512 unused on AMD processors.
MKL_IS_SLOW = "AMD" in cpu_name() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# oneDNN compiles a kernel for each new shape. A product with fewer multiplications than this does not repay that.
MIN_MULTIPLICATIONS = 2**24


def multiplier(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that computes `rows @ weight.T`, for many calls with few rows each."""
    if not _uses_onednn(weight):
        return lambda rows: _plain(rows.to(weight.dtype), weight.mT)
    if weight.ndim == 3:
        members = list(map(multiplier, weight))
        return lambda rows: torch.stack([multiply(own) for multiply, own in zip(members, rows, strict=True)])
    # Each product would reorder the weights into blocks, which for few rows costs as much as the arithmetic.
    blocked = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return lambda rows: _onednn_linear(rows, blocked)


def product(left: Tensor, right: Tensor) -> Tensor:
    if not _is_faster(left, right.shape[-1]):
        return _plain(left, right)
    return torch.stack(list(map(product, left, right))) if right.ndim == 3 else _onednn_linear(left, right.T)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_faster = not torch.is_autocast_enabled("cpu") and _is_faster(rows, weight.shape[-2])
    if weight.ndim == 2:
        return _Linear.apply(rows, weight, bias) if is_faster else F.linear(rows, weight, bias)
    if is_faster:
        return torch.stack(list(map(linear, rows, weight, [None] * len(weight) if bias is None else bias)))
    return torch.bmm(rows, weight.mT) if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def _plain(left: Tensor, right: Tensor) -> Tensor:
    """`@` would take more operations for a stack."""
    return torch.bmm(left, right) if right.ndim == 3 else left @ right


def _uses_onednn(tensor: Tensor) -> bool:
    return MKL_IS_SLOW and tensor.is_cpu and tensor.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def _is_faster(rows: Tensor, columns: int) -> bool:
    return rows.numel() * columns >= MIN_MULTIPLICATIONS and _uses_onednn(rows)


def _onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # For a matrix with gaps, such as one member of a stack, oneDNN has only a kernel that is 1,000 times slower.
    if not (weight.is_mkldnn or weight.T.is_contiguous()):
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _onednn_linear(rows, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (for_rows, _, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        d_output = d_output.reshape(-1, len(weight))
        d_rows = product(d_output, weight).view(rows.shape) if for_rows else None
        return d_rows, product(d_output.T, rows.reshape(len(d_output), -1)), d_output.sum(dim=0) if for_bias else None
