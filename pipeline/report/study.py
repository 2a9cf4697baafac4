"""Reduce the result tables to what the report shows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.results.protocol import comparable
from pipeline.results.tables import Tables

STUDY = ("benchmark", "model", "recipe", "seeding")
OVER_TASKS = ("increment", "seconds", "learning_bytes", "peak_memory_bytes", "peak_gpu_bytes")
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Group:
    """A method at one fraction. Arrays are means over seeds, and over orders where they have no such axis."""

    summary: dict[str, Any]
    published: dict[str, float]
    withheld: str  # why published figures that exist do not apply
    matrix: np.ndarray  # step by position
    final: dict[str, np.ndarray]  # by order, then by task
    first_tasks: list[dict[str, Any]]  # the rows of `opd` that name a best and a worst first task
    forgetting: np.ndarray  # by task
    ranks: Columns  # by layer; empty for a method without ranks
    over_tasks: Columns  # by step
    devices: list[str]
    shared_gpu: bool

    @property
    def method(self) -> str:
        return str(self.summary["method"])

    @property
    def fraction(self) -> float:
        return float(self.summary["fraction"])


@dataclass(frozen=True)
class Study:
    """The groups that can be compared: they share the benchmark, model, recipe and seeding."""

    labels: dict[str, str]
    groups: list[Group]
    tasks: list[dict[str, Any]]
    orders: dict[str, str]  # the task ids, by name

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(group.method for group in self.groups))

    @property
    def fractions(self) -> list[float]:
        """The largest first."""
        return sorted({group.fraction for group in self.groups}, reverse=True)

    @property
    def trials(self) -> int:
        return sum(group.summary["n_orders"] * group.summary["n_seeds"] for group in self.groups)

    def at(self, fraction: float) -> list[Group]:
        """In the order of `methods`."""
        found = {group.method: group for group in self.groups if group.fraction == fraction}
        return [found[method] for method in self.methods if method in found]

    def settings(self) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
        """By method: all its settings, and those that were changed from the recipe."""
        rows = {group.method: group.summary for group in self.groups}
        return {name: (json.loads(row["settings"]), json.loads(row["changed"])) for name, row in rows.items()}


def _reduce(table: pa.Table, by: Sequence[str], *how: tuple[str, str]) -> dict[tuple[str, float], Columns]:
    """By (method, fraction): the `by` columns, in order of first appearance, and a `column_function` per `how`."""
    keys = ["method", "fraction"]
    table = table.select([*keys, *by, *dict.fromkeys(column for column, _ in how)])
    table = table.append_column("row", pa.array(np.arange(len(table))))
    reduced = table.group_by([*keys, *by]).aggregate([*how, ("row", "min")]).sort_by("row_min")
    columns = {name: reduced[name].to_numpy() for name in reduced.column_names}
    rows: dict[tuple[str, float], list[int]] = {}
    for index, key in enumerate(zip(*(columns[name].tolist() for name in keys), strict=True)):
        rows.setdefault(key, []).append(index)
    return {key: {name: values[own] for name, values in columns.items()} for key, own in rows.items()}


def _placed(values: np.ndarray, size: int, *indices: np.ndarray) -> np.ndarray:
    array = np.full((size,) * len(indices), np.nan)
    array[indices] = values
    return array


def _study(labels: dict[str, str], tables: Tables) -> Study:
    tasks = [task for task in tables["tasks"].to_pylist() if task["benchmark"] == labels["benchmark"]]
    count, accuracy, mean = len(tasks), tables["accuracy"], ("accuracy", "mean")
    matrices = _reduce(accuracy, ["step", "position"], mean)
    finals = _reduce(accuracy.filter(pc.field("step") == count - 1), ["order", "task"], mean)
    learned = _reduce(accuracy.filter(pc.field("step") == pc.field("position")), ["task"], mean)
    ranks = _reduce(
        tables["ranks"], ["layer"], *(("rank", how) for how in ("mean", "min", "max")), ("full_rank", "max")
    )
    costs = _reduce(tables["resources"], ["step"], *((name, "mean") for name in OVER_TASKS))
    hardware = _reduce(tables["trials"], ["device_name"], ("shared_gpu", "any"))
    first_tasks: dict[tuple[str, float], list[dict[str, Any]]] = {}
    for row in tables["opd"].filter(pc.field("best_first_task").is_valid()).to_pylist():
        first_tasks.setdefault((row["method"], row["fraction"]), []).append(row)
    groups = []
    for row in tables["summary"].to_pylist():
        key = row["method"], row["fraction"]
        cells, last, first, cost = matrices[key], finals[key], learned[key], costs[key]
        own = {order: last["order"] == order for order in row["orders"]}
        final = {order: _placed(last["accuracy_mean"][its], count, last["task"][its]) for order, its in own.items()}
        group = Group(
            row,
            *comparable(row),
            matrix=_placed(cells["accuracy_mean"], count, cells["step"], cells["position"]),
            final=final,
            first_tasks=first_tasks.get(key, []),
            forgetting=_placed(first["accuracy_mean"], count, first["task"]) - np.mean(list(final.values()), axis=0),
            ranks=ranks.get(key, {}),
            over_tasks={name: _placed(cost[f"{name}_mean"], count, cost["step"]) for name in OVER_TASKS},
            devices=hardware[key]["device_name"].tolist(),
            shared_gpu=bool(hardware[key]["shared_gpu_any"].any()),
        )
        groups.append(group)
    orders = dict(zip(*(tables["trials"][name].to_pylist() for name in ("order", "sequence")), strict=True))
    return Study(labels, groups, tasks, orders)


def studies(tables: Tables) -> list[Study]:
    """From the per-trial tables, `opd` and `summary`."""
    keys = dict.fromkeys(zip(*(tables["summary"][name].to_pylist() for name in STUDY), strict=True))
    found = []
    for key in keys:
        labels, own = dict(zip(STUDY, key, strict=True)), dict(tables)
        for column, value in labels.items() if len(keys) > 1 else ():
            own |= {name: own[name].filter(pc.field(column) == value) for name in own if name != "tasks"}
        found.append(_study(labels, own))
    return found
