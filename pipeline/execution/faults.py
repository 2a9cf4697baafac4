"""Tell apart the failures of a trial that another try can overcome from those that would only come again."""

import errno
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from halrp.errors import DivergenceError, InputError
from halrp.training.hardware import is_out_of_memory

Fault = Literal["memory", "crash", "outage", "disk", "bug"]

_BROKEN_GPU = ("uncorrectable ecc", "uncorrectable nvlink", "busy or unavailable")


@dataclass(frozen=True)
class Failure:
    fault: Fault
    cause: str
    details: str = ""


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _fault(error: BaseException) -> Fault:
    text = str(error).lower() if isinstance(error, RuntimeError) else ""
    number = error.errno if isinstance(error, OSError) else None
    if is_out_of_memory(error) or number == errno.ENOMEM:
        return "memory"
    if any(words in text for words in _BROKEN_GPU):
        return "crash"
    if number in (errno.ENOSPC, errno.EDQUOT):
        return "disk"
    if isinstance(error, ConnectionError | TimeoutError) or number == errno.ESTALE:
        return "outage"
    return "bug"


def failure_of(error: BaseException) -> Failure:
    """A fault may come wrapped in another error, as in "the model cannot take inputs of this shape"."""
    for inner in _with_causes(error):
        if (fault := _fault(inner)) != "bug":
            return Failure(fault, f"{type(inner).__name__}: {inner}", "".join(traceback.format_exception(error)))
    if isinstance(error, InputError | DivergenceError):
        return Failure("bug", str(error))
    return Failure("bug", f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def failure_of_worker(text: str) -> Failure:
    """From what Ray says of a worker that has gone."""
    if "low on memory" in text or "OutOfMemoryError" in text:
        return Failure("memory", "its node ran out of memory", text)
    return Failure("crash", "its worker or node died", text)
