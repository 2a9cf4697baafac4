"""A group's trials, as arrays over its orders and seeds."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halrp.errors import InputError
from pipeline.results.tables import GROUP, Tables

Row = dict[str, Any]


@dataclass(frozen=True)
class Grid:
    labels: Row
    orders: list[str]
    seeds: list[int]
    trials: list[Row]  # by order, then by seed
    final: np.ndarray  # accuracy after the last step, by order, seed and task

    def column(self, name: str) -> np.ndarray:
        """By order and seed."""
        return np.array([trial[name] for trial in self.trials], float).reshape(len(self.orders), len(self.seeds))

    def first_tasks(self) -> list[int] | None:
        """Each order's, if nothing else about an order decides the final accuracies."""
        if self.labels["seeding"] != "task" or not json.loads(self.trials[0]["settings"]).get("first_task_decides"):
            return None
        return [int(trial["sequence"].partition("-")[0]) for trial in self.trials[:: len(self.seeds)]]

    @cached_property
    def covers_all_orders(self) -> bool:
        tasks = self.final.shape[2]
        return len(set(self.first_tasks() or ())) == tasks or len(self.orders) == math.factorial(tasks)


def _final_accuracies(accuracy: pa.Table) -> dict[str, np.ndarray]:
    """By trial key: the accuracy on each task, by identity, after the last step."""
    last = accuracy.group_by("trial").aggregate([("step", "max")]).rename_columns(["trial", "step"])
    cells = accuracy.select(["trial", "step", "task", "accuracy"]).filter(pc.field("step").isin(last["step"].unique()))
    lists = cells.join(last, ["trial", "step"], join_type="inner").group_by("trial", use_threads=False)
    final = {}
    for row in lists.aggregate([("task", "list"), ("accuracy", "list")]).to_pylist():
        final[row["trial"]] = np.empty(max(row["task_list"]) + 1)
        final[row["trial"]][row["task_list"]] = row["accuracy_list"]
    return final


def _axes(rows: list[Row]) -> tuple[list[str], list[int]]:
    """A group's orders and seeds. OPD and the intervals need every pair of them, once."""
    name = f"{rows[0]['method']} at fraction {rows[0]['fraction']:g}"
    orders, seeds = (sorted({row[column] for row in rows}) for column in ("order", "seed"))
    cells = {(row["order"], row["seed"]) for row in rows}
    if len(cells) < len(rows) or len({row["settings"] for row in rows}) > 1:
        raise InputError(f"{name} stands for trials with different settings or data.")
    if missing := [cell for cell in itertools.product(orders, seeds) if cell not in cells]:
        listed = ", ".join(f"order {order} with seed {seed}" for order, seed in missing[:5])
        more = f" and {len(missing) - 5} more" if missing[5:] else ""
        raise InputError(f"{name} needs every order with every seed, and lacks {listed}{more}.")
    return orders, seeds


def grids(tables: Tables) -> Iterator[Grid]:
    """From `accuracy` and `trials`."""
    final = _final_accuracies(tables["accuracy"])
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in tables["trials"].to_pylist():
        if row["trial"] not in final:
            raise InputError(f"Trial {row['trial']} is in trials.parquet but not in accuracy.parquet.")
        groups.setdefault(tuple(row[name] for name in GROUP), []).append(row)
    for key, rows in groups.items():
        rows.sort(key=lambda row: (row["order"], row["seed"]))
        orders, seeds = _axes(rows)
        accuracies = np.reshape([final[row["trial"]] for row in rows], (len(orders), len(seeds), -1))
        yield Grid(dict(zip(GROUP, key, strict=True)), orders, seeds, rows, accuracies)
