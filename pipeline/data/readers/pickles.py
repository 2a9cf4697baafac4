"""Read the arrays of bytes, lists and dicts in a pickle, without running anything that it names."""

import io
import pickle
from typing import Any

import numpy as np

ERRORS = (
    pickle.UnpicklingError,
    EOFError,
    LookupError,
    AttributeError,
    TypeError,
)  # of a pickle that holds other things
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


def load_inert(content: bytes) -> Any:
    """Arrays come back as stand-ins, for `as_array`."""
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()


def as_array(call: _Call) -> np.ndarray:
    _, shape, dtype, fortran, data = call.state
    data = data.arguments[0] if isinstance(data, _Call) else data  # protocol 2 holds bytes as text
    if dtype.arguments[0] != "u1":
        raise ValueError("its arrays must be uint8")
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, np.uint8)
    return values.reshape(shape, order="F" if fortran else "C")
