"""Magnitude pruning of a task's low-rank factors."""

import torch

from halrp.network import Tensors


def prune(factors: Tensors, quantile: float | None, floor: float | None) -> Tensors:
    """Zero the entries at or below the `quantile` of all the factors' magnitudes, and those at or below `floor`."""
    threshold = floor or 0.0
    if quantile is not None:
        magnitudes = torch.cat([factor.flatten() for factor in factors.values()]).abs()
        position = int(quantile * (len(magnitudes) - 1)) + 1
        threshold = max(threshold, float(magnitudes.kthvalue(position).values))
    return {name: torch.where(factor.abs() > threshold, factor, 0.0) for name, factor in factors.items()}
