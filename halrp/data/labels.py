"""Labels as people hold them, brought to one whole number or name per example."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from halrp.errors import InputError


def _plain(values: Any) -> Any:
    """Without the types of torch, numpy and pandas."""
    if hasattr(values, "to_numpy"):
        values = values.to_numpy()
    return values.tolist() if hasattr(values, "tolist") else values


def _from_row(row: list[Any] | tuple[Any, ...]) -> Any:
    row = [_plain(value) for value in row]
    if len(row) == 1:
        return row[0]
    if row.count(1) != 1 or row.count(0) != len(row) - 1:
        raise InputError(f"An example has one label each, or a one-hot row, but one has {row!r:.60}.")
    return row.index(1)


def as_label(value: Any) -> int | str:
    value = _plain(value)
    if isinstance(value, list | tuple):
        value = _from_row(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value
    if isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise InputError(f"A label must be a whole number or a name, not {value!r:.60}.")


def as_labels(labels: Any) -> list[int | str]:
    """From a sequence, array, tensor or Series of labels, of rows with one label each, or of one-hot rows."""
    if isinstance(labels, np.ndarray) and labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf":
        one_hot = (labels == 1).sum(1) == 1
        if one_hot.all() and np.count_nonzero(labels) == len(labels):
            return labels.argmax(1).tolist()  # without a Python number for every class of every row
    values = _plain(labels)
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"Labels must be a sequence with one for each input, not {values!r:.60}.")
    found = [as_label(value) for value in values]
    if len(set(map(type, found))) > 1:
        raise InputError("The labels mix numbers and names.")
    return found
