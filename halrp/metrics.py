"""The paper's metrics. `matrix[t, i]` is the accuracy, after step t, on the i-th task learned."""

import numpy as np
from numpy.typing import ArrayLike


def acc(matrix: ArrayLike) -> float:
    """The mean final accuracy."""
    return float(np.asarray(matrix)[-1].mean())


def bwt(matrix: ArrayLike) -> float:
    """The mean drop from just after learning to the end, over all T tasks. Positive means forgetting."""
    values = np.asarray(matrix)
    return float((values.diagonal() - values[-1]).mean())


def opd(final: ArrayLike) -> np.ndarray:
    """Each task's order disparity, from `final[order, seed, task]` with tasks by identity. NaN for one order."""
    by_order = np.asarray(final, dtype=float).mean(axis=1)
    return np.ptp(by_order, axis=0) if len(by_order) > 1 else np.full(by_order.shape[1], np.nan)


def standard_error(values: ArrayLike) -> float:
    """Of the mean of `values[order, seed]`. Orders share a seed's data, so seeds are the unit. NaN for one seed."""
    by_seed = np.asarray(values, dtype=float).mean(axis=0)
    return float(by_seed.std(ddof=1) / np.sqrt(len(by_seed))) if len(by_seed) > 1 else float("nan")
