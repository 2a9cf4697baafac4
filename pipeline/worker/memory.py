"""Peak memory over a step, on the host and on the GPU."""

import re
from contextlib import suppress
from pathlib import Path

import psutil
import torch


def reset_peaks(device: torch.device) -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def host_peak() -> int:
    """Resident bytes: the peak since the reset on Linux, the present value elsewhere."""
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    return int(psutil.Process().memory_info().rss)


def gpu_peak(device: torch.device) -> int | None:
    return torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None


def gpu_total(device: torch.device) -> int | None:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
