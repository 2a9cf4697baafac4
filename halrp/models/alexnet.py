"""The paper's AlexNet, with running statistics in its norm layers."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DropPool(nn.Dropout):
    """Dropout, 2x2 max-pooling and ReLU. In evaluation it gives their expected value.

    Plain pooling gives much less than that, and the running statistics of the next norm layer then do not fit.
    """

    def _kept(self, x: Tensor) -> Tensor:
        """Four choices from each random word: `bernoulli_` took a third of a step on the CPU."""
        count, channels, height, width = x.shape
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device=x.device).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(count, height, width, channels).permute(0, 3, 1, 2)
        return draws.to(torch.float32).ge_(self.p * 2**16 - 2**15).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return F.max_pool2d(x * self._kept(x), 2).mul(1 / (1 - self.p)).relu_()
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
        layers[f"drop{index}"] = nn.Dropout(0.5)
    return nn.Sequential(layers)
