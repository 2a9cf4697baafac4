"""A convolution of few input channels as a product with the image's patches.

cuDNN's deterministic float32 kernels for such a first layer take up to three times as long.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_INPUTS = 4
_MOST_VALUES = 100  # in a patch
_LARGEST_SIDE = 64


def gains_from_patches(x: Tensor, weight: Tensor) -> bool:
    return (
        not x.is_cpu
        and weight.shape[1] <= _MOST_INPUTS
        and weight.shape[1:].numel() <= _MOST_VALUES
        and max(x.shape[2:]) <= _LARGEST_SIDE
    )


def patch_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
    """`F.conv2d` for stride 1, no dilation and one group; channels last."""
    _, _, kernel_h, kernel_w = weight.shape
    pixels = F.pad(x.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0]))
    patches = pixels.unfold(1, kernel_h, 1).unfold(2, kernel_w, 1)
    rows = patches.flatten(3).flatten(1, 2)
    # A product for each image, so that the weight's gradient is many short sums and not a few long ones.
    kernels = weight.flatten(1).T.expand(len(x), -1, -1)
    y = torch.bmm(rows, kernels) if bias is None else torch.baddbmm(bias, rows, kernels)
    return y.unflatten(1, patches.shape[1:3]).permute(0, 3, 1, 2)
