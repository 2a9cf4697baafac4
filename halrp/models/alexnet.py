"""The paper's AlexNet, with running statistics in its norm layers."""

from collections import OrderedDict

from torch import nn


def build(shape: tuple[int, ...], widths: tuple[int, int, int, int] = (64, 128, 256, 2048)) -> nn.Module:
    inputs, height, width = shape
    layers = OrderedDict[str, nn.Module]()
    for index, (outputs, kernel, dropout) in enumerate(zip(widths[:3], (4, 3, 2), (0.2, 0.2, 0.5), strict=True), 1):
        layers[f"conv{index}"] = nn.Conv2d(inputs, outputs, kernel)
        layers[f"norm{index}"] = nn.BatchNorm2d(outputs)
        layers[f"drop{index}"] = nn.Dropout(dropout)
        layers[f"pool{index}"] = nn.MaxPool2d(2)
        layers[f"relu{index}"] = nn.ReLU()  # it commutes with dropout and pooling, and is cheapest last
        inputs, height, width = outputs, (height - kernel + 1) // 2, (width - kernel + 1) // 2
    layers["flatten"] = nn.Flatten()
    for index, features in enumerate((inputs * height * width, widths[3]), start=4):
        layers[f"fc{index - 3}"] = nn.Linear(features, widths[3])
        layers[f"norm{index}"] = nn.BatchNorm1d(widths[3])
        layers[f"relu{index}"] = nn.ReLU()
        layers[f"drop{index}"] = nn.Dropout(0.5)
    return nn.Sequential(layers)
