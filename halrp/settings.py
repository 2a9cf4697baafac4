"""Typed, checked settings: the base class, and the recipe that every method trains by."""

import math
import operator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from halrp.errors import InputError, choose

_BOUNDS = {
    "gt": (operator.gt, "above"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "below"),
    "le": (operator.le, "at most"),
}


def bounded(default: Any, **bounds: float) -> Any:
    """A numeric field with limits, any of `gt`, `ge`, `lt` and `le`."""
    return field(default=default, metadata={"bounds": bounds})


@dataclass(frozen=True)
class Settings:
    """Subclass as a frozen dataclass. `Literal` and `bounded` fields are checked on creation."""

    def __post_init__(self) -> None:
        types = get_type_hints(type(self))
        for item in fields(self):
            kind, value = types[item.name], getattr(self, item.name)
            if get_origin(kind) is Literal:
                object.__setattr__(self, item.name, choose(item.name, value, get_args(kind)))
            elif value is not None and "bounds" in item.metadata:
                _check_number(item.name, value, item.metadata["bounds"])

    def check(self, recipe: "Recipe") -> None:
        """Raise `InputError` if these settings cannot be trained under `recipe`."""

    def check_task_count(self, count: int) -> None:
        """Raise `InputError` if these settings do not allow `count` tasks. A sweep asks before it trains."""


def _check_number(name: str, value: Any, bounds: dict[str, float]) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not all(_BOUNDS[key][0](value, limit) for key, limit in bounds.items()):
        wanted = " and ".join(f"{_BOUNDS[key][1]} {limit}" for key, limit in bounds.items())
        raise InputError(f"{name}: {value!r} must be a number {wanted}.")


@dataclass(frozen=True)
class Recipe(Settings):
    """How a task is trained. The defaults are the paper's for CIFAR-100."""

    epochs: float = bounded(20.0, gt=0, le=100_000)
    batch_size: int = bounded(128, ge=2)
    optimizer: Literal["adam", "adamw", "muon", "sgd"] = "adam"
    lr: float = bounded(1e-3, gt=0)
    momentum: float = bounded(0.9, ge=0, lt=1)
    schedule: Literal["exponential", "triangle"] = "exponential"
    lr_decay: float = bounded(0.95, gt=0, le=1)  # per epoch, under the exponential schedule
    weight_decay: float = bounded(1e-4, ge=0)
    label_smoothing: float = bounded(0.0, ge=0, lt=1)
    flip: bool = False
    shift: int = bounded(0, ge=0, le=512)  # pixels
    warp: float = bounded(0.0, ge=0, le=1)  # zoom by up to e to this power, with some stretch and rotation
    colour: float = bounded(0.0, ge=0, le=1)  # share by which saturation, contrast and brightness vary
    min_epoch: int = bounded(0, ge=0, le=10_000_000)  # examples: a smaller training set repeats within an epoch
    validation: float = bounded(0.2, ge=0, le=0.5)  # share of the training data that is held out
    precision: Literal["float32", "bfloat16"] = "float32"
    cuda_graphs: bool = False
