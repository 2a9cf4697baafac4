"""Products with a frozen weight that MKL has laid out beforehand.

An ordinary product does that anew in each call, which is a fifth of its time where the weight is large and the rows are
few. These are the operators of torch's compiler; in a release that lacks them, the products stay ordinary.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from halrp.kernels.processor import cpu_info
from halrp.kernels.products import is_eager_float32

_LEAST_WEIGHTS = 1 << 20
_MOST_ROWS = 128


def _packed(weight: Tensor, rows: int) -> Tensor:
    return torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), rows)


def _linear(x: Tensor, packed: Tensor, weight: Tensor, rows: int) -> Tensor:
    """With another number of rows than it was packed for, the operator uses `weight`."""
    return torch.ops.mkl._mkl_linear(x, packed, weight, None, rows)


@cache
def _prefers_packing() -> bool:
    """The gain is measured on Intel's processors only."""
    if cpu_info().get("vendor_id") != "GenuineIntel":
        return False
    x = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    try:
        return _linear(x, _packed(x, 2), x, 2).tolist() == [[5, 14], [14, 50]]
    except (AttributeError, RuntimeError, TypeError):
        return False


def gains_from_packing(x: Tensor, weight: Tensor) -> bool:
    return (
        x.is_cpu
        and is_eager_float32(x, weight)
        and not weight.requires_grad
        and weight.numel() >= _LEAST_WEIGHTS
        and x.shape[1:] == weight.shape[1:]
        and 0 < len(x) <= _MOST_ROWS
        and _prefers_packing()
    )


class Packed:
    """A weight that must not change any more. It takes twice its memory again, and is fastest for `rows` rows."""

    def __init__(self, weight: Tensor, rows: int) -> None:
        self.weight = weight
        self.rows = rows
        self.forth = _packed(weight, rows)
        self.back = _packed(weight.T, rows)

    def linear(self, x: Tensor) -> Tensor:
        return _PackedLinear.apply(x, self)


class _PackedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, packed: Packed) -> Tensor:
        ctx.packed = packed
        return _linear(x, packed.forth, packed.weight, packed.rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        packed = ctx.packed
        return _linear(grad, packed.back, packed.weight.T, packed.rows), None
