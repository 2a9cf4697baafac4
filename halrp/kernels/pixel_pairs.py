"""A narrow convolution on pairs of neighbouring pixels, so that it fills the processor's vectors.

oneDNN rounds the outputs up to whole vectors: with AVX-512, 20 take as long as 32. In the channels-last layout, an
image of half the width and twice the channels is the same memory, and 40 outputs take 48.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_LANES = 16
_MOST_INPUTS = 4


def gains_from_pairs(x: Tensor, weight: Tensor, padding: tuple[int, int]) -> bool:
    outputs, inputs, _, kernel_w = weight.shape
    return (
        x.is_cpu
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and inputs <= _MOST_INPUTS
        and _LANES < outputs <= 1.5 * _LANES
        and (kernel_w, padding[1]) == (5, 2)
        and x.shape[3] % 2 == 0
    )


def paired_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
    """`F.conv2d` for stride 1, an even width, an odd kernel width and an even padding across; channels last."""
    count, inputs, height, width = x.shape
    outputs, _, kernel_h, _ = weight.shape
    pairs = x.permute(0, 2, 3, 1).reshape(count, height, width // 2, 2 * inputs)
    left_and_right = torch.cat([F.pad(weight, (0, 1)), F.pad(weight, (1, 0))])
    kernel = left_and_right.permute(0, 2, 3, 1).reshape(2 * outputs, kernel_h, -1, 2 * inputs)
    biases = None if bias is None else bias.repeat(2)
    y = F.conv2d(pairs.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2), biases, padding=(padding[0], padding[1] // 2))
    return y.permute(0, 2, 3, 1).reshape(count, y.shape[2], 2 * y.shape[3], outputs).permute(0, 3, 1, 2)
