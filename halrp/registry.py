"""Find methods and models by name: a module of `halrp.methods` or `halrp.models`, or `module:attribute`.

No table lists them, so adding one changes no file that another's trial key covers.
"""

import inspect
import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from halrp.errors import InputError, choose

if TYPE_CHECKING:
    from torch import nn

    from halrp.method import Method


def built_in(kind: str) -> list[str]:
    """The names of the built-in "methods" or "models"."""
    return sorted(module.name for module in pkgutil.iter_modules(import_module(f"halrp.{kind}").__path__))


def canonical(kind: str, name: str) -> str:
    return name.strip() if ":" in name else choose(kind.removesuffix("s"), name, built_in(kind))


def module_of(kind: str, name: str) -> str:
    return name.partition(":")[0].strip() if ":" in name else f"halrp.{kind}.{canonical(kind, name)}"


def _attribute(name: str) -> Any:
    module_name, _, attribute = (part.strip() for part in name.partition(":"))
    try:
        module = import_module(module_name)
    except Exception as error:
        raise InputError(f"{name}: importing {module_name!r} failed: {type(error).__name__}: {error}") from error
    if not hasattr(module, attribute):
        raise InputError(f"{name}: {module.__file__} defines no {attribute!r}.")
    return getattr(module, attribute)


def find_method(name: str) -> "type[Method]":
    from halrp.method import Method

    if ":" in name:
        candidates = [_attribute(name)]
    else:
        module = import_module(module_of("methods", name))
        candidates = [item for item in vars(module).values() if getattr(item, "__module__", "") == module.__name__]
    for candidate in candidates:
        if inspect.isclass(candidate) and issubclass(candidate, Method):
            return candidate
    raise InputError(f"{name} is not a subclass of halrp.Method.")


def find_model(name: str, shape: tuple[int, ...]) -> "Callable[[], nn.Module]":
    """A factory of bodies."""
    build = _attribute(name) if ":" in name else import_module(module_of("models", name)).build
    if not callable(build):
        raise InputError(f"{name} is not callable. Name a function or a class that returns an nn.Module.")
    return with_shape(build, shape)


def with_shape(build: "Callable[..., nn.Module]", shape: tuple[int, ...]) -> "Callable[[], nn.Module]":
    """A callable with a parameter named `shape` is given the input's shape."""
    return partial(build, shape=shape) if "shape" in inspect.signature(build).parameters else build
