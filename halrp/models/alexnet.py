"""The paper's AlexNet, with running statistics in its norm layers."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_BLOCK_VALUES = 1 << 17  # on the CPU, so many are masked at a time, within the cache


def _kept(like: Tensor, p: float) -> Tensor:
    """A flat mask. Four choices come from each random word: `bernoulli_` took a third of a step on the CPU."""
    words = torch.empty(-(-like.numel() // 4), dtype=torch.int64, device=like.device).random_(-(2**63), None)
    draws = words.view(torch.int16)[: like.numel()]
    return draws.to(torch.float32).ge_(p * 2**16 - 2**15).to(like.dtype)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return x * _kept(x, self.p).view_as(x).div_(1 - self.p) if self.training else x


class DropPool(nn.Dropout):
    """Dropout in place, 2x2 max-pooling and ReLU. In evaluation it gives their expected value.

    Plain pooling gives much less than that, and the running statistics of the next norm layer then do not fit.
    """

    def _drop(self, x: Tensor) -> None:
        """Unseen by autograd: a dropped value is 0, so ReLU lets no gradient reach it anyway."""
        pixels = x.detach().permute(0, 2, 3, 1)
        for block in pixels.split(max(1, _BLOCK_VALUES // pixels[0].numel()) if x.is_cpu else len(x)):
            block.mul_(_kept(block, self.p).view(block.shape))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self._drop(x)
            return F.max_pool2d(x, 2).mul(1 / (1 - self.p)).relu_()
        x = x[..., : x.shape[2] // 2 * 2, : x.shape[3] // 2 * 2].relu()
        a, b, c, d = (x[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
        upper_max, upper_min = a.maximum(b), a.minimum(b)
        lower_max, lower_min = c.maximum(d), c.minimum(d)
        middle = (upper_max.minimum(lower_max), upper_min.maximum(lower_min))
        # The k-th largest is the maximum when it is kept and the k - 1 above it are dropped.
        total = upper_min.minimum(lower_min)
        for larger in (torch.minimum(*middle), torch.maximum(*middle), upper_max.maximum(lower_max)):
            total = larger + self.p * total
        return total


def build(shape: tuple[int, ...], widths: tuple[int, int, int, int] = (64, 128, 256, 2048)) -> nn.Module:
    inputs, height, width = shape
    layers = OrderedDict[str, nn.Module]()
    for index, (outputs, kernel, dropout) in enumerate(zip(widths[:3], (4, 3, 2), (0.2, 0.2, 0.5), strict=True), 1):
        layers[f"conv{index}"] = nn.Conv2d(inputs, outputs, kernel)
        layers[f"norm{index}"] = nn.BatchNorm2d(outputs)
        layers[f"pool{index}"] = DropPool(dropout)
        inputs = outputs
        height = (height - kernel + 1) // 2
        width = (width - kernel + 1) // 2
    layers["flatten"] = nn.Flatten()
    for index, features in enumerate((inputs * height * width, widths[3]), start=4):
        layers[f"fc{index - 3}"] = nn.Linear(features, widths[3])
        layers[f"norm{index}"] = nn.BatchNorm1d(widths[3])
        layers[f"relu{index}"] = nn.ReLU()
        layers[f"drop{index}"] = Dropout(0.5)
    return nn.Sequential(layers)
