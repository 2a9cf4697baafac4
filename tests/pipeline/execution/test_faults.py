import errno

import pytest
import torch

from halrp.errors import DivergenceError, InputError
from pipeline.execution.faults import failure_of
from pipeline.store.files import StoreUnavailable

FAULTS = [
    (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "memory"),
    (torch.AcceleratorError("CUDA error: out of memory"), "memory"),
    (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), "memory"),
    (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), "memory"),
    (RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED"), "memory"),
    (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"), "memory"),
    (MemoryError(), "memory"),
    (torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered"), "crash"),
    (StoreUnavailable("s3://lab/store: 503 Slow Down"), "outage"),
    (TimeoutError(), "outage"),
    (OSError(errno.ENOSPC, "No space left on device"), "disk"),
]


@pytest.mark.parametrize(("error", "fault"), FAULTS)
def test_a_fault_is_known_also_inside_another_error(error, fault):
    wrapped = InputError("The model cannot take inputs of shape (3, 32, 32)")
    wrapped.__cause__ = error
    for failure in (failure_of(error), failure_of(wrapped)):
        assert (failure.fault, failure.cause) == (fault, f"{type(error).__name__}: {error}")


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        PermissionError(errno.EACCES, "Access denied"),
        KeyError("out of memory"),
        SystemExit(3),
    ],
)
def test_what_would_only_come_again_is_a_bug_with_its_traceback(error):
    failure = failure_of(error)
    assert failure.fault == "bug" and type(error).__name__ in failure.details


def test_our_own_errors_are_one_message():
    failure = failure_of(DivergenceError("The loss is not finite."))
    assert (failure.fault, failure.cause, failure.details) == ("bug", "The loss is not finite.", "")
