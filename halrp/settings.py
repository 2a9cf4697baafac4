"""Typed, checked settings: the base class, and the recipe that every method trains by."""

import math
import operator
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from halrp.errors import InputError, choose

_BOUNDS = {
    "gt": (operator.gt, "above"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "below"),
    "le": (operator.le, "at most"),
}
_FIELD_TYPES: dict[type, dict[str, Any]] = {}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def bounded(default: Any, **bounds: float) -> Any:
    """A numeric field with limits, any of `gt`, `ge`, `lt` and `le`."""
    return field(default=default, metadata={"bounds": bounds})


def phase_epochs(default: float) -> Any:
    """A field for the epochs of a first phase, which are taken out of the recipe's."""
    return field(default=default, metadata={"bounds": {"gt": 0}, "epochs": True})


def field_types(kind: type) -> dict[str, Any]:
    if kind not in _FIELD_TYPES:
        hints = get_type_hints(kind)
        _FIELD_TYPES[kind] = {item.name: hints[item.name] for item in fields(kind)}
    return _FIELD_TYPES[kind]


def typed(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`, so that 3, 3.0 and "3" are one setting. Kinds that YAML cannot hold pass as given."""
    origin = get_origin(kind) or kind
    if origin is Literal:
        options = {str(option): option for option in get_args(kind)}
        return options[choose(name, value, options)]
    if origin in (Union, UnionType):
        return _as_one_of(name, value, get_args(kind))
    if origin in (list, tuple):
        return origin(_items(name, value, get_args(kind)))
    if kind is bool:
        if str(value).strip().lower() not in _TRUTH:
            raise InputError(f"{name}: {value!r} must be true or false.")
        return _TRUTH[str(value).strip().lower()]
    if kind in (int, float):
        return _number(name, value, kind)
    if kind is str and not isinstance(value, str):
        raise InputError(f"{name}: {value!r} must be text.")
    return value


def _as_one_of(name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    if type(value) in kinds:
        return value
    first, *others = (kind for kind in kinds if kind is not NoneType)
    for kind in others:
        with suppress(InputError):
            return typed(name, value, kind)
    return typed(name, value, first)


def _items(name: str, value: Any, kinds: tuple[Any, ...]) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise InputError(f"{name}: {value!r} must be a list.")
    if len(kinds) < 2 or kinds[1] is ...:
        kinds = (kinds[0] if kinds else Any,) * len(value)
    if len(kinds) != len(value):
        raise InputError(f"{name}: {value!r} must be a list of {len(kinds)}.")
    return [typed(name, item, kind) for item, kind in zip(value, kinds, strict=True)]


def _number(name: str, value: Any, kind: type) -> float:
    if isinstance(value, bool):
        raise InputError(f"{name}: {value!r} must be a number, not true or false.")
    if kind is int and isinstance(value, Integral):
        return int(value)
    number = math.nan
    if isinstance(value, Real | str):
        with suppress(ValueError, OverflowError):
            number = float(value)
    if kind is int and not number.is_integer():
        raise InputError(f"{name}: {value!r} must be a whole number.")
    if math.isnan(number):
        raise InputError(f"{name}: {value!r} must be a number.")
    return kind(number)


def _check_bounds(name: str, value: float, bounds: Mapping[str, float]) -> None:
    if not math.isfinite(value) or not all(_BOUNDS[key][0](value, limit) for key, limit in bounds.items()):
        wanted = " and ".join(f"{_BOUNDS[key][1]} {limit}" for key, limit in bounds.items())
        raise InputError(f"{name}: {value:g} must be a number {wanted}.")


@dataclass(frozen=True)
class Settings:
    """Subclass as a frozen dataclass. Each field's type, and the limits of a `bounded` one, are checked on creation."""

    def __post_init__(self) -> None:
        types = field_types(type(self))
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None and item.default is None:
                continue
            value = typed(item.name, value, types[item.name])
            object.__setattr__(self, item.name, value)
            if value is not None and "bounds" in item.metadata:
                _check_bounds(item.name, value, item.metadata["bounds"])

    def check(self, recipe: "Recipe") -> None:
        """Raise `InputError` if these settings cannot be trained under `recipe`."""

    def check_task_count(self, count: int) -> None:
        """Raise `InputError` if these settings do not allow `count` tasks. A sweep asks before it trains."""

    def _phase_epochs(self) -> dict[str, float]:
        return {
            item.name: getattr(self, item.name)
            for item in fields(self)
            if item.metadata.get("epochs") or item.name == "warmup_epochs"
        }

    def scaled(self, factor: float) -> Self:
        """For a recipe with `factor` times the epochs."""
        return replace(self, **{name: epochs * factor for name, epochs in self._phase_epochs().items()})

    def within(self, recipe: "Recipe", chosen: Collection[str] = ()) -> Self:
        """With each first phase at half of the recipe's epochs at most, unless the user has `chosen` its length."""
        phases = self._phase_epochs()
        return replace(self, **{name: min(phases[name], recipe.epochs / 2) for name in phases if name not in chosen})


@dataclass(frozen=True)
class Recipe(Settings):
    """How a task is trained. The defaults are the paper's for CIFAR-100, but for `running_statistics`."""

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
    running_statistics: Literal["measured", "lagging"] = "measured"  # after each phase, or left as moving averages
    validation: float = bounded(0.2, ge=0, le=0.5)  # share of the training data that is held out
    precision: Literal["float32", "bfloat16"] = "float32"
    cuda_graphs: bool | Literal["auto"] = "auto"  # auto: where all of a step's code is known to bear it
