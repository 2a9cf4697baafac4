"""Strided 1x1 convolutions, by subsampling first.

With few channels, torch 2.13's backward pass for them writes out of bounds on the CPU in the channels-last layout.
"""

import torch.nn.functional as F
from torch import Tensor, nn


class Pointwise(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(input[..., :: self.stride[0], :: self.stride[1]], weight, bias, groups=self.groups)


def use_pointwise(module: nn.Module) -> None:
    for layer in module.modules():
        is_pointwise = type(layer) is nn.Conv2d and layer.kernel_size == (1, 1) and layer.padding in ((0, 0), "valid")
        if is_pointwise and layer.stride != (1, 1):
            layer.__class__ = Pointwise
