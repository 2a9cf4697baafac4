"""How a task's inputs reach a model: the size and normalisation that it states, and the range of their values."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.data.examples import Transform
from halrp.errors import InputError

MAX_IMAGE_SIZE = 1024
_OVERSHOOT = 0.25  # share of their range by which resized pixels may leave it
_BLOCK_VALUES = 1 << 24

Range = tuple[float, float]  # the least and the largest value, with uint8 counted as 0 to 1


@dataclass(frozen=True)
class Resizing(Transform):
    """A `Transform` that ends by resizing each batch, so that small images stay small in memory."""

    size: int | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = super().__call__(inputs)
        if self.size is None or inputs.dim() != 4 or inputs.shape[2:] == (self.size, self.size):
            return inputs
        return F.interpolate(inputs, self.size, mode="bilinear", antialias=max(inputs.shape[2:]) > self.size)

    def shrunk(self, inputs: Tensor) -> Tensor:
        """Large images at `size` already, so that no epoch has to augment and resize them again."""
        if self.size is None or self.permutation is not None or inputs.dim() != 4 or min(inputs.shape[2:]) <= self.size:
            return inputs
        blocks = []
        for block in inputs.split(rows_per_block(inputs)):
            resized = F.interpolate(block.float(), self.size, mode="bilinear", antialias=True)
            blocks.append(resized.round().byte() if inputs.dtype == torch.uint8 else resized)
        return torch.cat(blocks)


def rows_per_block(inputs: Tensor, most: int = 128) -> int:
    return max(1, min(most, _BLOCK_VALUES // max(1, inputs.shape[1:].numel())))


def check_image_size(size: Any, name: str) -> int:
    sides = set(size) if isinstance(size, list | tuple) else {size}
    side = sides.pop()
    if sides or not isinstance(side, int) or isinstance(side, bool) or not 1 <= side <= MAX_IMAGE_SIZE:
        raise InputError(f"{name}, {size!r}, must be a square's side of 1 to {MAX_IMAGE_SIZE}.")
    return side


def stated_inputs(model: Any) -> dict[str, Any]:
    """Fields of `Resizing`, from whichever of the attributes `image_size`, `image_mean` and `image_std` it has."""
    fields: dict[str, Any] = {}
    if getattr(model, "image_size", None) is not None:
        fields["size"] = check_image_size(model.image_size, "The model's image_size")
    for name in ("mean", "std"):
        stated = getattr(model, f"image_{name}", None)
        if stated is None:
            continue
        values = stated.flatten().tolist() if hasattr(stated, "flatten") else stated
        values = list(values) if isinstance(values, list | tuple) else [values]
        valid = all(isinstance(value, int | float) and (name == "mean" or value > 0) for value in values)
        if len(values) not in (1, 3) or not valid:
            raise InputError(f"The model's image_{name}, {stated!r}, must be 1 or 3 numbers; deviations above 0.")
        fields[name] = [float(value) for value in values]
        if len(values) == 3:
            fields["channels"] = 3
    return fields


def range_of(inputs: Tensor) -> Range:
    if inputs.dtype == torch.uint8:
        return 0.0, 1.0
    low, high = inputs.aminmax()
    return float(low), float(high)


def white_of(values: Range) -> float | None:
    """1 or 255 if these can be plain pixels; None for values that were standardised, or are something else."""
    low, high = values
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1.0
    is_bright = 32 < high <= 255 * (1 + _OVERSHOOT)
    return 255.0 if is_bright and low >= -_OVERSHOOT * high else None


def rescaled(fields: dict[str, Any], factor: float) -> dict[str, Any]:
    """The fields of a transform that does to inputs what these do to `factor` times smaller ones."""
    if factor == 1:
        return fields
    transform = Resizing(**fields)
    return fields | {"mean": [factor * x for x in transform.mean], "std": [factor * x for x in transform.std]}


def as_learned(inputs: Tensor, learned: Range | None, task: str) -> Tensor:
    """`inputs` on the scale of those that a task was learned on, or a refusal if they clearly are on another."""
    if learned is None or not len(inputs):
        return inputs
    white = white_of(learned)
    low, high = range_of(inputs)
    if inputs.dtype == torch.uint8:
        fits = white is not None
        inputs = inputs.float() if white == 255 else inputs
    elif inputs.dim() != 4:  # measurements may take any value
        fits = True
    elif white == 1:
        fits = white_of((low, high)) is not None
        inputs = inputs / 255 if white_of((low, high)) == 255 else inputs
    elif white == 255:
        fits = high > 8 or bool((inputs == inputs.round()).all())
    else:
        fits = max(-low, high) <= 10 * max(-learned[0], learned[1])
    if not fits:
        given = "uint8, which counts as 0 to 1" if inputs.dtype == torch.uint8 else f"{low:.3g} to {high:.3g}"
        raise InputError(
            f"Task {task!r} was learned on values from {learned[0]:.3g} to {learned[1]:.3g}, and these are {given}. "
            "Scale and normalise them as you did for learning."
        )
    return inputs
