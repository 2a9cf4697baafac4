"""Batch norm, 2x2 max-pooling and ReLU as one layer.

Pooling commutes with an increasing map, so only the pooled quarter of the values needs normalising.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _rows(images: Tensor) -> Tensor:
    """Channels-last images as rows of pixels: long enough to vectorise, which 20 channels are not."""
    return images.permute(0, 2, 3, 1).reshape(-1, images.shape[1] * images.shape[3])


def _images(rows: Tensor, like: Tensor) -> Tensor:
    count, channels, height, width = like.shape
    return rows.view(count, height, width, channels).permute(0, 3, 1, 2)


def _maxima(x: Tensor) -> Tensor:
    """`max_pool2d(x, 2)` without the indices that it always computes."""
    rows = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class _NormPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        # Frozen layers below, or a teacher, need no record of where the maxima were.
        if x.requires_grad:
            pooled, where = F.max_pool2d(x, 2, return_indices=True)
        else:
            pooled = _maxima(x)
            where = None
        width = pooled.shape[3]
        normal = torch.addcmul((-mean * scale).repeat(width), _rows(pooled), scale.repeat(width))
        out = torch.addcmul(bias.repeat(width), normal, weight.repeat(width)).relu_()
        ctx.save_for_backward(x, weight, mean, scale, where, normal, out)
        return _images(out, pooled)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, scale, where, normal, out = ctx.saved_tensors
        count, channels, _, width = x.shape
        grad = torch.ops.aten.threshold_backward(_rows(grad), out, 0)
        grad_bias = grad.sum(0).view(-1, channels).sum(0)
        grad_weight = (grad * normal).sum(0).view(-1, channels).sum(0)
        if where is None:
            return None, grad_weight, grad_bias, None, None
        # Every value moves the batch statistics; the maxima also reach the output directly.
        gain = weight * scale
        values = x.numel() // channels
        slope = -gain * scale * grad_weight / values
        offset = -gain * grad_bias / values - slope * mean
        grad_x = torch.addcmul(offset.repeat(width), _rows(x), slope.repeat(width))
        direct = grad.mul_(gain.repeat(where.shape[3])).view(count, -1, channels)
        grad_x.view(count, -1, channels).scatter_add_(1, _rows(where).view_as(direct), direct)
        return _images(grad_x, x), grad_weight, grad_bias, None, None


class NormPool(nn.BatchNorm2d):
    """`relu(max_pool2d(batch_norm(x), 2))`."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.bfloat16 and self.weight.dtype == torch.float32:
            return self.forward(x.float()).bfloat16()  # torch's pooling in bfloat16 takes longer than both casts
        can_pool_first = (
            x.is_cpu
            and x.dtype == torch.float32
            and x.stride(1) == 1
            and not torch.compiler.is_compiling()
            and bool((self.weight > 0).all())
        )
        if not can_pool_first:
            return F.max_pool2d(super().forward(x), 2).relu()
        if not self.training:
            pooled = F.max_pool2d(x, 2) if x.requires_grad else _maxima(x)
            return super().forward(pooled).relu_()
        with torch.no_grad():
            columns = torch.batch_norm_update_stats(_rows(x), None, None, 0.0)
            means, variances = (column.view(-1, self.num_features) for column in columns)
            mean = means.mean(0)
            variance = variances.mean(0) + means.var(0, correction=0)
            self._track(mean, variance, x.numel() // self.num_features)
        return _NormPool.apply(x, self.weight, self.bias, mean, (variance + self.eps).rsqrt())

    def _track(self, mean: Tensor, variance: Tensor, values: int) -> None:
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(variance * values / (values - 1), momentum)
