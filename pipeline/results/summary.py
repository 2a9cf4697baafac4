"""Combine trials into groups: order disparity, the summary table and `metrics.json`."""

import itertools
import json
import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from halrp import metrics
from pipeline.console import console, print_table
from pipeline.results.grids import Grid, Row, grids
from pipeline.results.intervals import mean_interval, opd_intervals
from pipeline.results.noise import noise_floor, order_p_value
from pipeline.results.tables import GROUP, Tables, write_tables
from pipeline.store.files import Files

_MEANS = (
    *("acc", "val_acc", "bwt", "increment", "parameters", "stored_bytes", "learning_parameters", "learning_bytes"),
    *("seconds", "train_seconds", "updates"),
)
WITH_INTERVALS = ("acc", "bwt", "mopd", "aopd")
_BOUNDS = tuple(f"{name}_{end}" for name in WITH_INTERVALS for end in ("low", "high"))
_HEADLINE = ("acc", "acc_sem", "val_acc", "bwt", "mopd", "aopd", "increment")
_NOISE = ("noise_mopd", "noise_aopd", "order_p")
_SUMMARY = pa.schema(
    GROUP
    | dict.fromkeys((*_HEADLINE, *_BOUNDS, *_MEANS, *_NOISE), pa.float64())
    | dict.fromkeys(("mopd_by_seed", "aopd_by_seed"), pa.list_(pa.float64()))
    | {"n_orders": pa.int64(), "n_seeds": pa.int64(), "all_orders": pa.bool_()}
    | {"orders": pa.list_(pa.string()), "seeds": pa.list_(pa.int64()), "settings": pa.string(), "changed": pa.string()}
)
_OPD = pa.schema(
    GROUP
    | {"task": pa.int64(), "opd": pa.float64()}
    | dict.fromkeys(("best_order", "worst_order"), pa.string())
    | dict.fromkeys(("best_first_task", "worst_first_task"), pa.int64())
)


def nan_as_null(**values: float) -> Row:
    return {name: None if math.isnan(value) else float(value) for name, value in values.items()}


def has_exact_opd(summary: Row) -> bool:
    return summary["all_orders"] and summary["mopd"] is not None


def _summary_row(grid: Grid) -> Row:
    opd, columns = metrics.opd(grid.final), {name: grid.column(name) for name in _MEANS}
    intervals = mean_interval(columns["acc"]), mean_interval(columns["bwt"]), *opd_intervals(grid.final)
    figures = {name: values.mean() for name, values in columns.items()}
    figures |= {"acc_sem": metrics.standard_error(columns["acc"]), "mopd": opd.max(), "aopd": opd.mean()}
    figures |= dict(zip(_BOUNDS, itertools.chain(*intervals), strict=True))
    if grid.labels["seeding"] == "position":
        figures |= dict(zip(_NOISE, (*noise_floor(grid.final), order_p_value(grid.final)), strict=True))
    row = grid.labels | nan_as_null(**figures)
    if len(grid.orders) > 1:
        by_seed = np.ptp(grid.final, axis=0)
        row |= {"mopd_by_seed": by_seed.max(axis=1).tolist(), "aopd_by_seed": by_seed.mean(axis=1).tolist()}
    row |= {"n_orders": len(grid.orders), "n_seeds": len(grid.seeds), "all_orders": grid.covers_all_orders}
    row |= {"orders": grid.orders, "seeds": grid.seeds}
    return row | {name: grid.trials[0][name] for name in ("settings", "changed")}


def _opd_rows(grid: Grid) -> Iterator[Row]:
    by_order, first_tasks = grid.final.mean(axis=1), grid.first_tasks()
    for task, opd in enumerate(metrics.opd(grid.final)):
        row = grid.labels | {"task": task} | nan_as_null(opd=opd)
        if opd > 1e-9:
            for end, index in (("best", by_order[:, task].argmax()), ("worst", by_order[:, task].argmin())):
                row |= {f"{end}_order": grid.orders[index], f"{end}_first_task": first_tasks and first_tasks[index]}
        yield row


def aggregate(tables: Tables) -> Tables:
    """`opd` and `summary`, from `accuracy` and `trials`."""
    found = list(grids(tables))
    return {
        "opd": pa.Table.from_pylist([row for grid in found for row in _opd_rows(grid)], _OPD),
        "summary": pa.Table.from_pylist([_summary_row(grid) for grid in found], _SUMMARY),
    }


def write_summary(files: Files, tables: Tables) -> Tables:
    """Write and return what `aggregate` gives, and write `metrics.json`."""
    combined = aggregate(tables)
    write_tables(files, combined)
    headline: dict[str, dict[str, Any]] = {}
    for row in combined["summary"].to_pylist():
        figures = {name: round(row[name], 4) for name in _HEADLINE if row[name] is not None}
        headline.setdefault(row["method"], {})[f"{100 * row['fraction']:g}%"] = figures
    files.write("metrics.json", json.dumps(headline, indent=2).encode() + b"\n", durable=True)
    return combined


def print_summary(summary: pa.Table) -> None:
    def text(value: float | None, prefix: str = "", digits: int = 2) -> str:
        return "" if value is None else f"{prefix}{value:z.{digits}f}"

    def pair(mopd: float, aopd: float) -> str:
        return f"{mopd:.2f} / {aopd:.2f}"

    groups = summary.to_pylist()
    rows = [
        [
            row["method"],
            f"{row['fraction']:g}",
            text(row["acc"]) + text(row["acc_sem"], " ± "),
            *(text(row[name]) or "-" for name in ("bwt", "mopd", "aopd")),
            text(row["increment"], digits=3),
        ]
        for row in groups
    ]
    header = ["method", "fraction", "ACC", "BWT", "MOPD", "AOPD", "increment"]
    if tested := [(row, cells) for row, cells in zip(groups, rows, strict=True) if row["order_p"] is not None]:
        header += ["OPD per seed", "OPD of noise", "p of order"]
        for row, cells in tested:
            cells.append(pair(fmean(row["mopd_by_seed"]), fmean(row["aopd_by_seed"])))
            cells += [pair(row["noise_mopd"], row["noise_aopd"]), f"{row['order_p']:.4f}"]
    print_table(header, rows)
    if exact := dict.fromkeys(row["method"] for row in groups if has_exact_opd(row)):
        console.print(f"OPD is over all orders for {', '.join(exact):.300}. opd.parquet names the best and the worst.")
