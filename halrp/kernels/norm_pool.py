"""Batch norm, 2x2 max-pooling and ReLU as one layer.

Pooling commutes with an increasing map, so only the pooled quarter of the values needs normalising.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_PIXELS_IN_A_ROW = 32


def _rows(images: Tensor, channels: int) -> Tensor:
    """Channels-last images as rows of pixels: long enough to vectorise, which 20 channels are not."""
    pixels = math.gcd(images.numel() // channels, _PIXELS_IN_A_ROW)
    return images.permute(0, 2, 3, 1).reshape(-1, pixels * channels)


def _along(rows: Tensor, by_channel: Tensor) -> Tensor:
    return by_channel.repeat(rows.shape[1] // len(by_channel))


def _images(rows: Tensor, like: Tensor) -> Tensor:
    count, channels, height, width = like.shape
    return rows.view(count, height, width, channels).permute(0, 3, 1, 2)


def _through_one_image(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A batch that lies in memory pixel by pixel is one channels-last image, with the channels of all examples."""
    count, channels, height, width = x.shape
    pixels = x.permute(2, 3, 0, 1)
    if not pixels.is_contiguous():
        return layer(x)
    image = layer(pixels.view(1, height, width, -1).permute(0, 3, 1, 2))
    # By way of flat examples, so that the gradient too comes back in two quick copies, and not in one slow one.
    examples = image.permute(0, 2, 3, 1).reshape(-1, count, channels).transpose(0, 1).reshape(count, -1)
    return examples.view(count, *image.shape[2:], channels).permute(0, 3, 1, 2)


def _max_pool(x: Tensor, with_places: bool) -> tuple[Tensor, Tensor | None]:
    """The maxima, and where they were if that is asked for. `max_pool2d` always computes the places."""
    if with_places:
        return F.max_pool2d(x, 2, return_indices=True)
    rows = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2]), None


class _NormPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        # Frozen layers below, or a teacher, need no record of where the maxima were.
        pooled, where = _max_pool(x, x.requires_grad)
        rows = _rows(pooled, len(weight))
        normal = torch.addcmul(_along(rows, -mean * scale), rows, _along(rows, scale))
        out = torch.addcmul(_along(rows, bias), normal, _along(rows, weight)).relu_()
        ctx.save_for_backward(x, weight, mean, scale, where, normal, out)
        return _images(out, pooled)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, scale, where, normal, out = ctx.saved_tensors
        channels = len(weight)
        grad = torch.ops.aten.threshold_backward(_rows(grad, channels), out, 0)
        grad_bias = grad.sum(0).view(-1, channels).sum(0)
        grad_weight = (grad * normal).sum(0).view(-1, channels).sum(0)
        if where is None:
            return None, grad_weight, grad_bias, None, None
        # Every value moves the batch statistics; the maxima also reach the output directly.
        gain = weight * scale
        values = x.numel() // channels
        slope = -gain * scale * grad_weight / values
        offset = -gain * grad_bias / values - slope * mean
        rows = _rows(x, channels)
        grad_x = torch.addcmul(_along(rows, offset), rows, _along(rows, slope))
        by_place = (len(x), -1, x.shape[1])
        direct = grad.mul_(_along(grad, gain)).view(by_place)
        grad_x.view(by_place).scatter_add_(1, _rows(where, channels).view(by_place), direct)
        return _images(grad_x, x), grad_weight, grad_bias, None, None


class NormPool(nn.BatchNorm2d):
    """`relu(max_pool2d(batch_norm(x), 2))`."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.bfloat16 and self.weight.dtype == torch.float32:
            return self.forward(x.float()).bfloat16()  # torch's pooling in bfloat16 takes longer than both casts
        if not self._can_pool_first(x):
            if x.is_cpu and not torch.compiler.is_compiling() and x.stride(1) == 1:
                x = x.contiguous(memory_format=torch.channels_last)  # torch's layers are slow pixel by pixel
            return F.max_pool2d(super().forward(x), 2).relu()
        if self.training:
            return _through_one_image(self._pooled_first, x)
        pooled = _through_one_image(lambda images: _max_pool(images, x.requires_grad)[0], x)
        return super().forward(pooled).relu_()

    def _can_pool_first(self, x: Tensor) -> bool:
        return (
            x.is_cpu
            and x.dtype == torch.float32
            and x.stride(1) == 1
            and not torch.compiler.is_compiling()
            and bool((self.weight > 0).all())
        )

    def _pooled_first(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            columns = torch.batch_norm_update_stats(_rows(x, self.num_features), None, None, 0.0)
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
