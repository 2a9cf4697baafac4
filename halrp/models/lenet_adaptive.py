"""LeNet for images of any size, with the same number of parameters. At 32 pixels it is the paper's."""

from collections import OrderedDict

from torch import nn

from halrp.models import lenet

# Pixels a side. Other images are averaged, or repeated, to the nearer of these.
_SMALLEST = 16
_LARGEST = 64
_SIDE = 32  # of the images for which the linear layers are sized


def build(shape: tuple[int, ...]) -> nn.Module:
    channels, height, width = shape
    seen = (min(max(height, _SMALLEST), _LARGEST), min(max(width, _SMALLEST), _LARGEST))
    layers = OrderedDict[str, nn.Module]()
    if seen != (height, width):
        layers["resize"] = nn.AdaptiveAvgPool2d(seen)
    for name, layer in lenet.build((channels, _SIDE, _SIDE)).named_children():
        if name == "flatten" and seen != (_SIDE, _SIDE):
            layers["pool"] = nn.AdaptiveAvgPool2d(_SIDE // 4)
        layers[name] = layer
    return nn.Sequential(layers)
