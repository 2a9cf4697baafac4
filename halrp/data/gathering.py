"""Bring a user's tensors, arrays or Dataset into one tensor of inputs and one list of labels."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from halrp.data.examples import Label
from halrp.errors import InputError

_CHANNELS = (1, 3, 4)


def _tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor | np.ndarray):
        raise InputError(f"Inputs must be tensors or numpy arrays, not {type(values).__name__}.")
    return values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.require(values, None, ["C", "W"]))


def _label(value: Any) -> Label:
    value = value.item() if isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0 else value
    if not isinstance(value, Integral | str):
        raise InputError(f"A label must be a whole number or a name, not {value!r:.60}.")
    return value if isinstance(value, str) else int(value)


def _read(data: Any) -> tuple[Tensor, list[Any] | None]:
    """Every item of a Dataset, once. An item is an input, or an input and its label."""
    items = list(data) if isinstance(data, IterableDataset) else [data[index] for index in range(len(data))]
    rows = [item if isinstance(item, list | tuple) else (item,) for item in items]
    inputs = [_tensor(row[0]) for row in rows]
    if len(shapes := {tuple(each.shape) for each in inputs}) != 1:
        raise InputError(f"The data set's inputs must have one shape, but have {sorted(shapes)[:3] or 'no items'}.")
    return torch.stack(inputs), [row[1] for row in rows] if all(len(row) > 1 for row in rows) else None


def _checked(inputs: Tensor) -> Tensor:
    if inputs.dim() < 2:
        raise InputError(f"Inputs must be a batch, with a row per example, but have shape {tuple(inputs.shape)}.")
    if inputs.dtype != torch.uint8 and not inputs.is_floating_point():
        raise InputError(f"Inputs must be uint8 or floating point, not {inputs.dtype}.")
    if inputs.is_floating_point() and not inputs.isfinite().all():
        raise InputError("The inputs hold values that are not finite.")
    if inputs.dtype == torch.uint8 and inputs.dim() == 4 and inputs.shape[3] in _CHANNELS and inputs.shape[1] > 4:
        raise InputError(f"Images must be (N, C, H, W), but are {tuple(inputs.shape)}. Permute them by (0, 3, 1, 2).")
    return inputs


def gather(data: Any, labels: Any = None) -> tuple[Tensor, Any]:
    """The inputs, and the labels as they came: `labels`, else a Dataset's own, else None."""
    inputs, own = _read(data) if isinstance(data, Dataset | list) else (_tensor(data), None)
    return _checked(inputs), own if labels is None else labels


def gather_labelled(data: Any, labels: Any) -> tuple[Tensor, list[Label]]:
    inputs, labels = gather(data, labels)
    if labels is None:
        raise InputError("Labels are missing. Give them after the inputs, or use a Dataset of (input, label) pairs.")
    labels = [_label(label) for label in (labels.tolist() if hasattr(labels, "tolist") else labels)]
    if len(labels) != len(inputs) or not labels:
        raise InputError(f"There are {len(inputs)} inputs and {len(labels)} labels.")
    if len(set(map(type, labels))) > 1:
        raise InputError("The labels mix numbers and names.")
    return inputs, labels
