"""The image size and normalisation that a model states for itself."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from halrp.data.examples import Transform
from halrp.errors import InputError

MAX_IMAGE_SIZE = 1024


@dataclass(frozen=True)
class Resizing(Transform):
    """A `Transform` that ends by resizing each batch, so that small images stay small in memory."""

    size: int | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = super().__call__(inputs)
        if self.size is None or inputs.dim() != 4 or inputs.shape[2:] == (self.size, self.size):
            return inputs
        return F.interpolate(inputs, self.size, mode="bilinear", antialias=max(inputs.shape[2:]) > self.size)


def stated_inputs(model: Any) -> dict[str, Any]:
    """Fields of `Resizing`, from whichever of the attributes `image_size`, `image_mean` and `image_std` it has."""
    fields: dict[str, Any] = {}
    if (size := getattr(model, "image_size", None)) is not None:
        sides = set(size) if isinstance(size, list | tuple) else {size}
        fields["size"] = side = sides.pop()
        if sides or not isinstance(side, int) or not 1 <= side <= MAX_IMAGE_SIZE:
            raise InputError(f"The model's image_size, {size!r}, must be a square's side of 1 to {MAX_IMAGE_SIZE}.")
    for name in ("mean", "std"):
        if (stated := getattr(model, f"image_{name}", None)) is None:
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
