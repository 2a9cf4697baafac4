"""float32 matrix products through oneDNN, on the processors where torch's own, MKL's, are the slower ones.

On AMD's AVX-512 cores MKL has half of oneDNN's rate. torch's public routes to oneDNN's products copy each operand into
another layout, which loses much of the gain in a backward pass. So this calls the operator that torch's compiler uses,
and falls back to the ordinary products in a release where that operator is missing or answers differently.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.kernels.processor import cpu_info

_LEAST_MULTIPLICATIONS = 1 << 22  # below this, the call costs more than oneDNN gains


def _onednn_product(a: Tensor, b: Tensor) -> Tensor:
    if not (b.is_contiguous() or b.T.is_contiguous()):
        b = b.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(a, b.T, None, "none", [], "")


def _under_torch_func() -> bool:
    """A release of torch that cannot say counts as always being so."""
    return getattr(torch._C, "_are_functorch_transforms_active", lambda: True)()


def _has_operator() -> bool:
    a = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    b = torch.arange(12, dtype=torch.float32, device="cpu").view(3, 4)
    try:
        return _onednn_product(a, b).tolist() == [[20, 23, 26, 29], [56, 68, 80, 92]]
    except (AttributeError, RuntimeError, TypeError):
        return False


def has_slow_mkl() -> bool:
    """Whether torch's products run at less than half of the rate of its convolutions."""
    return cpu_info().get("vendor_id") == "AuthenticAMD" and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def prefers_onednn() -> bool:
    """Decided by the processor, never by timing, so that a run on one machine repeats exactly."""
    return has_slow_mkl() and _has_operator()


def is_eager_float32(a: Tensor, b: Tensor) -> bool:
    """Whether their product is a plain one, which no compiler or transform is following."""
    return (
        not torch.compiler.is_compiling()
        and not a.is_meta
        and a.device == b.device
        and all(each.dtype == torch.float32 and each.layout == torch.strided for each in (a, b))
        and not torch.is_autocast_enabled(a.device.type)
        and not _under_torch_func()
    )


def _gains(a: Tensor, b: Tensor, multiplications: int) -> bool:
    return a.is_cpu and is_eager_float32(a, b) and multiplications >= _LEAST_MULTIPLICATIONS and prefers_onednn()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        needs_a, needs_b = ctx.needs_input_grad
        ctx.save_for_backward(a if needs_b else None, b if needs_a else None)
        ctx.b_is_transposed = not b.is_contiguous()
        return _onednn_product(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        grad_a = None if b is None else product(grad, b.T)
        if a is None:
            return grad_a, None
        # In `b`'s own layout, so that a weight's gradient is not transposed by a copy.
        grad_b = product(grad.T, a).T if ctx.b_is_transposed else product(a.T, grad)
        return grad_a, grad_b


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for two matrices."""
    return _Product.apply(a, b) if _gains(a, b, a.numel() * b.shape[1]) else a @ b


def added_product(start: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float = 1.0) -> Tensor:
    """`torch.addmm`."""
    if _gains(a, b, a.numel() * b.shape[1]):
        return _Product.apply(a, b).mul_(alpha).add_(start, alpha=beta)
    return torch.addmm(start, a, b, beta=beta, alpha=alpha)


def product_with_each(a: Tensor, stack: Tensor) -> Tensor:
    """`a @ b` for each matrix `b` of `stack`."""
    if _gains(a, stack, a.numel() * stack.shape[2]):
        return torch.stack([_Product.apply(a, b) for b in stack])
    return torch.bmm(a.expand(len(stack), -1, -1), stack)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if x.is_nested or not _gains(x, weight, x.numel() * len(weight)) or x.shape[-1] != weight.shape[-1]:
        return F.linear(x, weight, bias)
    y = _Product.apply(x.reshape(-1, x.shape[-1]), weight.T)
    if bias is not None:
        y.add_(bias)
    return y if x.dim() == 2 else y.view(*x.shape[:-1], -1)


class Linear(nn.Linear):
    """An `nn.Linear` that takes the faster library."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def is_plain_linear(kind: type) -> bool:
    """Whether layers of this class compute `F.linear` and nothing else."""
    return kind in (nn.Linear, Linear)


def use_onednn(module: nn.Module) -> None:
    """Let the plain linear layers of `module` choose their library."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
