"""Tell whether two builds of a model are the same, whatever files or settings its code reads."""

import os
import re
import socket
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from halrp.checkpoints.sources import locate
from halrp.errors import InputError
from halrp.registry import find_model, is_checkpoint
from halrp.settings import Recipe
from halrp.training.trainer import Trainer
from pipeline.digests.code import is_installed
from pipeline.digests.content import digest, digest_arrays
from pipeline.plan import Backbone
from pipeline.store.tensors import checksum, digest_tensors

_BOOKKEEPING = frozenset(vars(nn.Module()))
# These say where a model is or came from, which differs between the nodes of a cluster.
_WHEREABOUTS = re.compile(r".*(device|cuda|name_or_path|commit_hash|_version).*")
_MAX_DEPTH = 6
_unpacked: dict[Backbone, nn.Module] = {}


def _is_users(value: Any) -> bool:
    """The state of a library's object, such as a logger, may differ from process to process."""
    module = type(value).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return bool(file) and module.partition(".")[0] not in sys.stdlib_module_names and not is_installed(Path(str(file)))


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()] if "<locals>" in value.__qualname__ else []
        return {"name": value.__name__, "defaults": value.__defaults__, "cells": cells}
    if isinstance(value, nn.Module | type):  # a layer is described under its own name
        return {}
    is_configuration = isinstance(value, SimpleNamespace | Namespace) or type(value).__name__.endswith("Config")
    return getattr(value, "__dict__", {}) if is_configuration or _is_users(value) else {}


def _facts(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """(name, a tensor or a text) for each plain value in `value`."""
    if isinstance(value, Tensor):
        yield name, "lazy" if nn.parameter.is_lazy(value) else value
        yield f"{name}.requires_grad", str(value.requires_grad)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield name, digest_arrays({"": np.asarray(value)})
    elif isinstance(value, str):
        yield name, "a path" if os.path.isabs(value) or is_checkpoint(value) else ascii(value)
    elif value is None or isinstance(value, int | float | Enum | torch.dtype | slice | range):
        yield name, str(value)
    elif isinstance(value, set | frozenset):
        yield name, str(sorted(str(item) for item in value if isinstance(item, int | float | str)))
    elif callable(value) and not isinstance(value, FunctionType) and hasattr(value, "__name__"):
        yield name, value.__name__
    elif depth < _MAX_DEPTH:
        for key, member in _members(value).items():
            if isinstance(key, str | int) and not _WHEREABOUTS.fullmatch(str(key)):
                yield from _facts(f"{name}.{key}", member, depth + 1)


def describe(model: nn.Module) -> dict[str, Any]:
    """The class and plain attributes of each layer, and all its tensors, be they in the `state_dict` or not."""
    facts: dict[str, Any] = {}
    for index, (path, layer) in enumerate(model.named_modules(remove_duplicate=False)):
        attributes = {name: value for name, value in vars(layer).items() if name not in _BOOKKEEPING}
        facts[f"{path}:"] = f"{index} {type(layer).__name__}"
        facts.update(_facts(path, attributes))
        for name, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
            facts.update(_facts(f"{path}.{name}", tensor))
    return facts


def _digest(facts: dict[str, Any], drawn: tuple[str, ...], quick: bool = False) -> str:
    """Of a tensor that is drawn, only the shape counts."""
    random = set(drawn)

    def of_tensor(name: str, tensor: Tensor) -> Any:
        if name in random or tensor.layout != torch.strided:
            return tensor.shape
        return checksum(tensor) if quick else digest_tensors({"": tensor})

    tensors = {name: of_tensor(name, value) for name, value in facts.items() if isinstance(value, Tensor)}
    return digest(tensors, {name: facts[name] for name in facts.keys() - tensors.keys() - random})


def fingerprint(model: nn.Module) -> str:
    """Tells quickly whether a module has changed within one process."""
    return _digest(describe(model), (), quick=True)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.layout != torch.strided or torch.equal(first, second)
    return isinstance(first, str) and isinstance(second, str) and first == second


def _stored_tensors(model: nn.Module) -> dict[str, Tensor]:
    tensors = model.state_dict(keep_vars=True).items()
    return {name: each for name, each in tensors if isinstance(each, Tensor) and not nn.parameter.is_lazy(each)}


def survey_model(name: str, shape: tuple[int, ...]) -> tuple[str, str, tuple[str, ...]]:
    """Check that a model can be trained, and give a `Backbone`'s weights, structure and drawn from two builds of it."""
    build = find_model(name, shape)
    builds: list[nn.Module] = []

    def build_and_keep() -> nn.Module:
        builds.append(build())
        return builds[-1]

    Trainer(build_and_keep, shape, Recipe(), device="cpu").check()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(1)
        second = build()
    first = builds[0]

    facts = describe(first)
    other_facts = describe(second)
    names = facts.keys() | other_facts.keys()
    drawn = tuple(sorted(name for name in names if not _equal(facts.get(name), other_facts.get(name))))
    others = _stored_tensors(second)
    weights = {name: tensor for name, tensor in _stored_tensors(first).items() if _equal(tensor, others.get(name))}
    return digest_tensors(weights), _digest(facts, drawn), drawn


def checkpoint_files(model: Backbone) -> dict[str, np.ndarray] | None:
    """As arrays, which Ray copies to each node once. None for a model that is not a checkpoint."""
    if not is_checkpoint(model.name):
        return None
    weights = locate(model.name).weights()
    return {path.name: np.fromfile(path, np.uint8) for path in [*weights, *weights[0].parent.glob("*.json")]}


def _unpack(model: Backbone, files: Mapping[str, np.ndarray]) -> nn.Module:
    """Build a checkpoint from its files, once for all of a worker's trials. They are on disk only meanwhile."""
    if model not in _unpacked:
        _unpacked.clear()
        with tempfile.TemporaryDirectory(prefix="halrp-", ignore_cleanup_errors=True) as folder:
            for name, content in files.items():
                content.tofile(Path(folder, name))
            library = model.name.partition(":")[0]
            _unpacked[model] = find_model(f"{library}:{folder}", model.shape)()
    return _unpacked[model]


def verified(model: Backbone, checkpoint: Mapping[str, np.ndarray] | None = None) -> Callable[[], nn.Module]:
    """Builds `model`, and refuses a build that is not what was planned. Only the first is hashed in full."""
    build = partial(_unpack, model, checkpoint) if checkpoint else find_model(model.name, model.shape)
    first = ""

    def build_and_verify() -> nn.Module:
        nonlocal first
        built = build()
        facts = describe(built)
        quick = _digest(facts, model.drawn, quick=True)
        is_planned = quick == first if first else _digest(facts, model.drawn) == model.structure
        if not is_planned:
            raise InputError(
                f"The model {model.name} on {socket.gethostname()} has other weights, layers or attributes than when "
                "this sweep was planned. If a file that it reads has changed, run the sweep again."
            )
        first = quick
        return built

    return build_and_verify
