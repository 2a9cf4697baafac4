"""What the machine offers: devices, fast number formats and its memory allocator."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel

from halrp.errors import InputError
from halrp.kernels.processor import cpu_info

_FIRST_WITH_BFLOAT16 = (8, 0)  # compute capability: Ampere
# torch raises OutOfMemoryError only from its own allocator. CUDA and its libraries say it in a RuntimeError's text.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "_alloc_failed", "_allocation_failed", "std::bad_alloc")
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_recycling = threading.Lock()


def pick_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device: {name!r} is not known. Use auto, cpu, cuda or cuda:N.") from error
    if device.type in ("mps", "xpu"):
        raise InputError(f"device: {name!r} is not supported, as its randomness is not seeded. Use cpu or cuda.")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device: {name!r} was asked for, but this torch ({torch.__version__}) sees no GPU.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """On a GPU: float32 that is not TF32, and kernels that repeat bit for bit, or rounding would pass for OPD.

    An operation that has no such kernel still runs, and torch warns of it each time. Fused attention would then
    choose a backward pass that does not repeat, so it is off. The process's settings are put back.
    """
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    wanted: list[tuple[Any, str, Any]] = [
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        (cudnn.conv, "fp32_precision", "ieee"),
        (cudnn.rnn, "fp32_precision", "ieee"),
        (cudnn, "benchmark", False),
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ]
    with ExitStack() as restoring:
        for holder, name, value in wanted:
            restoring.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        if not torch.are_deterministic_algorithms_enabled():
            restoring.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        if torch.is_deterministic_algorithms_warn_only_enabled():
            restoring.enter_context(sdpa_kernel(SDPBackend.MATH))
            restoring.callback(torch.set_warn_always, torch.is_warn_always_enabled())
            torch.set_warn_always(True)
        yield


def fastest_precision(name: str = "auto") -> str:
    """bfloat16 on a device with instructions for it. It is emulated, and slower, on the others.

    `cuda` without an index stands for all of this machine's GPUs, since a trial may be given any.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return "bfloat16" if _has_bfloat16(torch.device(name)) else "float32"


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpu_info().get("flags", "").split())
    if device.type != "cuda" or torch.version.hip or not torch.cuda.is_available():  # ROCm numbers its GPUs otherwise
        return False
    indices = range(torch.cuda.device_count()) if device.index is None else [device.index]
    return all(torch.cuda.get_device_capability(index) >= _FIRST_WITH_BFLOAT16 for index in indices)


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower() if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(words in text for words in _OUT_OF_MEMORY)


@contextmanager
def recycled_memory() -> Iterator[None]:
    """Make glibc keep freed blocks, so that a step does not fault its activations in again page by page.

    This is a setting of the whole process, so only a process of halrp's own makes it. The outermost use hands them
    back when it ends.
    """
    libc: Any = ctypes.CDLL(None) if platform.system() == "Linux" else None
    if not hasattr(libc, "malloc_trim") or not _recycling.acquire(blocking=False):
        yield
        return
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # The values that glibc's own adaptive thresholds settle at under large allocations.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
        _recycling.release()
