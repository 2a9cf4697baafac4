"""Paired differences between the groups of a benchmark, with the seed as the unit."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from halrp import metrics
from halrp.errors import InputError, choose
from pipeline.results.grids import Grid
from pipeline.results.intervals import LEVEL, opd_without_each_seed

METRICS = ("acc", "val_acc", "bwt", "mopd", "aopd")
SETTING = ("benchmark", "seeding", "fraction")  # what two groups must share to be compared
_OVER_TASKS: dict[str, Callable[..., Any]] = {"mopd": np.max, "aopd": np.mean}
MAX_PAIRS = 100_000


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`. Without a second seed, all but `value` is NaN."""

    setting: tuple[str | float, ...]  # the values of `SETTING`
    first: str
    second: str
    value: float
    low: float  # the intervals of all pairs hold together (Bonferroni)
    high: float
    p: float
    p_holm: float
    orders: int
    seeds: int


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
    final, reduce = grid.final[cells], _OVER_TASKS[metric]
    value = float(reduce(metrics.opd(final)))
    if len(seeds) < 2:
        return value, np.array([value])
    return value, len(seeds) * value - (len(seeds) - 1) * reduce(opd_without_each_seed(final), axis=1)


def _test(a: Grid, b: Grid, metric: str) -> tuple[float, float, float, int, int] | None:
    """(difference, its error, p, orders, seeds) on the orders and seeds that both have. None if that is too few."""
    seeds, orders = sorted({*a.seeds} & {*b.seeds}), sorted({*a.orders} & {*b.orders})
    # A group that stands for all orders with a few must not cut another's down to those few.
    whole = metric in _OVER_TASKS and a.covers_all_orders and b.covers_all_orders
    if not seeds or not (orders or whole):
        return None
    (x, xs), (y, ys) = (_estimate(grid, metric, grid.orders if whole else orders, seeds) for grid in (a, b))
    if math.isnan(x - y):
        return None
    error = p = math.nan
    if len(seeds) > 1 and np.ptp(xs - ys) > 1e-9:
        error = float(np.std(xs - ys, ddof=1)) / math.sqrt(len(seeds))
        p = 2 * float(stdtr(len(seeds) - 1, -abs(x - y) / error))
    elif len(seeds) > 1:  # accuracies are counts and can tie, which is no proof: the sign test stands in
        p = 1.0 if abs(x - y) < 1e-9 else 2.0 ** (1 - len(seeds))
    return x - y, error, p, max(len(a.orders), len(b.orders)) if whole else len(orders), len(seeds)


def _pairs(grids: list[Grid], baseline: str | None) -> Iterator[tuple[tuple[str, Grid], tuple[str, Grid]]]:
    varied = [key for key in ("model", "recipe") if len({grid.labels[key] for grid in grids}) > 1]
    settings: dict[tuple[str, ...], dict[str, Grid]] = {}
    for grid in grids:
        name = "/".join(grid.labels[key] for key in ("method", *varied))
        settings.setdefault(tuple(grid.labels[key] for key in SETTING), {})[name] = grid
    if baseline is not None:
        baseline = choose("--baseline", baseline, dict.fromkeys(itertools.chain(*settings.values())))
    elif (count := sum(math.comb(len(named), 2) for named in settings.values())) > MAX_PAIRS:
        raise InputError(f"{count:,} pairs are above the limit of {MAX_PAIRS:,}. Name a --baseline.")
    for named in settings.values():
        if baseline is None:
            yield from itertools.combinations(named.items(), 2)
        elif baseline in named:
            yield from ((each, (baseline, named[baseline])) for each in named.items() if each[0] != baseline)


def differences(grids: Iterable[Grid], metric: str, baseline: str | None = None) -> list[Difference]:
    """Of every pair, or of every group against `baseline`. All of them count as one family of tests."""
    pairs = ((a, b, _test(a[1], b[1], metric)) for a, b in _pairs(list(grids), baseline))
    tests = [(a, b, test) for a, b, test in pairs if test]
    adjusted = holm(np.array([test[2] for *_, test in tests]))
    tail = (1 - LEVEL) / 2 / max(1, int(np.isfinite(adjusted).sum()))
    found = []
    for ((first, grid), (second, _), (value, error, p, orders, seeds)), p_holm in zip(tests, adjusted, strict=True):
        half, setting = float(stdtrit(seeds - 1, 1 - tail)) * error, tuple(grid.labels[key] for key in SETTING)
        interval = value - half, value + half
        found.append(Difference(setting, first, second, value, *interval, p, float(p_holm), orders, seeds))
    return found
