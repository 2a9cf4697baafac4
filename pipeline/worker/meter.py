"""Time and peak memory, as a trial would measure them if it shared no work with others."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch


@dataclass
class Peaks:
    """In bytes."""

    host: int = 0
    gpu: int | None = None


class Meter:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._borrowed_seconds = 0.0
        self._open: list[Peaks] = []

    def clock(self) -> float:
        return time.perf_counter() + self._borrowed_seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._borrowed_seconds -= time.perf_counter() - start

    def charge(self, seconds: float, peaks: Peaks) -> None:
        """Count work that was done elsewhere."""
        self._borrowed_seconds += seconds
        for own in self._open:
            own.host = max(own.host, peaks.host)
            if peaks.gpu is not None:
                own.gpu = max(own.gpu or 0, peaks.gpu)

    @contextmanager
    def peaks(self) -> Iterator[Peaks]:
        """Those of the block, known once it has ended. Blocks may be nested."""
        if self._open:
            self._read()
        self._reset()
        self._open.append(Peaks())
        try:
            yield self._open[-1]
            self._read()
        finally:
            self._open.pop()

    def _read(self) -> None:
        gpu = torch.cuda.max_memory_reserved(self.device) if self.device.type == "cuda" else None
        self.charge(0.0, Peaks(_host_peak(), gpu))

    def _reset(self) -> None:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)

    def gpu_total(self) -> int | None:
        return torch.cuda.get_device_properties(self.device).total_memory if self.device.type == "cuda" else None


def _host_peak() -> int:
    """Resident bytes: the peak since the reset on Linux, the present value elsewhere."""
    with suppress(OSError):
        match = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
        if match:
            return int(match[1]) * 1024
    return int(psutil.Process().memory_info().rss)
