"""The form in which a source's arrays reach the workers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.source import Arrays


@dataclass(frozen=True)
class _OnDisk:
    """Images in a file. It is mapped only while rows are copied, so they never add up in a worker's memory."""

    path: str
    nbytes = 0  # to send

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")[rows]


def for_workers(arrays: Arrays, same_machine: bool) -> dict[str, Any]:
    """On a cluster: plain arrays, which Ray copies to each node once and maps into its workers."""
    return {
        name: _OnDisk(str(array.filename))
        if same_machine and isinstance(array, np.memmap) and name.endswith("_images")
        else np.asarray(array)
        for name, array in arrays.items()
    }
