"""A task's examples. They stay on the device in their stored type and are batched by indexing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from halrp.data.augmentation import NONE, Augmentation
from halrp.errors import InputError

Label = int | str


@dataclass(frozen=True)
class Transform:
    """Turns uint8 images (N, C, H, W) into network inputs. Floating-point inputs count as already scaled."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channels: int | None = None  # repeat a grey image to this many channels
    permutation: int | None = None  # seed of a fixed shuffle of all of an image's values

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(np.asarray(getattr(self, name), float).ravel().tolist()))
        if not self.mean or not self.std or min(self.std) <= 0:
            raise InputError(f"A Transform needs a mean and deviations above 0, not {self.mean} and {self.std}.")

    def __call__(self, inputs: Tensor) -> Tensor:
        scale = 255.0 if inputs.dtype == torch.uint8 else 1.0
        if inputs.dim() != 4:
            return self._of_other_inputs(inputs.float() / scale)
        count, channels, height, width = inputs.shape
        shape = (height, width, self.channels or channels)
        source, gain, offset = _plan(self, channels, shape, scale, inputs.device)
        # As whole rows of pixels the arithmetic vectorises; over 3 channels at a time it does not.
        rows = inputs.permute(0, 2, 3, 1).reshape(count, -1).float()
        if source is not None:
            rows = rows.gather(1, source.expand(count, -1))
        return torch.addcmul(offset, rows, gain).view(count, *shape).permute(0, 3, 1, 2)

    def _of_other_inputs(self, inputs: Tensor) -> Tensor:
        """As with images, the second dimension counts as the channels: the features, for flat inputs."""
        along_channels = (-1,) + (1,) * (inputs.dim() - 2)
        for values in (self.mean, self.std):
            if len(values) not in (1, inputs.shape[1]):
                raise ValueError(f"{len(values)} values cannot normalise {inputs.shape[1]} channels")
        inputs = inputs - inputs.new_tensor(self.mean).view(along_channels) if self.mean[1:] else inputs - self.mean[0]
        inputs = inputs / inputs.new_tensor(self.std).view(along_channels) if self.std[1:] else inputs / self.std[0]
        if self.permutation is None:
            return inputs
        shuffle = torch.tensor(_shuffle(self.permutation, math.prod(inputs.shape[1:])), device=inputs.device)
        return inputs.flatten(1).index_select(1, shuffle).view_as(inputs)


@lru_cache(maxsize=256)
def _shuffle(seed: int, count: int) -> np.ndarray:
    """RandomState's stream is frozen, so a stored model meets the same permutation in every release."""
    return np.random.RandomState(seed).permutation(count)


@lru_cache(maxsize=256)
def _plan(
    transform: Transform, channels: int, shape: tuple[int, int, int], scale: float, device: torch.device
) -> tuple[Tensor | None, Tensor, Tensor]:
    """For each output value, in height-width-channel order: the input value that it takes, its gain and offset."""
    height, width, _ = shape
    mean = np.array(transform.mean)
    std = np.array(transform.std)
    source = np.broadcast_to(np.arange(height * width * channels).reshape(height, width, channels), shape).flatten()
    gain = np.broadcast_to(1 / (scale * std), shape).flatten()
    offset = np.broadcast_to(-mean / std, shape).flatten()
    if transform.permutation is not None:
        shuffle = _shuffle(transform.permutation, source.size)
        source = source[shuffle]
        gain = gain[shuffle]
        offset = offset[shuffle]
    moved = transform.permutation is not None or channels != shape[2]
    return (
        torch.tensor(source, device=device) if moved else None,
        torch.tensor(gain, dtype=torch.float32, device=device),
        torch.tensor(offset, dtype=torch.float32, device=device),
    )


@dataclass(frozen=True)
class Examples:
    """Inputs with labels from 0. Subclass and override `batch` to feed `Trainer.fit` something else."""

    inputs: Tensor
    labels: Tensor
    transform: Transform = Transform()

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device) -> "Examples":
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device))

    def take(self, rows: Tensor) -> Tensor:
        """The stored inputs at `rows`, before any transform."""
        if self.inputs.dim() == 4 and self.inputs.is_contiguous(memory_format=torch.channels_last):
            return self.inputs.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
        return self.inputs.index_select(0, rows)

    def batch(self, rows: Tensor, augment: Augmentation = NONE) -> tuple[Tensor, Tensor]:
        return self.transform(augment(self.take(rows))), self.labels.index_select(0, rows)

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every example once, in order, without augmentation."""
        for start in range(0, len(self), size):
            yield self.batch(torch.arange(start, min(start + size, len(self)), device=self.labels.device))


@dataclass(frozen=True)
class Task:
    name: str
    n_classes: int
    train: Examples
    val: Examples | None = None
    key: str | None = None  # what its randomness is keyed by, beside the seed; the name if not given

    def to(self, device: torch.device) -> "Task":
        if all(split.labels.device == device for split in (self.train, self.val) if split):
            return self
        return replace(self, train=self.train.to(device), val=self.val.to(device) if self.val else None)
