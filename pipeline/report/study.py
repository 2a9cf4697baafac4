"""Reduce the result tables to what the report shows."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.results.grids import Grid, grids
from pipeline.results.protocol import comparable
from pipeline.results.schemas import COLUMNS, STUDY
from pipeline.results.tables import Row, Tables
from pipeline.results.variants import base_name, differing, setting_text, variant_name

OVER_TASKS = ("increment", "seconds", "learning_bytes", "peak_memory_bytes", "peak_gpu_bytes")
MAX_ABLATION_LINES = 21  # as many as have a style of their own
Columns = dict[str, np.ndarray]
Key = tuple[str, float]  # method and fraction


@dataclass(frozen=True)
class Entry:
    """A method at one fraction. Arrays are means over seeds, and over orders where they have no such axis.

    One with no finished trial has only its `summary`.
    """

    summary: Row
    published: dict[str, float] = field(default_factory=dict)
    withheld: str = ""  # why published figures that exist do not apply
    matrix: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # step by position
    final: dict[str, np.ndarray] = field(default_factory=dict)  # by order, then by task
    opd: list[Row] = field(default_factory=list)  # by task
    forgetting: np.ndarray = field(default_factory=lambda: np.empty(0))  # by task
    ranks: Columns = field(default_factory=dict)  # by layer; empty for a method without ranks
    over_tasks: Columns = field(default_factory=dict)  # by step
    losses: dict[str, np.ndarray] = field(default_factory=dict)  # by phase, then by epoch
    devices: list[str] = field(default_factory=list)
    shared_gpu: bool = False

    @property
    def method(self) -> str:
        return str(self.summary["method"])

    @property
    def fraction(self) -> float:
        return float(self.summary["fraction"])

    @property
    def is_scored(self) -> bool:
        return bool(self.summary["n_seeds"])


def column(entries: Sequence[Entry], name: str) -> np.ndarray:
    return np.array([entry.summary[name] for entry in entries], float)


def published_column(entries: Sequence[Entry], name: str) -> np.ndarray:
    return np.array([entry.published.get(name) for entry in entries], float)


@dataclass(frozen=True)
class Ablation:
    setting: str
    values: list[Any]  # in rising order
    lines: dict[str, dict[int, Entry]]  # by what else is set, then by the index of the value


def _sort_key(value: Any) -> tuple[bool, float, str]:
    is_number = isinstance(value, int | float)
    return not is_number, value if is_number else 0, setting_text(value)


def _named_settings(entry: Entry) -> dict[str, Any]:
    """Those in the brackets of a name like `halrp[alpha=0.8]`. What is no setting, such as code, stays as it is."""
    settings = json.loads(entry.summary["settings"])
    label = entry.method.removeprefix(base_name(entry.method))
    return {key: settings.get(key, text) for key, text in re.findall(r"[\[,](\w+)=([^,\]]*)", label)}


def ablations(entries: Sequence[Entry]) -> Iterator[Ablation]:
    """One for each setting in which variants differ that are alike in all else."""
    named = [(entry, _named_settings(entry)) for entry in entries]
    for setting in differing([settings for _, settings in named]):
        points: dict[str, list[tuple[Any, Entry]]] = {}
        for entry, settings in named:
            if setting in settings and setting in json.loads(entry.summary["settings"]):
                line = variant_name(base_name(entry.method), settings, [key for key in settings if key != setting])
                points.setdefault(line, []).append((settings[setting], entry))
        kept = [(line, own) for line, own in points.items() if len(own) > 1][:MAX_ABLATION_LINES]
        keys = {_sort_key(value): value for _, own in kept for value, _ in own}
        places = {key: index for index, key in enumerate(sorted(keys))}
        lines = {}
        for line, own in kept:
            by_place = {places[_sort_key(value)]: entry for value, entry in own}
            lines[line] = {place: by_place[place] for place in sorted(by_place)}
        if len(places) > 1:
            yield Ablation(setting, [keys[key] for key in places], lines)


@dataclass(frozen=True)
class Study:
    """The entries that can be compared: they share the benchmark, model, recipe, seeding and scenario."""

    labels: dict[str, str]
    entries: list[Entry]
    grids: list[Grid]
    tables: Tables  # its rows of them
    tasks: list[Row]
    orders: dict[str, str]  # the task ids, by name

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(entry.method for entry in self.entries))

    @property
    def fractions(self) -> list[float]:
        """The largest first."""
        return sorted({entry.fraction for entry in self.entries}, reverse=True)

    @property
    def sweeps(self) -> list[str]:
        """Their ids."""
        ids = pa.chunked_array([*self.tables["trials"]["sweep"].chunks, *self.tables["missing"]["sweep"].chunks], "str")
        return list(ids.drop_null().unique().to_pylist())

    @property
    def reuses(self) -> int:
        return len(self.tables["trials"]["reused"].drop_null())

    def at(self, fraction: float) -> list[Entry]:
        """In the order of `methods`."""
        found = {entry.method: entry for entry in self.entries if entry.fraction == fraction}
        return [found[method] for method in self.methods if method in found]

    def settings(self) -> dict[str, tuple[Row, Row]]:
        """By method: all its settings, and those that were changed from the recipe."""
        rows = {entry.method: entry.summary for entry in self.entries}
        return {name: (json.loads(row["settings"]), json.loads(row["changed"])) for name, row in rows.items()}


def _reduce(table: pa.Table, by: Sequence[str], *how: tuple[str, str]) -> dict[Key, Columns]:
    """The `by` columns, in order of first appearance, and a `column_function` per `how`."""
    keys = ["method", "fraction"]
    table = table.select([*keys, *by, *dict.fromkeys(name for name, _ in how)])
    table = table.append_column("row", pa.array(np.arange(len(table))))
    reduced = table.group_by([*keys, *by], use_threads=False).aggregate([*how, ("row", "min")]).sort_by("row_min")
    columns = {name: reduced[name].to_numpy() for name in reduced.column_names}
    rows: dict[Key, list[int]] = {}
    for index, key in enumerate(zip(*(columns[name].tolist() for name in keys), strict=True)):
        rows.setdefault(key, []).append(index)
    return {key: {name: values[own] for name, values in columns.items()} for key, own in rows.items()}


def _placed(values: np.ndarray, size: int, *indices: np.ndarray) -> np.ndarray:
    array = np.full((size,) * len(indices), np.nan)
    array[indices] = values
    return array


def _by_label(columns: Columns, label: str, index: str, value: str) -> dict[str, np.ndarray]:
    """For each `label`, an array with each `value` at its `index`."""
    arrays = {}
    for name in dict.fromkeys(columns.get(label, ())):
        own = columns[label] == name
        arrays[name] = _placed(columns[value][own], columns[index][own].max() + 1, columns[index][own])
    return arrays


def _scored_rows(tables: Tables, found: list[Grid]) -> Tables:
    """Less the trials that the summary leaves out, since others of their order or seed are missing."""
    used = pa.array([f"{row['trial']} {row['method']}" for grid in found for row in grid.trials], pa.string())
    if len(used) == len(tables["trials"]):
        return tables
    scored = dict(tables)
    for name in COLUMNS:
        labels = pc.binary_join_element_wise(tables[name]["trial"], tables[name]["method"], " ")
        scored[name] = tables[name].filter(pc.is_in(labels, used))
    return scored


def _entries(tables: Tables, count: int) -> Iterator[Entry]:
    accuracy = tables["accuracy"]
    mean = ("accuracy", "mean")
    matrices = _reduce(accuracy, ["step", "position"], mean)
    finals = _reduce(accuracy.filter(pc.field("step") == count - 1), ["order", "task"], mean)
    just_learned = _reduce(accuracy.filter(pc.field("step") == pc.field("position")), ["task"], mean)
    ranks = _reduce(
        tables["ranks"], ["layer"], ("rank", "mean"), ("rank", "min"), ("rank", "max"), ("full_rank", "max")
    )
    costs = _reduce(tables["resources"], ["step"], *((name, "mean") for name in OVER_TASKS))
    losses = _reduce(tables["losses"].filter(pc.is_finite(pc.field("loss"))), ["phase", "epoch"], ("loss", "mean"))
    hardware = _reduce(tables["trials"], ["device_name"], ("shared_gpu", "any"))
    opd: dict[Key, list[Row]] = {}
    for row in tables["opd"].to_pylist():
        opd.setdefault((row["method"], row["fraction"]), []).append(row)
    for row in tables["summary"].to_pylist():
        key = row["method"], row["fraction"]
        if key not in matrices:
            yield Entry(row)
            continue
        final = dict(sorted(_by_label(finals[key], "order", "task", "accuracy_mean").items()))
        learned = _placed(just_learned[key]["accuracy_mean"], count, just_learned[key]["task"])
        published, withheld = comparable(row)
        yield Entry(
            summary=row,
            published=published,
            withheld=withheld,
            matrix=_placed(matrices[key]["accuracy_mean"], count, matrices[key]["step"], matrices[key]["position"]),
            final=final,
            opd=opd[key],
            forgetting=learned - np.mean(list(final.values()), axis=0),
            ranks=ranks.get(key, {}),
            over_tasks={name: _placed(costs[key][f"{name}_mean"], count, costs[key]["step"]) for name in OVER_TASKS},
            losses=_by_label(losses.get(key, {}), "phase", "epoch", "loss_mean"),
            devices=hardware[key]["device_name"].tolist(),
            shared_gpu=bool(hardware[key]["shared_gpu_any"].any()),
        )


def _study(labels: dict[str, str], tables: Tables) -> Study:
    tasks = [task for task in tables["tasks"].to_pylist() if task["benchmark"] == labels["benchmark"]]
    found = grids(tables)
    orders = {
        row["order"]: row["sequence"]
        for name in ("trials", "missing")
        for row in tables[name].select(["order", "sequence"]).to_pylist()
    }
    return Study(labels, list(_entries(_scored_rows(tables, found), len(tasks))), found, tables, tasks, orders)


def studies(tables: Tables) -> list[Study]:
    """From the per-trial tables, `opd` and `summary`."""
    keys = dict.fromkeys(zip(*(tables["summary"][name].to_pylist() for name in STUDY), strict=True))
    found = []
    for key in keys:
        labels = dict(zip(STUDY, key, strict=True))
        own = dict(tables)
        if len(keys) > 1:
            for label, value in labels.items():
                own |= {name: own[name].filter(pc.field(label) == value) for name in own if name != "tasks"}
        found.append(_study(labels, own))
    return found
