"""Confusion matrices, as a table and as a page."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from pipeline.plan import Plan
from pipeline.report.page import render
from pipeline.results.schemas import TRIAL

MAX_CLASSES = 25  # of a task that is shown as a matrix. Of a larger one, the page lists the commonest mistakes
LISTED_MISTAKES = 30
MAX_MATRICES = 600


@dataclass(frozen=True)
class Matrix:
    task: str
    classes: list[str]
    counts: Counter[tuple[str, str]]  # by true and predicted class

    def total(self, label: str) -> int:
        return sum(self.counts[label, predicted] for predicted in self.classes)

    def mistakes(self) -> list[tuple[tuple[str, str], int]]:
        return [(pair, count) for pair, count in self.counts.most_common() if pair[0] != pair[1]][:LISTED_MISTAKES]


def confusion(predictions: pa.Table) -> pa.Table:
    """A row for each trial, task, true class and predicted class that occur together."""
    keys = [*TRIAL, "task", "label", "predicted"]
    counts = predictions.group_by(keys, use_threads=False).aggregate([([], "count_all")])
    return counts.select([*keys, "count_all"]).rename_columns([*keys, "count"])


def render_confusion(counts: pa.Table, plan: Plan) -> bytes:
    """Of each method and fraction, summed over its trials."""
    keys = ["method", "fraction", "task", "label", "predicted"]
    groups: dict[tuple[str, float], dict[int, Matrix]] = {}
    for row in counts.group_by(keys, use_threads=False).aggregate([("count", "sum")]).to_pylist():
        task = plan.tasks[row["task"]]
        matrices = groups.setdefault((row["method"], row["fraction"]), {})
        if row["task"] not in matrices:
            matrices[row["task"]] = Matrix(f"{row['task']} {task.name}".strip(), task.classes, Counter())
        matrices[row["task"]].counts[row["label"], row["predicted"]] = row["count_sum"]
    shown = list(groups.items())[: max(1, MAX_MATRICES // len(plan.tasks))]
    return render("confusion.html.jinja", plan=plan, groups=shown, all_groups=len(groups), max_classes=MAX_CLASSES)
