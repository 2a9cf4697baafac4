"""Confusion matrices, as a table and as a page."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from pipeline.plan import Plan
from pipeline.report.page import render
from pipeline.results.schemas import TRIAL

MAX_CLASSES = 25  # of a task that is shown as a matrix. Of a larger one, the page lists the commonest mistakes
LISTED_MISTAKES = 30
MAX_MATRICES = 600
ANOTHER_TASK = "(another task)"  # which can be the answer under `scenario: class`


@dataclass(frozen=True)
class Matrix:
    task: str
    classes: list[str]
    counts: Counter[tuple[str, str]]  # by true and predicted class

    @cached_property
    def answers(self) -> list[str]:
        strays = any(predicted == ANOTHER_TASK for _, predicted in self.counts)
        return [*self.classes, ANOTHER_TASK] if strays else self.classes

    def total(self, label: str) -> int:
        return sum(self.counts[label, predicted] for predicted in self.answers)

    def mistakes(self) -> list[tuple[tuple[str, str], int]]:
        return [(pair, count) for pair, count in self.counts.most_common() if pair[0] != pair[1]][:LISTED_MISTAKES]


def confusion(predictions: pa.Table) -> pa.Table:
    """A row for each trial, task, true class and predicted class that occur together."""
    keys = [*TRIAL, "task", "label", "predicted_task", "predicted"]
    counts = predictions.group_by(keys, use_threads=False).aggregate([([], "count_all")])
    return counts.select([*keys, "count_all"]).rename_columns([*keys, "count"])


def render_confusion(counts: pa.Table, plan: Plan) -> bytes:
    """Of each method and fraction, summed over its trials."""
    keys = ["method", "fraction", "task", "label", "predicted_task", "predicted"]
    groups: dict[tuple[str, float], dict[int, Matrix]] = {}
    for row in counts.group_by(keys, use_threads=False).aggregate([("count", "sum")]).to_pylist():
        task = plan.tasks[row["task"]]
        matrices = groups.setdefault((row["method"], row["fraction"]), {})
        if row["task"] not in matrices:
            matrices[row["task"]] = Matrix(f"{row['task']} {task.name}".strip(), task.classes, Counter())
        predicted = row["predicted"] if row["predicted_task"] == row["task"] else ANOTHER_TASK
        matrices[row["task"]].counts[row["label"], predicted] += row["count_sum"]
    shown = list(groups.items())[: max(1, MAX_MATRICES // len(plan.tasks))]
    return render("confusion.html.jinja", plan=plan, groups=shown, all_groups=len(groups), max_classes=MAX_CLASSES)
