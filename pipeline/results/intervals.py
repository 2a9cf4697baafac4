"""95% intervals over seeds. Orders share a seed's data, so a seed, with all its orders, is one observation."""

import math

import numpy as np
from scipy.special import stdtrit

from halrp import metrics

LEVEL = 0.95
Interval = tuple[float, float]  # NaN where there is none


def _around(estimate: float, error: float, seeds: int) -> Interval:
    half = float(stdtrit(seeds - 1, (1 + LEVEL) / 2)) * error if seeds > 1 else math.nan
    return float(estimate - half), float(estimate + half)


def mean_interval(values: np.ndarray) -> Interval:
    """Student's t interval for the mean of `values[order, seed]`."""
    return _around(values.mean(), metrics.standard_error(values), values.shape[1])


def seed_deviation(values: np.ndarray) -> float:
    """The standard deviation of the seeds' means of `values[order, seed]`."""
    return metrics.standard_error(values) * math.sqrt(values.shape[1])


def opd_without_each_seed(final: np.ndarray) -> np.ndarray:
    """The jackknife's replicates, by seed and task, from `final[order, seed, task]`."""
    return np.ptp((final.sum(axis=1, keepdims=True) - final) / (final.shape[1] - 1), axis=0)


def opd_intervals(final: np.ndarray) -> tuple[Interval, Interval]:
    """For MOPD and AOPD, from `final[order, seed, task]`: Student's t with the jackknife's error over seeds.

    They cover the figure's mean over repeats of the sweep with these orders and as many new seeds. That is above
    the OPD of infinitely many seeds, since noise widens a range, and it is what a published figure estimates too.
    """
    orders, seeds, _ = final.shape
    if orders < 2 or seeds < 2:
        return (math.nan, math.nan), (math.nan, math.nan)
    opd = metrics.opd(final)
    without_one = opd_without_each_seed(final)
    by_task = (seeds - 1) * without_one.var(axis=0)

    def interval(estimate: float, replicates: np.ndarray, if_tied: float) -> Interval:
        # Accuracies are counts, so a few seeds often tie by chance. The tasks' own variances then stand in.
        variance = (seeds - 1) * replicates.var() if np.ptp(replicates) > 1e-9 else if_tied
        low, high = _around(estimate, math.sqrt(variance), seeds)
        return max(low, 0.0), high

    mopd = interval(opd.max(), without_one.max(axis=1), by_task.mean())
    aopd = interval(opd.mean(), without_one.mean(axis=1), by_task.mean() / len(opd))
    return mopd, aopd
