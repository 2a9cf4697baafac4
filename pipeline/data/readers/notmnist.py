"""Read the five-dataset benchmark's notMNIST, which is published as two pickles, without running anything in them."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from halrp.data.layouts.archives import open_zip
from pipeline.data.source import Arrays, Decoded

CLASSES = list("ABCDEFGHIJ")
MAX_UNPACKED_BYTES = 256 << 20
_NUMPY = {"_reconstruct", "ndarray", "dtype"}


class _Call:
    """Stands in for what a pickle names, and only notes its arguments. Even numpy's own can build object arrays."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module.partition(".")[0] == "numpy" and name in _NUMPY) or (module, name) == ("_codecs", "encode"):
            return type(name, (_Call,), {})
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only arrays are allowed")


def _array(call: _Call) -> np.ndarray:
    _, shape, dtype, fortran, data = call.state
    data = data.arguments[0] if isinstance(data, _Call) else data  # protocol 2 holds bytes as text
    if dtype.arguments[0] != "u1":
        raise ValueError("its arrays must be uint8")
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, np.uint8)
    return values.reshape(shape, order="F" if fortran else "C")


def decode_notmnist(path: Path) -> Decoded:
    arrays: Arrays = {}
    with open_zip(path, MAX_UNPACKED_BYTES) as archive:
        for split in ("train", "test"):
            member = f"notmnist_{split}.pkl"
            try:
                content = _Unpickler(io.BytesIO(archive.read(member)), encoding="latin1").load()
                images, labels = _array(content["features"]), _array(content["labels"]).ravel()
            except (pickle.UnpicklingError, LookupError, AttributeError, TypeError) as error:
                raise ValueError(f"{member} must be a pickled dict of `features` and `labels`: {error}") from error
            if images.shape != (len(labels), 1, 32, 32) or (labels >= len(CLASSES)).any():
                raise ValueError(f"{member} must hold N x 1 x 32 x 32 features and N labels below {len(CLASSES)}")
            arrays |= {f"{split}_images": images.reshape(-1, 32, 32, 1), f"{split}_labels": labels.astype(np.int64)}
    return CLASSES, arrays
