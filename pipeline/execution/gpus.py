"""Which of this machine's GPUs torch can use. It counts them through NVML, which also lists those that it cannot."""

import os
import re
import warnings

import torch

from halrp.errors import InputError
from pipeline.console import console


def _has_kernels(index: int) -> bool:
    """A build runs on the architectures that it was compiled for and on later ones. ROCm names them otherwise."""
    built = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    return not built or 10 * major + minor >= min(built)


def _survey() -> tuple[list[int], str]:
    """The usable GPUs, and why any other is not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count()
        if count and not torch.cuda.is_available():
            return [], str(caught[-1].message) if caught else "CUDA does not start: the driver may be too old."
        usable = [index for index in range(count) if _has_kernels(index)]
    too_old = [torch.cuda.get_device_name(index) for index in range(count) if index not in usable]
    return usable, f"It has no kernels for {', '.join(too_old)}." if too_old else ""


def usable_gpus(device: str) -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them, under the setting `run.device`."""
    if device == "cpu":
        return []
    usable, problem = _survey()
    if device == "cuda" and not usable:
        raise InputError(f"run.device: cuda, but torch {torch.__version__} can use no GPU here. {problem}".strip())
    if problem:
        console.print(f"Leaving out a GPU that torch {torch.__version__} cannot use. {problem}")
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [visible.split(",")[index] for index in usable]
    return [str(index) for index in usable]
