"""Convolution through the Fourier domain, written as five matrix products.

A convolution is a product per frequency. On small feature maps the transforms are cheapest as
dense matrices, one axis at a time, and autograd gives the backward pass. For LeNet's second layer
this is a quarter of the direct form's multiplications: 24 ms in place of 65 per step of 128 on one
Zen 3 core, with errors near 1e-6 of the largest value.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from halrp.kernels.products import has_slow_mkl, prefers_onednn, product, product_with_each

Pair = tuple[int, int]


class _Transforms(NamedTuple):
    down: Tensor  # heights -> (frequency, real and imaginary part)
    across: Tensor  # (part, width) -> (frequency, three factors of a complex product)
    kernel: Tensor  # kernel positions -> (both frequencies, three factors)
    back_across: Tensor
    back_down: Tensor


def _waves(frequencies: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.exp(-2j * np.pi * np.outer(frequencies, positions))


def _output_size(size: Pair, kernel: Pair, padding: Pair) -> Pair:
    height, width = (n + 2 * p - k + 1 for n, p, k in zip(size, padding, kernel, strict=True))
    return height, width


@lru_cache(maxsize=128)
def _transforms(size: Pair, kernel: Pair, padding: Pair, dtype: torch.dtype, device: torch.device) -> _Transforms:
    height, width = size
    out_h, out_w = _output_size(size, kernel, padding)
    # One padding's worth of zeros serves both edges of a periodic signal.
    period_h, period_w = (max(n + p, k) for n, p, k in zip(size, padding, kernel, strict=True))
    period_h += period_h % 2
    # Half-integer frequencies all come in conjugate pairs, so half of them describe a real signal.
    freq_h = (np.arange(period_h // 2) + 0.5) / period_h
    freq_w = np.arange(period_w) / period_w

    h = _waves(freq_h, np.arange(height))
    down = np.stack([h.real, h.imag], 1).reshape(-1, height)

    # Gauss's three-multiplication complex product keeps every matrix real.
    w = _waves(freq_w, np.arange(width))
    real = np.hstack([w.real, -w.imag])
    imag = np.hstack([w.imag, w.real])
    across = np.stack([real + imag, real, imag], 1).reshape(-1, 2 * width)

    taps_h = _waves(freq_h, padding[0] - np.arange(kernel[0]))
    taps_w = _waves(freq_w, padding[1] - np.arange(kernel[1]))
    taps = np.kron(taps_h, taps_w)
    factors = np.stack([taps.real, taps.imag - taps.real, taps.real + taps.imag], 1).reshape(-1, taps.shape[1])

    w = _waves(freq_w, np.arange(out_w)).conj().T / period_w
    w = np.stack([w * (1 + 1j), w * 1j, -w], 2).reshape(out_w, -1)
    back_across = np.vstack([w.real, w.imag])

    h = _waves(freq_h, np.arange(out_h)).conj().T * 2 / period_h
    back_down = np.stack([h.real, -h.imag], 2).reshape(out_h, -1)

    def tensor(matrix: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(matrix), dtype=dtype, device=device)

    with torch.inference_mode(False):  # cached, and later used under autograd
        return _Transforms(tensor(down), tensor(across), tensor(factors), tensor(back_across), tensor(back_down))


def spectral_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair) -> Tensor:
    """`F.conv2d` for stride 1, no dilation, one group and padding below the kernel size. It comes pixel by pixel."""
    count, inputs, height, width = x.shape
    outputs, _, kernel_h, kernel_w = weight.shape
    t = _transforms((height, width), (kernel_h, kernel_w), padding, x.dtype, x.device)
    pairs = len(t.down) // 2
    z = t.down @ x.permute(2, 3, 0, 1).reshape(height, -1)
    z = product_with_each(t.across, z.view(pairs, 2 * width, -1))
    factors = product(t.kernel, weight.permute(2, 3, 1, 0).reshape(kernel_h * kernel_w, -1))
    z = torch.bmm(z.view(-1, count, inputs), factors.view(-1, inputs, outputs))
    z = product_with_each(t.back_across, z.view(pairs, -1, count * outputs))
    z = t.back_down @ z.view(2 * pairs, -1)
    if bias is not None:
        z.add_(bias.repeat(z.shape[1] // outputs))
    return z.view(len(t.back_down), -1, count, outputs).permute(2, 3, 0, 1)


@cache
def _break_even(on_cpu: bool) -> float:
    """The share of the direct form's multiplications below which the spectral form is faster."""
    if on_cpu and prefers_onednn():
        return 0.3  # the product per frequency is too small for oneDNN, and stays with MKL
    return 0.2 if on_cpu and has_slow_mkl() else 0.48


@lru_cache(maxsize=1024)
def is_spectral_cheaper(shape: torch.Size, weight: torch.Size, padding: Pair, on_cpu: bool) -> bool:
    """Decided by counting, never by timing, so that a run on one machine repeats exactly."""
    count, inputs, height, width = shape
    outputs, _, kernel_h, kernel_w = weight
    out_h, out_w = _output_size((height, width), (kernel_h, kernel_w), padding)
    if min(out_h, out_w, count) < 1 or padding[0] >= kernel_h or padding[1] >= kernel_w or max(height, width) > 64:
        return False
    t = _transforms((height, width), (kernel_h, kernel_w), padding, torch.float32, torch.device("cpu"))
    pairs = len(t.down) // 2
    forth = inputs * (t.down.numel() * width + pairs * t.across.numel())
    back = outputs * (t.back_down.numel() * out_w + pairs * t.back_across.numel())
    # Writing and reading a transformed kernel entry costs about as much as 16 multiplications.
    products = len(t.kernel) * inputs * outputs * (count + kernel_h * kernel_w + 16)
    direct = count * out_h * out_w * weight.numel()
    return 2 * count * (forth + back) + 3 * products < _break_even(on_cpu) * 3 * direct
