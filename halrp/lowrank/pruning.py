"""Magnitude pruning of a task's low-rank factors."""

import torch
from torch import Tensor

from halrp.network import Tensors


def prune(factors: Tensors, quantile: float | None, floor: float | None) -> Tensors:
    """Zero the entries at or below the `quantile` of all the factors' magnitudes, and those at or below `floor`."""
    threshold: float | Tensor = floor or 0.0
    if quantile is not None:
        magnitudes = torch.cat([factor.flatten() for factor in factors.values()]).abs()
        position = int(quantile * (len(magnitudes) - 1)) + 1
        # On a GPU, kthvalue keeps one block of threads busy.
        found = magnitudes.sort().values[position - 1] if magnitudes.is_cuda else magnitudes.kthvalue(position).values
        threshold = found.clamp(min=floor or 0.0)
    return {name: torch.where(factor.abs() > threshold, factor, 0.0) for name, factor in factors.items()}
