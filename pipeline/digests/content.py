"""Content digests, which name trials, tensors and prepared data."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

LENGTH = 32  # hexadecimal digits of SHA-256


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:LENGTH]


def digest(*values: Any) -> str:
    """Of anything that JSON can hold. The order of a mapping's keys does not count."""
    return digest_bytes(json.dumps(values, sort_keys=True).encode())


def digest_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    total = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        total.update(f"{name} {array.dtype.str} {array.shape}".encode())
        total.update(array.data)
    return total.hexdigest()[:LENGTH]
