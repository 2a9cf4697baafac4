"""The report's tables, apart from any format."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from pipeline.report.study import Group, Study
from pipeline.report.text import number, percent
from pipeline.results.summary import has_exact_opd

SCORES = {"acc": "ACC", "bwt": "BWT", "mopd": "MOPD", "aopd": "AOPD"}
MAX_FRACTION_COLUMNS = 8


@dataclass(frozen=True)
class Cell:
    text: str = "–"
    spread: str = ""  # its interval, set smaller
    best: bool = False
    values: dict[str, str | float | None] = field(default_factory=dict)  # unrounded, by CSV column


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]  # each starts with the method


def _method(name: str) -> Cell:
    return Cell(name, values={"method": name})


def _plain(name: str, value: float | None, digits: int = 2, unit: float = 1) -> Cell:
    return Cell("–" if value is None else number(value / unit, digits), values={name: value})


def _score(group: Group, name: str) -> Cell:
    values = {key: group.summary[key] for key in (name, f"{name}_low", f"{name}_high")}
    value, low, high = values.values()
    spread = "" if low is None else f"[{number(low)}, {number(high)}]"
    return replace(_plain(name, value), spread=spread, values=values)


def _published(group: Group, name: str) -> Cell:
    cell = _plain(f"published_{name}", group.published.get(name))
    if (error := group.published.get(f"{name}_pm")) is None:
        return cell
    return replace(cell, spread=f"± {number(error)}", values=cell.values | {f"published_{name}_pm": error})


def _with_best(cells: list[Cell], name: str) -> list[Cell]:
    """Marks the cells that show the best value, unless all do."""
    scored = [(value, cell.text) for cell in cells if isinstance(value := cell.values.get(name), float)]
    if len({text for _, text in scored}) < 2:
        return cells
    _, best = max(scored) if name == "acc" else min(scored)
    return [replace(cell, best=cell.text == best) for cell in cells]


def _table(name: str, title: str, caption: str, columns: list[tuple[str, list[Cell]]]) -> Table:
    rows = zip(*(cells for _, cells in columns), strict=True)
    return Table(name, title, caption, [heading for heading, _ in columns], [list(row) for row in rows])


def _grid(group: Group) -> Cell:
    counts = {name: group.summary[name] for name in ("n_orders", "n_seeds")}
    return Cell("{n_orders} × {n_seeds}".format(**counts), values={"fraction": group.fraction, **counts})


def scores(groups: list[Group]) -> Table:
    columns = [("Method", [_method(group.method) for group in groups])]
    for name, heading in SCORES.items():
        columns.append((heading, _with_best([_score(group, name) for group in groups], name)))
        if any(name in group.published for group in groups):
            columns.append((f"Published {heading}", [_published(group, name) for group in groups]))
    columns.append(("Orders × seeds", [_grid(group) for group in groups]))
    caption = (
        "Test accuracy in percent, with 95% intervals over seeds. Higher ACC is better, and lower is for the rest."
    )
    if exact := [group.method for group in groups if has_exact_opd(group.summary)]:
        caption += f" OPD is over all possible orders for {', '.join(exact)}."
    withheld: dict[str, list[str]] = {}
    for group in groups:
        withheld.setdefault(group.withheld, []).append(group.method)
    for reason, methods in withheld.items():
        if reason:
            caption += f" {reason}." if len(methods) == len(groups) else f" {reason} ({', '.join(methods)})."
    return _table("scores", "Accuracy, forgetting and order disparity", caption, columns)


def noise(groups: list[Group]) -> Iterator[Table]:
    if tested := [group for group in groups if group.summary["order_p"] is not None]:
        rows, columns = [group.summary for group in tested], [("Method", [_method(group.method) for group in tested])]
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


def first_tasks(groups: list[Group]) -> Iterator[Table]:
    if rows := [row for group in groups if group.summary["all_orders"] for row in group.first_tasks]:
        columns = [("Method", [_method(row["method"]) for row in rows])]
        for heading, name, digits in (
            ("Task", "task", 0),
            ("OPD", "opd", 2),
            ("Best first task", "best_first_task", 0),
            ("Worst first task", "worst_first_task", 0),
        ):
            columns.append((heading, [_plain(name, row[name], digits) for row in rows]))
        caption = "Over all possible orders, for the methods in which only the first task of an order matters."
        yield _table("first-tasks", "Each task's best and worst first task", caption, columns)


def _peak(group: Group, name: str) -> float | None:
    values = group.over_tasks[name]
    return None if np.isnan(values).all() else float(np.nanmax(values))


def costs(groups: list[Group]) -> Table:
    columns = [("Method", [_method(group.method) for group in groups])]
    for heading, name, digits, unit in (
        ("Increment", "increment", 3, 1),
        ("Parameters (M)", "parameters", 3, 1e6),
        ("Model (MB)", "stored_bytes", 1, 1e6),
        ("Full state (MB)", "learning_bytes", 1, 1e6),
        ("Time (s)", "seconds", 1, 1),
        ("Training (s)", "train_seconds", 1, 1),
        ("Updates", "updates", 0, 1),
    ):
        columns.append((heading, [_plain(name, group.summary[name], digits, unit) for group in groups]))
    for heading, name in (("Peak RAM (MB)", "peak_memory_bytes"), ("Peak GPU (MB)", "peak_gpu_bytes")):
        if any(peaks := [_peak(group, name) for group in groups]):
            columns.append((heading, [_plain(name, peak, 0, 1e6) for peak in peaks]))
    devices = sorted({device for group in groups for device in group.devices})
    caption = (
        "Means per trial, after the last task. An increment of 0.2 is 20% more parameters than one network has. "
        f"The full state adds to the model what only further learning needs. Measured on {', '.join(devices)}."
    )
    if len(devices) > 1 or any(group.shared_gpu for group in groups):
        caption += " The trials ran on unequal or shared devices, so their times do not compare exactly."
    return _table("costs", "Size, time and memory", caption, columns)


def _suffixed(cells: list[Cell], fraction: float) -> list[Cell]:
    return [replace(cell, values={f"{key}@{fraction}": each for key, each in cell.values.items()}) for cell in cells]


def by_fraction(study: Study) -> Iterator[Table]:
    """The paper's layout, cut into tables that fit a page."""
    fractions = sorted(study.fractions)
    for start in range(0, len(fractions), MAX_FRACTION_COLUMNS):
        columns = [("Method", [_method(method) for method in study.methods])]
        for fraction in fractions[start : start + MAX_FRACTION_COLUMNS]:
            found, label = {group.method: group for group in study.at(fraction)}, percent(fraction)
            ours = [_score(found[name], "acc") if name in found else Cell() for name in study.methods]
            columns.append((label, _suffixed(_with_best(ours, "acc"), fraction)))
            if any(group.published for group in found.values()):
                theirs = [_published(found[name], "acc") if name in found else Cell() for name in study.methods]
                columns.append((f"Published {label}", _suffixed(theirs, fraction)))
        name = "accuracy-by-fraction" + (f"-{start // MAX_FRACTION_COLUMNS + 1}" if start else "")
        caption = "ACC in percent at each share of the training data, with 95% intervals over seeds."
        yield _table(name, "Accuracy by data fraction", caption, columns)
