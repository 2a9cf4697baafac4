"""The wide LeNet that the paper uses on Omniglot."""

from torch import nn

from halrp.models import lenet


def build(shape: tuple[int, ...]) -> nn.Module:
    return lenet.build(shape, widths=(64, 128, 2500, 1500))
