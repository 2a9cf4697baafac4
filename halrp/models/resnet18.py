"""The paper's ResNet-18: base width 32, a 3x3 stem, biases in the convolutions and a 2x2 average pool."""

from collections import OrderedDict

from torch import Tensor, nn


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs)))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3, 1)
        self.shortcut = _conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def build(shape: tuple[int, ...], width: int = 32) -> nn.Module:
    layers = OrderedDict[str, nn.Module](stem=_conv_norm(shape[0], width, 3, 1), relu=nn.ReLU(inplace=True))
    for stage in range(4):
        outputs = width << stage
        stride = 2 if stage else 1
        layers[f"stage{stage + 1}"] = nn.Sequential(
            Block(outputs // stride, outputs, stride), Block(outputs, outputs, 1)
        )
    layers["pool"] = nn.AvgPool2d(2)
    layers["flatten"] = nn.Flatten()
    return nn.Sequential(layers)
