"""The form in which a sweep's inputs reach the workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.worker.trial import Inputs


@dataclass(frozen=True)
class _OnDisk:
    """Images in a file. It is mapped only while rows are copied, so they never add up in a worker's memory."""

    path: str
    nbytes = 0  # to send

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")[rows]


def _by_path(name: str, array: np.ndarray) -> Any:
    if isinstance(array, np.memmap) and name.endswith("_images"):
        return _OnDisk(str(array.filename))
    return np.asarray(array)


def _converted(inputs: Inputs, convert: Callable[[str, np.ndarray], Any]) -> Inputs:
    sources = {}
    for source, arrays in inputs.sources.items():
        sources[source] = {name: convert(name, array) for name, array in arrays.items()}
    return replace(inputs, sources=sources)


def for_this_machine(inputs: Inputs) -> Inputs:
    return _converted(inputs, _by_path)


def for_cluster(inputs: Inputs) -> Inputs:
    """Plain arrays, a pretrained model's files among them, which Ray copies to each node once and maps into workers."""
    return _converted(inputs.for_cluster(), lambda _, array: np.asarray(array))


def bytes_to_send(inputs: Inputs) -> int:
    return sum(array.nbytes for arrays in (inputs.rows, *inputs.sources.values()) for array in arrays.values())
