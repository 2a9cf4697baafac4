"""Turned images as further classes. Telling them apart takes features that also tell a task's images from others'."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from halrp.data.augmentation import NONE, Augmentation
from halrp.data.examples import Examples, Task

TURNS = 4


@dataclass(frozen=True)
class _Rotated(Examples):
    source: Examples | None = None
    n_classes: int = 0

    def batch(self, rows: Tensor, augment: Augmentation = NONE) -> tuple[Tensor, Tensor]:
        assert self.source is not None
        images, labels = self.source.batch(rows, augment)
        images = torch.cat([part.rot90(turn, (2, 3)) for turn, part in enumerate(images.tensor_split(TURNS))])
        labels = torch.cat([part + turn * self.n_classes for turn, part in enumerate(labels.tensor_split(TURNS))])
        return images, labels


def with_rotations(task: Task) -> Task:
    """Each quarter of a batch is turned by one more right angle. The upright classes keep their labels."""
    source = task.train
    train = _Rotated(source.inputs, source.labels, source.transform, source, task.n_classes)
    return replace(task, n_classes=TURNS * task.n_classes, train=train, val=None)
