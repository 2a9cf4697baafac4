"""A network of 0.57 million parameters for 32 pixels. Its features keep a 2x2 map, which helps to find the task."""

from torch import Tensor, nn


def layer(inputs: int, outputs: int, pool: bool = False) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = layer(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def build(shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(shape[0], 32, 4, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(inplace=True),
        layer(32, 64, pool=True),
        Residual(64),
        layer(64, 128, pool=True),
        Residual(128),
        layer(128, 256),
        nn.AvgPool2d(2),
        nn.Flatten(),
    )
