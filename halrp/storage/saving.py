"""A saved model: one safetensors file, with a description in JSON as its metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from halrp.data.examples import Label
from halrp.errors import InputError
from halrp.inputs import Range
from halrp.network import Tensors
from halrp.storage.atomic import write_atomically

FORMAT = 2


@dataclass(frozen=True)
class TaskInfo:
    """What it takes to use a learned task."""

    classes: list[Label]  # by output
    shape: tuple[int, ...]  # of one input, before the transform
    transform: dict[str, Any]  # the fields of `Resizing`
    reading: dict[str, Any] = field(default_factory=dict)  # how an image file becomes an input, where that is known
    alias: str = ""
    values: Range | None = None  # of its training inputs, where that is known

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if self.values is not None:
            object.__setattr__(self, "values", tuple(self.values))
        elif self.reading:
            object.__setattr__(self, "values", (0.0, 1.0))


@dataclass(frozen=True)
class Description:
    """A `model` or `method` of the user's own is named here, and that name is shown and never imported."""

    model: str
    method: str
    shape: tuple[int, ...]  # of the model's input
    pretrained: bool
    seed: int
    recipe: dict[str, Any]
    settings: dict[str, Any]
    tasks: dict[str, TaskInfo]
    tensors: dict[str, list[int]] | None = None  # the model's shapes, by name
    identify: bool = False  # its tasks keep what answering without the task needs
    frozen: list[str] | None = None  # its parameters that never train
    probe: list[list[float]] | None = None  # the first task's logits on fixed inputs, to know the model's code again
    architecture: dict[str, Any] | None = None  # of a checkpoint whose weights the file holds
    base_digest: str = ""  # of a checkpoint whose weights the file leaves out,
    omitted: dict[str, list[str]] = field(default_factory=dict)  # and the names that they have in each part


def save(path: Path, description: Description, parts: Mapping[str, Tensors]) -> None:
    tensors = {
        f"{index}/{name}": tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for index, part in enumerate(parts.values())
        for name, tensor in part.items()
    }
    about = {"version": FORMAT, "parts": list(parts), "description": asdict(description)}
    write_atomically(path, safetensors.torch.save(tensors, {"halrp": json.dumps(about)}))


def _from_format_1(info: TaskInfo) -> TaskInfo:
    """There, inputs other than images were normalised by the first channel's values, and never permuted."""
    if len(info.shape) == 3:
        return info
    first = {name: info.transform[name][:1] for name in ("mean", "std") if name in info.transform}
    return replace(info, transform=info.transform | first | {"permutation": None})


def load(path: Path) -> tuple[Description, dict[str, Tensors]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["halrp"])
            if about["version"] not in range(1, FORMAT + 1):
                raise InputError(f"{path} has format {about['version']}, and this halrp reads up to {FORMAT}. Upgrade.")
            parts: dict[str, Tensors] = {part: {} for part in about["parts"]}
            for key in file.keys():  # noqa: SIM118  (it is no mapping)
                index, _, name = key.partition("/")
                parts[about["parts"][int(index)]][name] = file.get_tensor(key)
        tasks = {name: TaskInfo(**info) for name, info in about["description"]["tasks"].items()}
        if about["version"] == 1:
            tasks = {name: _from_format_1(info) for name, info in tasks.items()}
        if not tasks or not {"shared", "memory", *(f"task/{name}" for name in tasks)} <= set(parts):
            raise ValueError("a part is missing")
        return Description(**about["description"] | {"tasks": tasks}), parts
    except InputError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a model that halrp saved: {error}") from error
