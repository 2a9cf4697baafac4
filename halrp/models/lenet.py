"""The paper's LeNet."""

from collections import OrderedDict

from torch import nn

from halrp.kernels.norm_pool import NormPool


def build(shape: tuple[int, ...], widths: tuple[int, int, int, int] = (20, 50, 800, 500)) -> nn.Module:
    channels, height, width = shape
    conv1, conv2, fc1, fc2 = widths
    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(channels, conv1, 5, padding=2),
        norm1=NormPool(conv1),
        conv2=nn.Conv2d(conv1, conv2, 5, padding=2),
        norm2=NormPool(conv2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(conv2 * (height // 4) * (width // 4), fc1),
        norm3=nn.BatchNorm1d(fc1),
        relu3=nn.ReLU(inplace=True),
        fc2=nn.Linear(fc1, fc2),
        norm4=nn.BatchNorm1d(fc2),
        relu4=nn.ReLU(inplace=True),
    )
    return nn.Sequential(layers)
