"""The model of the stored samples, small enough to commit."""

from torch import nn


def build():
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(49, 8), nn.BatchNorm1d(8), nn.ReLU())
