"""Bring a user's tensors, arrays, Dataset, images or files into one tensor of inputs and one list of labels."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from halrp.data.examples import Label
from halrp.data.labels import as_labels
from halrp.errors import InputError

Fields = Mapping[str, Any]  # of a `Reading`
Shape = tuple[int, ...]

_CHANNELS = (1, 3, 4)
_INPUT_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "class")


@dataclass(frozen=True)
class Gathered:
    inputs: Tensor
    labels: Any = None
    reading: dict[str, Any] = field(default_factory=dict)  # how the inputs were made from images, if they were
    notes: list[str] = field(default_factory=list)  # for the user, on files that were passed over


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _is_image(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")  # whoever holds a PIL image has imported it
    return _is_path(value) or (pillow is not None and isinstance(value, pillow.Image))


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind not in "OU")


def _unwrapped(data: Any) -> Any:
    """A pandas object's values, by position."""
    return data.to_numpy() if hasattr(data, "to_numpy") else data


def _is_indexed(data: Any) -> bool:
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, Mapping | IterableDataset)


def _pair(item: Any) -> tuple[Any, Any]:
    """An item's input, and its label or None."""
    if isinstance(item, Mapping):
        inputs = [item[key] for key in _INPUT_KEYS if key in item]
        if not inputs:
            raise InputError(f"An item must have one of the keys {', '.join(_INPUT_KEYS)}, but has {list(item)}.")
        return inputs[0], next((item[key] for key in _LABEL_KEYS if key in item), None)
    if isinstance(item, list | tuple) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def is_image_files(data: Any) -> bool:
    """Whether gathering it needs a reading. An `IterableDataset` is not looked into, as that could use an item up."""
    if _is_image(data):
        return True
    data = _unwrapped(data)
    return not _is_array(data) and _is_indexed(data) and len(data) > 0 and _is_image(_pair(data[0])[0])


def _files() -> ModuleType:
    if find_spec("PIL") is None:
        raise InputError("Reading image files needs Pillow: pip install pillow")
    from halrp.data import files

    return files


def _decoded(sources: Any, names: list[str], reading: Fields | None) -> Gathered:
    if not reading:
        raise InputError("This task takes tensors or numpy arrays, not image files or PIL images.")
    images, fields = _files().decode(sources, names, reading)
    return Gathered(torch.from_numpy(images).permute(0, 3, 1, 2), reading=fields)


def _tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    if not _is_array(values):
        raise InputError(
            f"Inputs must be tensors or numpy arrays, PIL images or paths, or a list or Dataset of those, "
            f"not {type(values).__name__}."
        )
    return torch.from_numpy(np.require(values, None, ["C", "W"]))


def _stacked(items: Iterator[Any]) -> Tensor:
    inputs = [_tensor(item) for item in items]
    shapes = sorted({tuple(each.shape) for each in inputs})
    if len(shapes) != 1:
        raise InputError(f"The data set's inputs must have one shape, but have {shapes[:3] or 'no items'}.")
    if len({each.dtype == torch.uint8 for each in inputs}) > 1:
        raise InputError("The data set's inputs mix uint8 and other types, whose scales differ.")
    return torch.stack(inputs)


def _from_items(data: Any, reading: Fields | None) -> Gathered:
    """Every item, once. Images are reduced as they come, since all of them at full size may not fit in memory."""
    count = len(data)
    first: tuple[Any, Any] = _pair(data[0]) if count else (None, None)
    labels = []
    names = [f"item {index}" for index in range(count)]
    are_images = _is_image(first[0])

    def inputs() -> Iterator[Any]:
        for index in range(count):
            value, label = _pair(data[index]) if index else first
            if _is_image(value) != are_images:
                raise InputError(f"Item {index} is a {type(value).__name__}, and item 0 a {type(first[0]).__name__}.")
            if _is_path(value):
                value = str(Path(value).expanduser())
                names[index] = value
            labels.append(label)
            yield value

    gathered = _decoded(inputs(), names, reading) if are_images else Gathered(_stacked(inputs()))
    return replace(gathered, labels=None if any(label is None for label in labels) else labels)


def _from_path(path: Path, reading: Fields | None, split: str | None) -> Gathered:
    """With a `split`, the path must give the labels as well."""
    if split is None:
        sources, names = _files().images_under([path])
        return _decoded(sources, names, reading)
    listing = _files().one_split(path, split)
    gathered = _decoded(listing.images, listing.names, reading)
    gathered = replace(gathered, labels=[place.label for place in listing.places], notes=listing.notes)
    if split == "train" and any(place.split for place in listing.places):
        return _without_copies(gathered, _files().held_out(path))
    return gathered


def _without_copies(gathered: Gathered, held_out: Any) -> Gathered:
    """A test image is never trained on, even where the training folder has a copy of it."""
    if not held_out.places:
        return gathered
    tested = {
        hash(image.numpy().tobytes()) for image in _decoded(held_out.images, held_out.names, gathered.reading).inputs
    }
    rows = [row for row, image in enumerate(gathered.inputs) if hash(image.numpy().tobytes()) not in tested]
    if len(rows) == len(gathered.inputs):
        return gathered
    note = f"Left out {len(gathered.inputs) - len(rows)} copies of test or validation images."
    labels = [gathered.labels[row] for row in rows]
    return replace(gathered, inputs=gathered.inputs[rows], labels=labels, notes=[*gathered.notes, note])


def _channels_first(inputs: Tensor, shape: Shape | None) -> Tensor:
    """Images as (N, C, H, W). The `shape` that is expected of one input settles what its own shape leaves open."""
    given = tuple(inputs.shape[1:])
    if given == shape:
        return inputs
    if len(given) == 2 and (shape == (1, *given) or inputs.dtype == torch.uint8):
        return inputs.unsqueeze(1)
    if len(given) == 3:
        height, width, channels = given
        if shape == (channels, height, width) or (channels in _CHANNELS and min(height, width) > max(_CHANNELS)):
            return inputs.permute(0, 3, 1, 2)
    return inputs


def _check(inputs: Tensor) -> None:
    if inputs.dim() < 2:
        raise InputError(f"Inputs must be a batch, with a row per example, but have shape {tuple(inputs.shape)}.")
    if inputs.dtype != torch.uint8 and not inputs.is_floating_point():
        raise InputError(f"Inputs must be uint8 or floating point, not {inputs.dtype}.")
    if inputs.is_floating_point() and not inputs.isfinite().all():
        raise InputError("The inputs hold values that are not finite.")


def _gather(data: Any, reading: Fields | None, shape: Shape | None, split: str | None) -> Gathered:
    if _is_path(data):
        return _from_path(Path(data).expanduser(), reading, split)
    if _is_image(data):
        data = [data]
    elif isinstance(data, IterableDataset):
        data = list(iter(data))
    data = _unwrapped(data)
    gathered = _from_items(data, reading) if _is_indexed(data) and not _is_array(data) else Gathered(_tensor(data))
    if gathered.reading:
        return gathered
    _check(gathered.inputs)
    return replace(gathered, inputs=_channels_first(gathered.inputs, tuple(shape) if shape else None))


def gather(
    data: Any, labels: Any = None, reading: Fields | None = None, *, shape: Shape | None = None
) -> tuple[Tensor, Any]:
    """The inputs, and the labels as they came: `labels`, else a Dataset's own, else None.

    `reading` turns image files and PIL images into inputs. A folder stands for all images under it, in order of name.
    `shape` is that of one input, where it is known.
    """
    gathered = _gather(data, reading, shape, None)
    return gathered.inputs, gathered.labels if labels is None else labels


def gather_task(
    data: Any, labels: Any, reading: Fields | None = None, *, shape: Shape | None = None, split: str = "train"
) -> Gathered:
    """As `gather`, with a checked list of labels. A folder gives its own, and only the images of `split`."""
    gathered = _gather(data, reading, shape, split if labels is None else None)
    labels = gathered.labels if labels is None else labels
    if labels is None:
        raise InputError("Labels are missing. Give them after the inputs, or use a Dataset of (input, label) pairs.")
    labels = as_labels(labels)
    if len(labels) != len(gathered.inputs) or not labels:
        raise InputError(f"There are {len(gathered.inputs)} inputs and {len(labels)} labels.")
    return replace(gathered, labels=labels)


def gather_labelled(
    data: Any, labels: Any, reading: Fields | None = None, *, shape: Shape | None = None, split: str = "train"
) -> tuple[Tensor, list[Label]]:
    gathered = gather_task(data, labels, reading, shape=shape, split=split)
    return gathered.inputs, gathered.labels
