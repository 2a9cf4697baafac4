"""A model of one's own: LeNet, narrow enough for a laptop to take through all of Omniglot."""

from torch import nn

from halrp.models import lenet


def build(shape: tuple[int, ...]) -> nn.Module:
    return lenet.build(shape, widths=(8, 16, 128, 64))
