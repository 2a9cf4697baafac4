"""The report's tables, apart from any format."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from pipeline.report.study import Entry, Study
from pipeline.report.text import bound, counted, number, p_value, percent
from pipeline.results.paired import ALPHA, SETTING, Difference
from pipeline.results.summary import determinism_note, has_exact_opd, nan_as_null
from pipeline.results.tables import Row

SCORES = {"acc": "ACC", "bwt": "BWT", "mopd": "MOPD", "aopd": "AOPD"}
_MEANS = {"acc": "ACC", "average_acc": "Average ACC", "bwt": "BWT", "fwt": "FWT"}
_RARE_COUNTS = {
    "n_missing": "Missing trials",
    "n_reused": "Reused trials",
    "n_nondeterministic": "Nondeterministic trials",
}
_HIGHER_IS_BETTER = ("acc", "average_acc", "fwt", "task_acc")
_PUBLISHED_SPREAD = " A published ± is the paper's own, and not an interval of ours."
MAX_COLUMNS = 8  # of methods or fractions, so that a table fits a page


@dataclass(frozen=True)
class Cell:
    text: str = "–"
    spread: str = ""  # its interval, set smaller
    note: str = ""  # in place of that; it may hold a user's name
    best: bool = False
    values: dict[str, Any] = field(default_factory=dict)  # unrounded, by CSV column


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]  # each starts with what names it


def _method(name: str) -> Cell:
    return Cell(name, values={"method": name})


def _plain(name: str, value: float | None, digits: int = 2, unit: float = 1) -> Cell:
    return Cell("–" if value is None else number(value / unit, digits), values={name: value})


def _score(entry: Entry, name: str) -> Cell:
    values = {key: entry.summary[key] for key in (name, f"{name}_low", f"{name}_high")}
    value, low, high = values.values()
    spread = "" if low is None else f"[{number(low)}, {number(high)}]"
    return replace(_plain(name, value), spread=spread, values=values)


def _published(entry: Entry, name: str) -> Cell:
    cell = _plain(f"published_{name}", entry.published.get(name))
    error = entry.published.get(f"{name}_pm")
    if error is None:
        return cell
    return replace(cell, spread=f"± {number(error)}", values=cell.values | {f"published_{name}_pm": error})


def _with_best(cells: list[Cell], name: str) -> list[Cell]:
    """Marks the cells that show the best value, unless all do."""
    scored = [(cell.values[name], cell.text) for cell in cells if cell.values.get(name) is not None]
    if len({text for _, text in scored}) < 2:
        return cells
    _, best = max(scored) if name in _HIGHER_IS_BETTER else min(scored)
    return [replace(cell, best=cell.text == best) for cell in cells]


def _table(name: str, title: str, caption: str, columns: list[tuple[str, list[Cell]]]) -> Table:
    rows = zip(*(cells for _, cells in columns), strict=True)
    return Table(name, title, caption, [heading for heading, _ in columns], [list(row) for row in rows])


def _grid(entry: Entry) -> Cell:
    counts = {name: entry.summary[name] for name in ("n_orders", "n_seeds")}
    return Cell("{n_orders} × {n_seeds}".format(**counts), values={"fraction": entry.fraction, **counts})


def _methods(entries: list[Entry]) -> tuple[str, list[Cell]]:
    return "Method", [_method(entry.method) for entry in entries]


def _counts(entries: list[Entry]) -> Iterator[tuple[str, list[Cell]]]:
    yield "Orders × seeds", [_grid(entry) for entry in entries]
    for name, heading in _RARE_COUNTS.items():
        if any(entry.summary[name] for entry in entries):
            yield heading, [_plain(name, entry.summary[name], 0) for entry in entries]


def _with_determinism(caption: str, entries: list[Entry]) -> str:
    note = determinism_note(entry.summary for entry in entries)
    return f"{caption} {note}" if note else caption


def scores(entries: list[Entry]) -> Table:
    columns = [_methods(entries)]
    for name, heading in SCORES.items():
        columns.append((heading, _with_best([_score(entry, name) for entry in entries], name)))
        if any(name in entry.published for entry in entries):
            columns.append((f"Published {heading}", [_published(entry, name) for entry in entries]))
    is_without_task = entries[0].summary["scenario"] == "class"
    if is_without_task:
        columns.append(("ACC with the task", _with_best([_score(entry, "task_acc") for entry in entries], "task_acc")))
    columns += _counts(entries)
    caption = (
        "Test accuracy in percent, with 95% intervals over seeds. Higher ACC is better, and lower is for the rest."
    )
    if is_without_task:
        caption += " The task is not given: an image is classified among all classes seen so far."
    if any("acc_pm" in entry.published for entry in entries):
        caption += _PUBLISHED_SPREAD
    exact = [entry.method for entry in entries if has_exact_opd(entry.summary)]
    if exact:
        caption += f" OPD is over all possible orders for {', '.join(exact)}."
    caption = _with_determinism(caption, entries)
    withheld: dict[str, list[str]] = {}
    for entry in entries:
        withheld.setdefault(entry.withheld, []).append(entry.method)
    for reason, methods in withheld.items():
        if reason:
            caption += f" {reason}." if len(methods) == len(entries) else f" {reason} ({', '.join(methods)})."
    return _table("scores", "Accuracy, forgetting and order disparity", caption, columns)


def _with_deviation(entry: Entry, name: str) -> Cell:
    deviation = entry.summary[f"{name}_sd"]
    cell = _plain(name, entry.summary[name])
    spread = "" if deviation is None else f"± {number(deviation)}"
    return replace(cell, spread=spread, values=cell.values | {f"{name}_sd": deviation})


def mean_sd(entries: list[Entry]) -> Table:
    columns = [_methods(entries)]
    for name, heading in _MEANS.items():
        if name != "fwt" or any(entry.summary[name] is not None for entry in entries):
            columns.append((heading, _with_best([_with_deviation(entry, name) for entry in entries], name)))
    caption = (
        "Mean ± standard deviation over seeds, each seed averaged over its orders. Average ACC is the average "
        "incremental accuracy. FWT, where there is an STL, is the gain over it on a task just learned."
    )
    return _table("mean-sd", "Mean ± standard deviation", caption, [*columns, *_counts(entries)])


def _difference_row(each: Difference, with_setting: bool) -> list[Cell]:
    names = dict(zip(SETTING, each.setting, strict=True)) if with_setting else {}
    names |= {"method": each.first, "minus": each.second}
    interval = "–" if math.isnan(each.low) else f"[{bound(each.low)}, {bound(each.high)}]"
    p = "–" if math.isnan(each.p) else p_value(each.p_holm, ALPHA)
    return [
        *(Cell(str(value), values={name: value}) for name, value in names.items()),
        Cell(number(each.value), values={"difference": each.value}),
        Cell(interval, values=nan_as_null(low=each.low, high=each.high)),
        Cell(p, values=nan_as_null(p=each.p, p_holm=each.p_holm)),
        Cell(f"{each.orders} × {each.seeds}", values={"n_orders": each.orders, "n_seeds": each.seeds}),
    ]


def paired(found: list[Difference], metric: str, with_setting: bool) -> Table:
    caption = f"Differences in {metric}, in points, paired over the seeds and orders that both methods have."
    tests = sum(not math.isnan(each.p) for each in found)
    if tests:
        caption += (
            f" The 95% intervals and p (Holm's) are corrected for {counted(tests, 'test')}, "
            f"so an interval leaves out 0 exactly where p < {ALPHA}."
        )
    if tests < len(found):
        caption += " An interval or a test needs two seeds."
    header = ["method", "minus", "difference", "interval", "p", "orders × seeds"]
    header = [*SETTING, *header] if with_setting else header
    rows = [_difference_row(each, with_setting) for each in found]
    return Table("differences", "Paired differences", caption, header, rows)


def _task_opd(row: Row) -> Cell:
    values = {f"{name}@{row['method']}": row[name] for name in ("opd", "worst_order")}
    note = f"worst: {row['worst_order']}" if row["worst_order"] else ""
    return Cell(number(row["opd"]), note=note, values=values)


def opd_by_task(entries: list[Entry]) -> Iterator[Table]:
    ordered = [entry for entry in entries if entry.summary["mopd"] is not None]
    for start in range(0, len(ordered), MAX_COLUMNS):
        columns = [("Task", [_plain("task", row["task"], 0) for row in ordered[0].opd])]
        columns += [(entry.method, list(map(_task_opd, entry.opd))) for entry in ordered[start : start + MAX_COLUMNS]]
        caption = "Each task's best final accuracy over the orders minus its worst, and the order that gave the worst."
        caption = _with_determinism(caption, ordered[start : start + MAX_COLUMNS])
        yield _table(_numbered("opd-by-task", start), "Order disparity by task", caption, columns)


def _numbered(name: str, first_column: int) -> str:
    return f"{name}-{first_column // MAX_COLUMNS + 1}" if first_column else name


def noise(entries: list[Entry]) -> Iterator[Table]:
    tested = [entry for entry in entries if entry.summary["order_p"] is not None]
    if not tested:
        return
    rows = [entry.summary for entry in tested]
    columns = [_methods(tested)]
    for name in ("mopd", "aopd"):
        columns += [
            (SCORES[name], [_plain(name, row[name]) for row in rows]),
            ("Noise alone", [_plain(f"noise_{name}", row[f"noise_{name}"]) for row in rows]),
            ("Per seed", [_plain(f"{name}_per_seed", fmean(row[f"{name}_by_seed"])) for row in rows]),
        ]
    columns.append(("p", [_plain("order_p", row["order_p"], 4) for row in rows]))
    caption = (
        "Beside each figure: what run-to-run noise alone would give at the same counts, and the figure of a single "
        "seed, averaged over seeds. p is of a permutation test: a small one says that the order matters."
    )
    yield _table("noise", "Order against noise", caption, columns)


def first_tasks(entries: list[Entry]) -> Iterator[Table]:
    exact = [entry for entry in entries if entry.summary["all_orders"]]
    rows = [row for entry in exact for row in entry.opd if row["best_first_task"] is not None]
    if not rows:
        return
    columns = [("Method", [_method(row["method"]) for row in rows])]
    for heading, name, digits in (
        ("Task", "task", 0),
        ("OPD", "opd", 2),
        ("Best first task", "best_first_task", 0),
        ("Worst first task", "worst_first_task", 0),
    ):
        columns.append((heading, [_plain(name, row[name], digits) for row in rows]))
    caption = "Over all possible orders, for the methods in which only the first task of an order matters."
    caption = _with_determinism(caption, exact)
    yield _table("first-tasks", "Each task's best and worst first task", caption, columns)


def _peak(entry: Entry, name: str) -> float | None:
    values = entry.over_tasks[name]
    return None if np.isnan(values).all() else float(np.nanmax(values))


def costs(entries: list[Entry]) -> Table:
    columns = [_methods(entries)]
    for heading, name, digits, unit in (
        ("Increment", "increment", 3, 1),
        ("Parameters (M)", "parameters", 3, 1e6),
        ("Model (MB)", "stored_bytes", 1, 1e6),
        ("Full state (MB)", "learning_bytes", 1, 1e6),
        ("Time (s)", "seconds", 1, 1),
        ("Training (s)", "train_seconds", 1, 1),
        ("Updates", "updates", 0, 1),
    ):
        columns.append((heading, [_plain(name, entry.summary[name], digits, unit) for entry in entries]))
    for heading, name in (("Peak RAM (MB)", "peak_memory_bytes"), ("Peak GPU (MB)", "peak_gpu_bytes")):
        peaks = [_peak(entry, name) for entry in entries]
        if any(peaks):
            columns.append((heading, [_plain(name, peak, 0, 1e6) for peak in peaks]))
    devices = sorted({device for entry in entries for device in entry.devices})
    caption = (
        "Means per trial, after the last task. An increment of 0.2 is 20% more parameters than one network has. "
        f"The full state adds to the model what only further learning needs. Measured on {', '.join(devices)}."
    )
    if len(devices) > 1 or any(entry.shared_gpu for entry in entries):
        caption += " The trials ran on unequal or shared devices, so their times do not compare exactly."
    return _table("costs", "Size, time and memory", caption, columns)


def _suffixed(cells: list[Cell], fraction: float) -> list[Cell]:
    return [replace(cell, values={f"{key}@{fraction}": each for key, each in cell.values.items()}) for cell in cells]


def by_fraction(study: Study) -> Iterator[Table]:
    """The paper's layout, cut into tables that fit a page."""
    fractions = sorted(study.fractions)
    for start in range(0, len(fractions), MAX_COLUMNS):
        columns = [("Method", [_method(method) for method in study.methods])]
        for fraction in fractions[start : start + MAX_COLUMNS]:
            found = {entry.method: entry for entry in study.at(fraction)}
            label = percent(fraction)
            ours = [_score(found[name], "acc") if name in found else Cell() for name in study.methods]
            columns.append((label, _suffixed(_with_best(ours, "acc"), fraction)))
            if any(entry.published for entry in found.values()):
                theirs = [_published(found[name], "acc") if name in found else Cell() for name in study.methods]
                columns.append((f"Published {label}", _suffixed(theirs, fraction)))
        caption = "ACC in percent at each share of the training data, with 95% intervals over seeds."
        if any("acc_pm" in entry.published for entry in study.entries):
            caption += _PUBLISHED_SPREAD
        yield _table(_numbered("accuracy-by-fraction", start), "Accuracy by data fraction", caption, columns)
