"""Paired differences between the groups of a benchmark, with the seed as the unit."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from halrp import metrics
from halrp.errors import InputError, choose
from pipeline.results.grids import Grid
from pipeline.results.intervals import LEVEL, opd_without_each_seed

METRICS = ("acc", "val_acc", "bwt", "mopd", "aopd", "average_acc", "fwt", "task_acc")
SETTING = ("benchmark", "scenario", "seeding", "fraction")  # what two groups must share to be compared
MAX_PAIRS = 100_000
ALPHA = round(1 - LEVEL, 10)
_OVER_TASKS: dict[str, Callable[..., Any]] = {"mopd": np.max, "aopd": np.mean}


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`. Without a second seed, there is no error, interval or p, and they are NaN."""

    setting: tuple[str | float, ...]  # the values of `SETTING`
    first: str
    second: str
    value: float
    error: float
    p: float
    orders: int
    seeds: int
    p_holm: float = math.nan
    low: float = math.nan
    high: float = math.nan


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values. A NaN is no test, and stays."""
    tested = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[tested] = np.maximum.accumulate(p[tested] * np.arange(len(tested), 0, -1)).clip(max=1)
    return adjusted


def _estimate(grid: Grid, metric: str, orders: list[str], seeds: list[int]) -> tuple[float, np.ndarray]:
    """The figure, and a value per seed whose scatter gives its error: for OPD, the jackknife's pseudo-values."""
    cells = np.ix_(np.isin(grid.orders, orders), np.isin(grid.seeds, seeds))
    if metric not in _OVER_TASKS:
        by_seed = grid.column(metric)[cells].mean(axis=0)
        return float(by_seed.mean()), by_seed
    final = grid.final[cells]
    over_tasks = _OVER_TASKS[metric]
    value = float(over_tasks(metrics.opd(final)))
    if len(seeds) < 2:
        return value, np.array([value])
    return value, len(seeds) * value - (len(seeds) - 1) * over_tasks(opd_without_each_seed(final), axis=1)


def _error_and_p(value: float, by_seed: np.ndarray) -> tuple[float, float]:
    seeds = len(by_seed)
    if seeds < 2:
        return math.nan, math.nan
    if np.ptp(by_seed) <= 1e-9:  # accuracies are counts and can tie, which is no proof: the sign test stands in
        return math.nan, 1.0 if abs(value) < 1e-9 else 2.0 ** (1 - seeds)
    error = float(np.std(by_seed, ddof=1)) / math.sqrt(seeds)
    return error, 2 * float(stdtr(seeds - 1, -abs(value) / error))


def _test(named: dict[str, Grid], first: str, second: str, metric: str) -> Difference | None:
    """On the orders and seeds that both have. None if that is too few."""
    a, b = named[first], named[second]
    seeds = sorted(set(a.seeds) & set(b.seeds))
    orders = sorted(set(a.orders) & set(b.orders))
    # A group that stands for all orders with a few must not cut another's down to those few.
    whole = metric in _OVER_TASKS and a.covers_all_orders and b.covers_all_orders
    if not seeds or not (orders or whole):
        return None
    value_a, by_seed_a = _estimate(a, metric, a.orders if whole else orders, seeds)
    value_b, by_seed_b = _estimate(b, metric, b.orders if whole else orders, seeds)
    value = value_a - value_b
    if math.isnan(value):
        return None
    error, p = _error_and_p(value, by_seed_a - by_seed_b)
    order_count = max(len(a.orders), len(b.orders)) if whole else len(orders)
    return Difference(tuple(a.labels[key] for key in SETTING), first, second, value, error, p, order_count, len(seeds))


def _pairs(grids: list[Grid], baseline: str | None) -> Iterator[tuple[dict[str, Grid], str, str]]:
    """(the groups of one setting by name, two of those names)"""
    varied = [key for key in ("model", "recipe") if len({grid.labels[key] for grid in grids}) > 1]
    settings: dict[tuple[str, ...], dict[str, Grid]] = {}
    for grid in grids:
        name = "/".join(grid.labels[key] for key in ("method", *varied))
        settings.setdefault(tuple(grid.labels[key] for key in SETTING), {})[name] = grid
    count = sum(math.comb(len(named), 2) for named in settings.values())
    if baseline is None and count > MAX_PAIRS:
        raise InputError(f"{count:,} pairs are above the limit of {MAX_PAIRS:,}. Name a --baseline.")
    names = dict.fromkeys(itertools.chain(*settings.values()))
    if baseline is not None and baseline not in names:
        baseline = choose("--baseline", baseline, names)
    for named in settings.values():
        if baseline is None:
            yield from ((named, first, second) for first, second in itertools.combinations(named, 2))
        elif baseline in named:
            yield from ((named, name, baseline) for name in named if name != baseline)


def _corrected(found: list[Difference]) -> Iterator[Difference]:
    """With Holm's p, and an interval that leaves out 0 exactly where that is below `ALPHA`.

    The intervals are Bonferroni's. Holm's method finds some differences that these hide, and those get the interval
    of the level at which it tested them.
    """
    p = np.array([each.p for each in found])
    tested = np.sort(p[~np.isnan(p)])
    for each, p_holm in zip(found, holm(p), strict=True):
        tests = max(1, len(tested))
        if p_holm < ALPHA <= each.p * tests:
            tests -= int(np.searchsorted(tested, each.p))
        half = float(stdtrit(each.seeds - 1, 1 - ALPHA / 2 / tests)) * each.error
        yield replace(each, p_holm=float(p_holm), low=each.value - half, high=each.value + half)


def differences(grids: Iterable[Grid], metric: str, baseline: str | None = None) -> list[Difference]:
    """Of every pair, or of every group against `baseline`. All of them count as one family of tests."""
    tests = (_test(named, first, second, metric) for named, first, second in _pairs(list(grids), baseline))
    return list(_corrected([test for test in tests if test]))
