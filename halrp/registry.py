"""Find methods and models by name: a module of `halrp.methods` or `halrp.models`, a checkpoint, or `module:attribute`.

No table lists them, so adding one changes no file that another's trial key covers. Nothing here imports torch until
a model or a method is asked for.
"""

import inspect
import os
import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from halrp.checkpoints import sources
from halrp.checkpoints.sources import is_checkpoint
from halrp.errors import InputError, choose

if TYPE_CHECKING:
    from torch import nn

    from halrp.method import Method

_COPIES_IN_TRAINING = 10  # of a network's weights: the base, a free copy, gradients, moments and decompositions


def built_in(kind: str) -> list[str]:
    """The names of the built-in "methods" or "models"."""
    return sorted(module.name for module in pkgutil.iter_modules(import_module(f"halrp.{kind}").__path__))


def is_own(name: str) -> bool:
    """Whether it names a user's code, as `module:attribute`."""
    return ":" in name and not is_checkpoint(name)


def is_built_in(model: object) -> bool:
    return isinstance(model, str) and ":" not in model


def canonical(kind: str, name: str) -> str:
    if is_own(name) or (kind == "models" and is_checkpoint(name)):
        return name.strip()
    return choose(kind.removesuffix("s"), name, built_in(kind))


def pinned(name: str) -> str:
    """A checkpoint's name with the revision that it stands for now. Any other name stays."""
    return sources.pinned(name) if is_checkpoint(name) else name


def module_of(kind: str, name: str) -> str:
    if kind == "models" and is_checkpoint(name):
        return "halrp.checkpoints.loading"
    return name.partition(":")[0].strip() if is_own(name) else f"halrp.{kind}.{canonical(kind, name)}"


def name_of(kind: str, thing: Any) -> str:
    """What a saved file calls a method or a model, given as a name, a class, a function or an instance."""
    if isinstance(thing, str):
        return canonical(kind, thing)
    thing = thing if hasattr(thing, "__qualname__") else type(thing)
    package, _, module = thing.__module__.rpartition(".")
    return module if package == "halrp.methods" else f"{thing.__module__}:{thing.__qualname__}"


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

    if is_own(name):
        candidates = [_attribute(name)]
    else:
        module = import_module(module_of("methods", name))
        candidates = [item for item in vars(module).values() if getattr(item, "__module__", "") == module.__name__]
    for candidate in candidates:
        if inspect.isclass(candidate) and issubclass(candidate, Method):
            return candidate
    raise InputError(f"{name} is not a subclass of halrp.Method.")


def find_model(model: Any, shape: tuple[int, ...]) -> "Callable[[], nn.Module]":
    """A factory of bodies, from a name, a module or a callable. One with a parameter named `shape` is given it."""
    from torch import nn

    if is_built_in(model):
        return partial(_build_if_it_fits, canonical("models", model), shape)
    if is_checkpoint(model):
        if len(shape) != 3:
            raise InputError(f"{model} takes images, not inputs of shape {shape}.")
        return partial(import_module(module_of("models", model)).load, model, shape[1])
    build = _attribute(model) if isinstance(model, str) else model
    if isinstance(build, nn.Module):
        return partial(_itself, build)
    if not callable(build):
        raise InputError(f"{model} is not callable. Name a function or a class that returns an nn.Module.")
    return partial(build, shape=shape) if "shape" in inspect.signature(build).parameters else build


def _itself(module: "nn.Module") -> "nn.Module":
    return module


def _build_if_it_fits(name: str, shape: tuple[int, ...], **widths: Any) -> "nn.Module":
    """The built-in networks' linear layers grow with the image."""
    import torch

    build = import_module(module_of("models", name)).build
    try:
        with torch.device("meta"):
            needed = _COPIES_IN_TRAINING * sum(parameter.nbytes for parameter in build(shape, **widths).parameters())
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot take inputs of shape {shape}: {error}") from error
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else needed
    if needed > memory:
        raise InputError(
            f"{name} grows with the image: on inputs of shape {shape} it needs about {needed / 2**30:.0f} GiB to "
            f"train, and this machine has {memory / 2**30:.0f}. Use lenet_adaptive, or a smaller image_size."
        )
    return build(shape, **widths)


def stated_by(model: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """The fields of `Resizing` that a model states, on its callable or on the module built for inputs of `shape`."""
    if is_built_in(model):
        return {}
    import torch

    from halrp.inputs import stated_inputs
    from halrp.training.copying import unwrapped

    if is_checkpoint(model):
        return stated_inputs(SimpleNamespace(**import_module("halrp.checkpoints.preprocessing").inputs_of(model)))
    build = find_model(model, shape)
    stated = stated_inputs(getattr(build, "func", build))
    if "size" in stated:
        build = find_model(model, (stated.get("channels", shape[0]), stated["size"], stated["size"]))
    with torch.random.fork_rng([]):
        built = build()
    inner = unwrapped(built) if isinstance(built, torch.nn.Module) else built
    return stated | stated_inputs(inner) | stated_inputs(built)
