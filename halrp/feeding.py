"""How a `Learner` brings each task's data to its model, when the user says nothing of it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from halrp.data.examples import Examples, Label, Transform
from halrp.data.gathering import Gathered, gather, gather_task, is_image_files
from halrp.errors import InputError
from halrp.inputs import Resizing, as_learned, range_of, rescaled, white_of
from halrp.registry import is_built_in, stated_by
from halrp.storage.saving import TaskInfo

_SIDE_FROM_SCRATCH = 32  # at which image files are read for a model that states no size
_SIDE_PRETRAINED = 224
_LARGEST_SIDE = 64  # that a built-in network is given: its linear layers grow with the image


@dataclass(frozen=True)
class FedTask:
    info: TaskInfo
    examples: Examples
    shape: tuple[int, ...]  # of one input, as the model gets it
    notes: list[str]  # on files that were passed over


@dataclass(frozen=True)
class Feeding:
    model: Any
    pretrained: bool
    image_size: int | None
    bit_depth: int | None

    def new_task(self, data: Any, labels: Any, transform: Transform | None, first: TaskInfo | None) -> FedTask:
        """Later tasks are fed like the `first`."""
        if transform is not None and type(transform) not in (Transform, Resizing):
            raise InputError("transform must be a halrp.Transform. Apply any other to the inputs beforehand.")
        reading = self._reading(first, is_image_files(data))
        gathered = gather_task(data, labels, reading, shape=first.shape if first else None)
        inputs = gathered.inputs
        classes = sorted(set(gathered.labels))
        info = TaskInfo(classes, tuple(inputs.shape[1:]), {}, _reading_of(gathered), values=range_of(inputs))
        fields = self._like(first, info) if first else self._as_stated(info)
        if transform is not None:
            fields = {"size": fields.get("size")} | asdict(transform)
        info = replace(info, transform=fields)
        shape = _fed_shape(info)
        outputs = {label: output for output, label in enumerate(classes)}
        targets = torch.tensor([outputs[label] for label in gathered.labels], device=inputs.device)
        resizing = Resizing(**fields)
        return FedTask(info, Examples(resizing.shrunk(inputs), targets, resizing), shape, gathered.notes)

    def _reading(self, first: TaskInfo | None, ask_model: bool) -> dict[str, Any] | None:
        if first is not None:
            if len(first.shape) != 3 or first.shape[0] not in (1, 3):
                return None
            reading = _reading_to(_fed_shape(first))
        else:
            side = self.image_size or (_SIDE_PRETRAINED if self.pretrained else _SIDE_FROM_SCRATCH)
            if ask_model and self.image_size is None:
                side = stated_by(self.model, (3, side, side)).get("size", side)
            reading = _reading_to((3, side, side))
        return reading | ({"bit_depth": self.bit_depth} if self.bit_depth else {})

    def _as_stated(self, info: TaskInfo) -> dict[str, Any]:
        if len(info.shape) != 3:
            return stated_by(self.model, info.shape)
        side = self.image_size
        fields = stated_by(self.model, (info.shape[0], side, side) if side else info.shape)
        if side is None and is_built_in(self.model) and max(info.shape[1:]) > _LARGEST_SIDE:
            side = _LARGEST_SIDE
        if side is not None:
            fields["size"] = side
        is_for_unit_pixels = "std" in fields and max(fields["std"]) <= 1
        return rescaled(fields, _white(info) or 1) if is_for_unit_pixels else fields

    @staticmethod
    def _like(first: TaskInfo, info: TaskInfo) -> dict[str, Any]:
        """Pixels reach the model alike, whether their white is 1 or 255."""
        fields = first.transform | {"permutation": None}
        if len(info.shape) == len(first.shape) == 3 and (info.shape[0], first.shape[0]) == (1, 3):
            fields["channels"] = 3
        white = _white(info)
        first_white = _white(first)
        return rescaled(fields, white / first_white) if white and first_white else fields


def _white(info: TaskInfo) -> float | None:
    return white_of(info.values) if info.values and len(info.shape) == 3 else None


def _reading_to(shape: tuple[int, ...]) -> dict[str, Any]:
    """The reading that gives an image file this shape."""
    channels, height, width = shape
    return {"height": height, "width": width, "mode": "L" if channels == 1 else "RGB"}


def _reading_of(gathered: Gathered) -> dict[str, Any]:
    shape = gathered.inputs.shape[1:]
    if gathered.reading or gathered.inputs.dtype != torch.uint8 or len(shape) != 3 or shape[0] not in (1, 3):
        return gathered.reading
    return _reading_to(shape)


def _fed_shape(info: TaskInfo) -> tuple[int, ...]:
    """Of one of the task's inputs, as the model gets it."""
    transform = Resizing(**info.transform)
    try:
        return tuple(transform(torch.zeros(1, *info.shape)).shape[1:])
    except ValueError as error:
        raise InputError(f"Inputs of shape {info.shape} do not have the channels of {transform}.") from error


def _fitted(task: str, info: TaskInfo, inputs: Tensor) -> Tensor:
    shape = tuple(inputs.shape[1:])
    is_resized = info.transform.get("size") and info.transform.get("permutation") is None
    if shape != info.shape and not (is_resized and len(shape) == len(info.shape) == 3 and shape[0] == info.shape[0]):
        raise InputError(f"Task {task!r} takes a batch of inputs of shape {info.shape}, not {shape}.")
    return as_learned(inputs, info.values, task)


def _reading_for(info: TaskInfo) -> dict[str, Any]:
    """A task that was learned on plain pixels can take image files, whatever type those pixels had."""
    if info.reading or not _white(info) or info.shape[0] not in (1, 3):
        return info.reading
    return _reading_to(info.shape)


def inputs_for(task: str, info: TaskInfo, data: Any) -> Tensor:
    inputs, _ = gather(data, None, _reading_for(info), shape=info.shape)
    return _fitted(task, info, inputs)


def labelled_for(task: str, info: TaskInfo, data: Any, labels: Any) -> tuple[Tensor, list[Label]]:
    """A folder with splits gives its test images. A folder's names are text, so `7` and "7" are one class."""
    gathered = gather_task(data, labels, _reading_for(info), shape=info.shape, split="test")
    classes = {str(label): label for label in info.classes}
    unknown = [label for label in gathered.labels if str(label) not in classes]
    if unknown:
        raise InputError(f"Task {task!r} has no class {min(unknown)!r}, only {info.classes!r:.200}.")
    return _fitted(task, info, gathered.inputs), [classes[str(label)] for label in gathered.labels]


def _effect(info: TaskInfo) -> list[float]:
    """What the task's transform does to pixels from 0 to 1."""
    transform = Resizing(**rescaled(info.transform, 1 / (_white(info) or 1)))
    permutation = -1 if transform.permutation is None else transform.permutation
    return [permutation, *(round(value, 6) for value in (*transform.mean, *transform.std))]


def examples_for_all(tasks: Mapping[str, TaskInfo], data: Any) -> Examples:
    """Inputs of any task, as all of them take theirs. The labels mean nothing."""
    name = max(sorted(tasks), key=lambda each: tasks[each].shape[0])  # colour, where any task has it
    for other, info in tasks.items():
        if _effect(info) != _effect(tasks[name]):
            raise InputError(
                f"Tasks {name!r} and {other!r} normalise or permute their inputs differently, "
                "so an input cannot be read without its task. Name the task."
            )
    inputs = inputs_for(name, tasks[name], data)
    labels = torch.zeros(len(inputs), dtype=torch.long, device=inputs.device)
    return Examples(inputs, labels, Resizing(**tasks[name].transform))
