"""Tell an effect of order from run-to-run noise, in `final[order, seed, task]` under `seeding: position`."""

import math
from functools import lru_cache

import numpy as np

PERMUTATIONS = 1999  # so the least p-value is 0.0005
_DRAWN_VALUES = 200_000
_CHUNK = 4_000_000  # values that the permutation test holds at once


@lru_cache(maxsize=16)
def _normal_draws(orders: int, tasks: int) -> np.ndarray:
    """(draw, order, task), and one more column for what all tasks of a run have in common."""
    draws = max(50, _DRAWN_VALUES // (orders * (tasks + 1)))
    return np.random.default_rng(0).standard_normal((draws, orders, tasks + 1))


def _deviations(squares: np.ndarray, freedom: int) -> np.ndarray:
    """By task. Their sampling error would inflate a maximum, so they are drawn together by as much."""
    bias = math.sqrt(2 / freedom) * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    deviations = np.sqrt(squares / freedom) / bias
    observed = deviations.var(ddof=1) if len(deviations) > 1 else 0.0
    real = max(0.0, observed - (1 - bias**2) * np.mean(deviations**2))
    return deviations.mean() + (deviations - deviations.mean()) * (math.sqrt(real / observed) if observed else 0.0)


def noise_floor(final: np.ndarray) -> tuple[float, float]:
    """The mean MOPD and AOPD at these counts if the order had no effect. NaN without a second order and seed.

    The noise is what neither the order nor the seed explains, so a real effect of order does not raise it.
    """
    orders, seeds, tasks = final.shape
    if orders < 2 or seeds < 2:
        return math.nan, math.nan
    by_seed = final - final.mean(axis=0)
    noise = (by_seed - by_seed.mean(axis=1, keepdims=True)).reshape(-1, tasks)
    squares = np.square(noise).sum(axis=0)
    # A lucky base lifts all tasks of a run together: this is their mean correlation.
    unit = noise[:, squares > 1e-12] / np.sqrt(squares[squares > 1e-12])
    count = unit.shape[1]
    common = np.clip((np.square(unit.sum(axis=1)).sum() - count) / max(1, count * (count - 1)), 0, 1)
    draws = _normal_draws(orders, tasks)
    means = math.sqrt(1 - common) * draws[..., 1:] + math.sqrt(common) * draws[..., :1]
    opd = np.ptp(means, axis=1) * _deviations(squares, (orders - 1) * (seeds - 1)) / math.sqrt(seeds)
    return float(opd.max(axis=1).mean()), float(opd.mean())


@lru_cache(maxsize=4)
def _shuffles(orders: int, seeds: int) -> np.ndarray:
    """(seed, permutation, order)"""
    return np.random.default_rng(0).permuted(np.tile(np.arange(orders), (seeds, PERMUTATIONS, 1)), axis=2)


def order_p_value(final: np.ndarray) -> float:
    """Of a permutation test of whether the order matters to any task. NaN without a second order and seed.

    If it does not, a seed's runs can trade orders. The statistic is the share of a task's variance within seeds
    that lies between the orders, summed over tasks.
    """
    orders, seeds, tasks = final.shape
    if orders < 2 or seeds < 2:
        return math.nan
    by_seed = final - final.mean(axis=0)
    scaled = by_seed / np.maximum(np.linalg.norm(by_seed, axis=(0, 1)), 1e-6)
    observed = np.square(scaled.sum(axis=1)).sum()
    at_least = 1
    for shuffles in np.array_split(_shuffles(orders, seeds), 1 + PERMUTATIONS * orders * tasks // _CHUNK, axis=1):
        totals = np.zeros((*shuffles.shape[1:], tasks))
        for seed, shuffle in enumerate(shuffles):
            totals += scaled[:, seed].take(shuffle, axis=0)
        at_least += int((np.einsum("pot,pot->p", totals, totals) >= observed - 1e-9).sum())
    return at_least / (1 + PERMUTATIONS)
