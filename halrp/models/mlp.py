"""A perceptron with two hidden layers."""

import math
from collections import OrderedDict

from torch import nn


def build(shape: tuple[int, ...], width: int = 256) -> nn.Module:
    layers = OrderedDict[str, nn.Module](flatten=nn.Flatten())
    for index, inputs in enumerate((math.prod(shape), width), start=1):
        layers[f"fc{index}"] = nn.Linear(inputs, width)
        layers[f"norm{index}"] = nn.BatchNorm1d(width)
        layers[f"relu{index}"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)
