"""LeNet for images of any size, with the same number of parameters. At 32 pixels it is the paper's."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.models import lenet

# Pixels a side. Other images are averaged, or repeated, to the nearer of these.
_SMALLEST = 16
_LARGEST = 64
_SIDE = 32  # of the images for which the linear layers are sized


def _means(length: int, like: Tensor) -> Tensor:
    """The matrix that pools one axis."""
    return F.adaptive_avg_pool1d(torch.eye(length, dtype=like.dtype, device=like.device), _SIDE // 4)


def pooled_by_products(maps: Tensor) -> Tensor:
    _, _, height, width = maps.shape
    return _means(height, maps).T @ maps @ _means(width, maps)


class Pool(nn.AdaptiveAvgPool2d):
    """On a GPU it takes matrix products, since the gradient of torch's pooling does not repeat there."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if input.is_cpu else pooled_by_products(input)


def build(shape: tuple[int, ...]) -> nn.Module:
    channels, height, width = shape
    seen = (min(max(height, _SMALLEST), _LARGEST), min(max(width, _SMALLEST), _LARGEST))
    layers = OrderedDict[str, nn.Module]()
    if seen != (height, width):
        layers["resize"] = nn.AdaptiveAvgPool2d(seen)
    for name, layer in lenet.build((channels, _SIDE, _SIDE)).named_children():
        if name == "flatten" and seen != (_SIDE, _SIDE):
            layers["pool"] = Pool(_SIDE // 4)
        layers[name] = layer
    return nn.Sequential(layers)
