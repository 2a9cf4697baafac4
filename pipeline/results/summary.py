"""Combine trials into groups: order disparity, the summary table and `metrics.json`."""

import json
import math
from collections.abc import Iterable, Iterator
from statistics import fmean

import numpy as np
import pyarrow as pa

from halrp import metrics
from pipeline.console import console, print_table
from pipeline.results.grids import Grid, by_group, grids
from pipeline.results.intervals import mean_interval, opd_intervals, seed_deviation
from pipeline.results.noise import noise_floor, order_p_value
from pipeline.results.schemas import COSTS, GROUP, INT, REAL, SIZES, TEXT
from pipeline.results.tables import Row, Tables

_MEANS = ("val_acc", "increment", *SIZES, *COSTS)
_MEANS_WITH_SPREAD = ("acc", "bwt", "average_acc", "fwt", "task_acc")
HEADLINE = ("acc", "acc_sem", "val_acc", "bwt", "mopd", "aopd", "increment", "average_acc", "fwt")
_FIGURES = (
    *HEADLINE[:7],
    *(f"{name}_{end}" for name in ("acc", "bwt", "mopd", "aopd") for end in ("low", "high")),
    *_MEANS,
    "noise_mopd",
    "noise_aopd",
    "order_p",
)
_SUMMARY = pa.schema(
    {
        **GROUP,
        **dict.fromkeys(_FIGURES, REAL),
        "mopd_by_seed": pa.list_(REAL),
        "aopd_by_seed": pa.list_(REAL),
        "n_orders": INT,
        "n_seeds": INT,
        "all_orders": pa.bool_(),
        "orders": pa.list_(TEXT),
        "seeds": pa.list_(INT),
        "settings": TEXT,
        "changed": TEXT,
        **{name + end: REAL for name in _MEANS_WITH_SPREAD for end in ("", "_low", "_high", "_sd")},
        "n_missing": INT,
        "n_reused": INT,
        "n_nondeterministic": INT,
    }
)
_OPD = pa.schema(
    {
        **GROUP,
        "task": INT,
        "opd": REAL,
        "best_order": TEXT,
        "worst_order": TEXT,
        "best_first_task": INT,
        "worst_first_task": INT,
    }
)


def nan_as_null(**values: float) -> Row:
    return {name: None if math.isnan(value) else float(value) for name, value in values.items()}


def has_exact_opd(summary: Row) -> bool:
    return summary["all_orders"] and summary["mopd"] is not None


def _has_noisy_opd(summary: Row) -> bool:
    return summary["n_nondeterministic"] > 0 and summary["mopd"] is not None


def determinism_note(groups: Iterable[Row]) -> str:
    """What has to be said beside the OPD of these rows of the summary, if anything."""
    methods = dict.fromkeys(group["method"] for group in groups if _has_noisy_opd(group))
    if not methods:
        return ""
    return (
        f"Trials of {', '.join(methods):.300} met a kernel with no deterministic form, so their OPD includes "
        "differences that a repeat of one order would show too. trials.parquet names the kernels."
    )


def _figures(grid: Grid) -> dict[str, float]:
    figures = {name: grid.column(name).mean() for name in _MEANS}
    for name in _MEANS_WITH_SPREAD:
        values = grid.column(name)
        figures[name] = values.mean()
        figures[f"{name}_sd"] = seed_deviation(values)
        figures[f"{name}_low"], figures[f"{name}_high"] = mean_interval(values)
    figures["acc_sem"] = metrics.standard_error(grid.column("acc"))
    opd = metrics.opd(grid.final)
    figures["mopd"] = opd.max()
    figures["aopd"] = opd.mean()
    for name, interval in zip(("mopd", "aopd"), opd_intervals(grid.final), strict=True):
        figures[f"{name}_low"], figures[f"{name}_high"] = interval
    if grid.labels["seeding"] == "position":
        figures["noise_mopd"], figures["noise_aopd"] = noise_floor(grid.final)
        figures["order_p"] = order_p_value(grid.final)
    return figures


def _summary_row(grid: Grid, missing: list[Row]) -> Row:
    row = grid.labels | nan_as_null(**_figures(grid))
    if len(grid.orders) > 1:
        by_seed = np.ptp(grid.final, axis=0)
        row["mopd_by_seed"] = by_seed.max(axis=1).tolist()
        row["aopd_by_seed"] = by_seed.mean(axis=1).tolist()
    return row | {
        "n_orders": len(grid.orders),
        "n_seeds": len(grid.seeds),
        "all_orders": grid.covers_all_orders,
        "orders": grid.orders,
        "seeds": grid.seeds,
        "settings": grid.trials[0]["settings"],
        "changed": grid.trials[0]["changed"],
        "n_missing": len(missing),
        "n_reused": sum(trial["reused"] is not None for trial in grid.trials),
        "n_nondeterministic": sum(trial["nondeterministic"] is True for trial in grid.trials),
    }


def _empty_row(missing: list[Row]) -> Row:
    """Of a group with no finished trial."""
    row = {name: missing[0][name] for name in (*GROUP, "settings", "changed")}
    counts = {"n_orders": 0, "n_seeds": 0, "n_missing": len(missing), "n_reused": 0, "n_nondeterministic": 0}
    return row | counts | {"all_orders": False, "orders": [], "seeds": []}


def _opd_rows(grid: Grid) -> Iterator[Row]:
    by_order = grid.final.mean(axis=1)
    first_tasks = grid.first_tasks()
    for task, opd in enumerate(metrics.opd(grid.final)):
        row = grid.labels | {"task": task} | nan_as_null(opd=opd)
        if opd > 1e-9:
            for end, index in (("best", by_order[:, task].argmax()), ("worst", by_order[:, task].argmin())):
                row[f"{end}_order"] = grid.orders[index]
                row[f"{end}_first_task"] = first_tasks[index] if first_tasks else None
        yield row


def aggregate(tables: Tables) -> Tables:
    """`opd` and `summary`, from the per-trial tables."""
    found = grids(tables)
    missing = by_group(tables["missing"].to_pylist())
    rows = [_summary_row(grid, missing.pop(tuple(grid.labels.values()), [])) for grid in found]
    rows += map(_empty_row, missing.values())
    return {
        "opd": pa.Table.from_pylist([row for grid in found for row in _opd_rows(grid)], _OPD),
        "summary": pa.Table.from_pylist(rows, _SUMMARY),
    }


def metrics_json(summary: pa.Table) -> bytes:
    headline: dict[str, dict[str, Row]] = {}
    for row in summary.to_pylist():
        figures = {name: round(row[name], 4) for name in HEADLINE if row[name] is not None}
        if row["scenario"] == "class" and row["task_acc"] is not None:
            figures["task_acc"] = round(row["task_acc"], 4)
        if row["n_missing"]:
            figures["n_missing"] = row["n_missing"]
        headline.setdefault(row["method"], {})[f"{100 * row['fraction']:g}%"] = figures
    return json.dumps(headline, indent=2).encode() + b"\n"


def _text(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:z.{digits}f}"


def _printed_cells(row: Row) -> dict[str, str]:
    """By heading."""
    error = "" if row["acc_sem"] is None else f" ± {_text(row['acc_sem'])}"
    cells = {"method": row["method"], "fraction": f"{row['fraction']:g}", "ACC": _text(row["acc"]) + error}
    cells |= {name.upper(): _text(row[name]) for name in ("bwt", "mopd", "aopd")}
    if _has_noisy_opd(row):
        cells["MOPD"] += "*"
        cells["AOPD"] += "*"
    cells["increment"] = _text(row["increment"], digits=3)
    if row["scenario"] == "class":
        cells["ACC with the task"] = _text(row["task_acc"])
    if row["order_p"] is not None:
        cells["OPD per seed"] = f"{fmean(row['mopd_by_seed']):.2f} / {fmean(row['aopd_by_seed']):.2f}"
        cells["OPD of noise"] = f"{row['noise_mopd']:.2f} / {row['noise_aopd']:.2f}"
        cells["p of order"] = f"{row['order_p']:.4f}"
    if row["n_missing"]:
        cells["missing trials"] = str(row["n_missing"])
    return cells


def print_summary(summary: pa.Table) -> None:
    groups = summary.to_pylist()
    rows = [_printed_cells(group) for group in groups]
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    print_table(header, ([row.get(heading, "") for heading in header] for row in rows))
    if any(group["acc_sem"] is not None for group in groups):
        console.print("± is the standard error over seeds.")
    if any(group["scenario"] == "class" for group in groups):
        console.print("ACC, BWT and OPD are among all classes seen so far: the task is not given.")
    exact = dict.fromkeys(group["method"] for group in groups if has_exact_opd(group))
    if exact:
        console.print(f"OPD is over all orders for {', '.join(exact):.300}. opd.parquet names the best and the worst.")
    note = determinism_note(groups)
    if note:
        console.print(f"* {note}")
    if any(group["n_missing"] and group["n_seeds"] for group in groups):
        console.print("A group with missing trials is scored on the orders and seeds that are complete.")
    reused = sum(group["n_reused"] for group in groups)
    if reused:
        console.print(f"{reused} trials were kept from other code by --reuse: see `reused` in trials.parquet.")
