"""Combine trials into groups: order disparity, the summary table and `metrics.json`."""

import itertools
import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halrp import metrics
from halrp.errors import InputError
from pipeline.console import print_table
from pipeline.results.intervals import mean_interval, opd_intervals
from pipeline.results.tables import GROUP, Tables, write_tables
from pipeline.store.files import Files

_MEANS = (
    *("acc", "val_acc", "bwt", "increment", "parameters", "stored_bytes", "learning_parameters", "learning_bytes"),
    *("seconds", "train_seconds", "updates"),
)
WITH_INTERVALS = ("acc", "bwt", "mopd", "aopd")
_BOUNDS = tuple(f"{name}_{end}" for name in WITH_INTERVALS for end in ("low", "high"))
_HEADLINE = ("acc", "acc_sem", "val_acc", "bwt", "mopd", "aopd", "increment")
_SUMMARY = pa.schema(
    GROUP
    | dict.fromkeys((*_HEADLINE, *_BOUNDS, *_MEANS), pa.float64())
    | {"n_orders": pa.int64(), "n_seeds": pa.int64()}
    | {"orders": pa.list_(pa.string()), "settings": pa.string(), "changed": pa.string()}
)
_OPD = pa.schema(GROUP | {"task": pa.int64(), "opd": pa.float64()})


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


def _null_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _grid(rows: list[dict[str, Any]]) -> tuple[list[str], list[int]]:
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


def aggregate(tables: Tables) -> Tables:
    """`opd` and `summary`, from `accuracy` and `trials`."""
    final = _final_accuracies(tables["accuracy"])
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in tables["trials"].to_pylist():
        if row["trial"] not in final:
            raise InputError(f"Trial {row['trial']} is in trials.parquet but not in accuracy.parquet.")
        groups.setdefault(tuple(row[name] for name in GROUP), []).append(row)
    summary, disparities = [], []
    for key, rows in groups.items():
        group = dict(zip(GROUP, key, strict=True))
        rows.sort(key=lambda row: (row["order"], row["seed"]))
        orders, seeds = _grid(rows)
        shape = len(orders), len(seeds)
        accuracies = np.reshape([final[row["trial"]] for row in rows], (*shape, -1))
        opd = metrics.opd(accuracies)
        columns = {name: np.array([row[name] for row in rows], float).reshape(shape) for name in _MEANS}
        intervals = mean_interval(columns["acc"]), mean_interval(columns["bwt"]), *opd_intervals(accuracies)
        figures = {name: values.mean() for name, values in columns.items()}
        figures |= {"acc_sem": metrics.standard_error(columns["acc"]), "mopd": opd.max(), "aopd": opd.mean()}
        figures |= dict(zip(_BOUNDS, itertools.chain(*intervals), strict=True))
        about = {"n_orders": len(orders), "n_seeds": len(seeds), "orders": orders}
        about |= {name: rows[0][name] for name in ("settings", "changed")}
        summary.append(group | about | {name: _null_if_nan(value) for name, value in figures.items()})
        disparities += [group | {"task": task, "opd": _null_if_nan(value)} for task, value in enumerate(opd)]
    return {"opd": pa.Table.from_pylist(disparities, _OPD), "summary": pa.Table.from_pylist(summary, _SUMMARY)}


def write_summary(files: Files, tables: Tables) -> pa.Table:
    """Write what `aggregate` gives, and `metrics.json`. Returns the summary."""
    combined = aggregate(tables)
    write_tables(files, combined)
    headline: dict[str, dict[str, Any]] = {}
    for row in combined["summary"].to_pylist():
        figures = {name: round(row[name], 4) for name in _HEADLINE if row[name] is not None}
        headline.setdefault(row["method"], {})[f"{100 * row['fraction']:g}%"] = figures
    files.write("metrics.json", json.dumps(headline, indent=2).encode() + b"\n", durable=True)
    return combined["summary"]


def print_summary(summary: pa.Table) -> None:
    def text(value: float | None, prefix: str = "", digits: int = 2) -> str:
        return "" if value is None else f"{prefix}{value:z.{digits}f}"

    rows = [
        [
            row["method"],
            f"{row['fraction']:g}",
            text(row["acc"]) + text(row["acc_sem"], " ± "),
            *(text(row[name]) or "-" for name in ("bwt", "mopd", "aopd")),
            text(row["increment"], digits=3),
        ]
        for row in summary.to_pylist()
    ]
    print_table(["method", "fraction", "ACC", "BWT", "MOPD", "AOPD", "increment"], rows)
