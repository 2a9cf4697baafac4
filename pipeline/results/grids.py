"""A group's trials, as arrays over its orders and seeds."""

import itertools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halrp.errors import InputError
from pipeline.results.schemas import GROUP
from pipeline.results.tables import Row, Tables

_LISTED_HOLES = 5


@dataclass(frozen=True)
class Grid:
    labels: Row
    orders: list[str]
    seeds: list[int]
    trials: list[Row]  # by order, then by seed
    final: np.ndarray  # accuracy after the last step, by order, seed and task

    @cached_property
    def settings(self) -> dict[str, Any]:
        return dict(json.loads(self.trials[0]["settings"]))

    def column(self, name: str) -> np.ndarray:
        """By order and seed."""
        return np.array([trial[name] for trial in self.trials], float).reshape(len(self.orders), len(self.seeds))

    def first_tasks(self) -> list[int] | None:
        """Each order's, if nothing else about an order decides the final accuracies."""
        if self.labels["seeding"] != "task" or not self.settings.get("first_task_decides"):
            return None
        return [_first_task(trial) for trial in self.trials[:: len(self.seeds)]]

    @cached_property
    def covers_all_orders(self) -> bool:
        tasks = self.final.shape[2]
        return len(set(self.first_tasks() or ())) == tasks or len(self.orders) == math.factorial(tasks)


def _first_task(trial: Row) -> int:
    return int(trial["sequence"].partition("-")[0])


def by_group(rows: Iterable[Row]) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in GROUP), []).append(row)
    return groups


def _by_task(cells: pa.Table, column: str) -> dict[str, np.ndarray]:
    """By trial key: that column of `cells`, by the task's identity."""
    lists = cells.group_by("trial", use_threads=False).aggregate([("task", "list"), (column, "list")])
    found = {}
    for row in lists.to_pylist():
        values = np.empty(max(row["task_list"]) + 1)
        values[row["task_list"]] = row[f"{column}_list"]
        found[row["trial"]] = values
    return found


def _final_cells(cells: pa.Table) -> pa.Table:
    last = cells.group_by("trial").aggregate([("step", "max")]).rename_columns(["trial", "step"])
    candidates = cells.filter(pc.field("step").isin(last["step"].unique()))
    return candidates.join(last, ["trial", "step"], join_type="inner")


def _average_accuracies(cells: pa.Table) -> dict[str, float]:
    """By trial key. The tables of release 0.1 have no such column."""
    steps = cells.group_by(["trial", "step"], use_threads=False).aggregate([("accuracy", "mean")])
    trials = steps.group_by("trial", use_threads=False).aggregate([("accuracy_mean", "mean")])
    return dict(zip(trials["trial"].to_pylist(), trials["accuracy_mean_mean"].to_pylist(), strict=True))


def _complete_part(present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which orders and seeds of `present[order, seed]` to keep, so that no hole is left. The emptiest go first."""
    orders = np.ones(present.shape[0], bool)
    seeds = np.ones(present.shape[1], bool)
    while not present[np.ix_(orders, seeds)].all():
        empty_orders = np.where(orders, 1 - present[:, seeds].mean(axis=1), 0)
        empty_seeds = np.where(seeds, 1 - present[orders].mean(axis=0), 0)
        if empty_orders.max() > empty_seeds.max():
            orders[empty_orders.argmax()] = False
        else:
            seeds[empty_seeds.argmax()] = False
    return orders, seeds


def _axes(rows: list[Row], missing: list[Row]) -> tuple[list[str], list[int]]:
    """A group's orders and seeds. OPD and the intervals need every pair of them, once."""
    name = f"{rows[0]['method']} at fraction {rows[0]['fraction']:g}"
    orders = sorted({row["order"] for row in rows})
    seeds = sorted({row["seed"] for row in rows})
    cells = {(row["order"], row["seed"]) for row in rows}
    if len(cells) < len(rows):
        raise InputError(f"{name} stands for trials with different settings or data.")
    planned = cells | {(row["order"], row["seed"]) for row in missing}
    holes = [cell for cell in itertools.product(orders, seeds) if cell not in planned]
    if holes:
        listed = ", ".join(f"order {order} with seed {seed}" for order, seed in holes[:_LISTED_HOLES])
        more = f" and {len(holes) - _LISTED_HOLES} more" if len(holes) > _LISTED_HOLES else ""
        raise InputError(f"{name} needs every order with every seed, and lacks {listed}{more}.")
    present = np.array([[(order, seed) in cells for seed in seeds] for order in orders])
    kept_orders, kept_seeds = _complete_part(present)
    return list(itertools.compress(orders, kept_orders)), list(itertools.compress(seeds, kept_seeds))


def _is_peer(grid: Grid, stl: Grid) -> bool:
    return all(grid.labels[name] == stl.labels[name] for name in GROUP if name != "method")


def _stl_for(grid: Grid, stls: list[Grid]) -> Grid | None:
    """The STL that trained most like `grid`: the one with the fewest settings that differ."""

    def distance(stl: Grid) -> int:
        return sum(grid.settings.get(key, value) != value for key, value in stl.settings.items())

    return min((stl for stl in stls if _is_peer(grid, stl)), key=distance, default=None)


def _set_forward_transfer(grid: Grid, stl: Grid | None, learned: dict[str, np.ndarray]) -> None:
    """With the task given, against STL's trial of the same seed and order, or else its mean over its orders."""
    stl_trials = stl.trials if stl else []
    same_order = {(row["order"], row["seed"]): learned[row["trial"]] for row in stl_trials}
    any_order = {
        seed: np.mean([learned[row["trial"]] for row in stl_trials if row["seed"] == seed], axis=0)
        for seed in (stl.seeds if stl else [])
    }
    for trial in grid.trials:
        alone = same_order.get((trial["order"], trial["seed"]), any_order.get(trial["seed"]))
        trial["fwt"] = None
        if alone is not None and len(alone) > 1:
            trial["fwt"] = float(np.delete(learned[trial["trial"]] - alone, _first_task(trial)).mean())


def grids(tables: Tables) -> list[Grid]:
    """Of the groups that have a finished trial. Where trials are missing, so are their whole orders or seeds."""
    cells = tables["accuracy"].select(["trial", "step", "position", "task", "accuracy", "task_accuracy"])
    final = _by_task(_final_cells(cells), "accuracy")
    learned = _by_task(cells.filter(pc.field("step") == pc.field("position")), "task_accuracy")
    averages = _average_accuracies(cells)
    trials = tables["trials"].to_pylist()
    for row in trials:
        if row["trial"] not in final:
            raise InputError(f"Trial {row['trial']} is in trials.parquet but not in accuracy.parquet.")
        row["average_acc"] = averages[row["trial"]]

    missing = by_group(tables["missing"].to_pylist())
    found = []
    for key, rows in by_group(trials).items():
        orders, seeds = _axes(rows, missing.get(key, []))
        by_cell = {(row["order"], row["seed"]): row for row in rows}
        used = [by_cell[cell] for cell in itertools.product(orders, seeds)]
        accuracies = np.reshape([final[row["trial"]] for row in used], (len(orders), len(seeds), -1))
        found.append(Grid(dict(zip(GROUP, key, strict=True)), orders, seeds, used, accuracies))
    stls = [grid for grid in found if grid.settings["implementation"] == "stl"]
    for grid in found:
        _set_forward_transfer(grid, _stl_for(grid, stls), learned)
    return found
