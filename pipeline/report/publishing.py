"""From the store to a results folder: evaluate, summarise, report. All commands and stages come here."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from halrp.errors import chance_message
from pipeline.console import console
from pipeline.plan import Plan, Trial
from pipeline.report import export
from pipeline.report.contents import sections
from pipeline.report.page import render_page
from pipeline.results.folder import METRICS, REPORT, ResultsFolder
from pipeline.results.schemas import COMBINED, GROUP
from pipeline.results.summary import aggregate, metrics_json, print_summary
from pipeline.results.tables import Tables, as_parquet, evaluate
from pipeline.store.trials import Store

_LISTED_AT_CHANCE = 5


def report_files(tables: Tables, *, parts: bool = False, plots: bool = False) -> dict[str, bytes]:
    """By name: the page; with `parts`, its tables and figures as files; with `plots`, the images for DVC."""
    found = sections(tables)
    contents = {REPORT: render_page(found)}
    if parts:
        contents |= export.table_files(found)
        contents |= export.figure_files(found, "figures", "pdf")
    if plots:
        contents |= export.figure_files(found, "plots", "png", only=export.PLOTS)
    return contents


def summarise(tables: Tables, *, parts: bool = False, plots: bool = False) -> tuple[Tables, dict[str, bytes]]:
    """From the per-trial tables: all tables, and the files that are made of them."""
    tables = tables | aggregate(tables)
    contents = as_parquet({name: tables[name] for name in COMBINED})
    contents[METRICS] = metrics_json(tables["summary"])
    return tables, contents | report_files(tables, parts=parts, plots=plots)


def publish(
    folder: ResultsFolder, plan: Plan, store: Store, unfinished: Mapping[Trial, str] | None = None, parts: bool = False
) -> Tables:
    """Replace the folder's results by those of `plan`, as the store has them now."""
    per_trial = evaluate(plan, store, {trial.key: cause for trial, cause in (unfinished or {}).items()})
    tables, contents = summarise(per_trial, parts=parts)
    folder.write_sweep(as_parquet(per_trial) | contents)
    return tables


def _task_means(table: pa.Table, column: str) -> dict[tuple[Any, ...], float]:
    keys = [*GROUP, "task"]
    rows = table.group_by(keys, use_threads=False).aggregate([(column, "mean")]).to_pylist()
    return {tuple(row[key] for key in keys): row[f"{column}_mean"] for row in rows}


def at_chance(tables: Tables) -> list[str]:
    """What to say of each group's tasks that end no better than guessing, in the mean over its trials."""
    accuracy = tables["accuracy"]
    learned = _task_means(accuracy.filter(pc.field("step") == pc.field("position")), "task_accuracy")
    updates = _task_means(tables["resources"], "updates")
    tasks = tables["tasks"].to_pylist()
    notes = []
    for key, final in _task_means(accuracy.filter(pc.field("step") == len(tasks) - 1), "task_accuracy").items():
        labels = dict(zip((*GROUP, "task"), key, strict=True))
        task = tasks[labels["task"]]
        about = len(task["classes"]), task["test_count"], round(updates[key])
        message = chance_message(str(task["task"]), final, *about)
        if message and not chance_message(str(task["task"]), learned[key], *about):
            message = (
                f"Task {task['task']} ended at {final:.0f}%, which is no better than guessing. "
                f"It had {learned[key]:.0f}% when it was learned, so later tasks made the method forget it."
            )
        if message:
            notes.append(f"{labels['method']} at fraction {labels['fraction']:g}: {message}")
    return notes


def print_results(tables: Tables) -> None:
    """Of one sweep."""
    print_summary(tables["summary"])
    notes = at_chance(tables)
    for note in notes[:_LISTED_AT_CHANCE]:
        console.print(note)
    if len(notes) > _LISTED_AT_CHANCE:
        console.print(f"... and {len(notes) - _LISTED_AT_CHANCE} more tasks of these groups ended at chance.")
