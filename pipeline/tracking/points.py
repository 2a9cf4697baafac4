"""The metrics that MLflow gets. Names with a common prefix land in one section of its charts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from halrp import metrics
from pipeline.results.records import accuracy_matrix, val_acc
from pipeline.store.results import Step

Point = tuple[str, float, int, int]  # name, value, time in milliseconds, step
_SIZES = ("parameters", "stored_bytes", "learning_parameters", "learning_bytes", "increment")
_TOTALS = ("seconds", "train_seconds", "updates")
_PEAKS = ("peak_memory_bytes", "peak_gpu_bytes")


def milliseconds(step: Step) -> int:
    return int(1000 * step.time)


def _name(section: str, text: str) -> str:
    """MLflow allows few characters, and refuses what could be a relative path."""
    return f"{section}/" + re.sub(r"[^\w.\-]|^\.", "_", text or "_")[:200]


def _figures(steps: list[Step], matrix: np.ndarray) -> dict[str, float | None]:
    """After the last of `steps`. The curves `accuracy/task_*` are the columns of the accuracy matrix."""
    last = steps[-1]
    values = {"acc": metrics.acc(matrix), "bwt": metrics.bwt(matrix), "val_acc": val_acc(last)}
    if last.task_accuracy:
        values["task_acc"] = fmean(last.task_accuracy)
    for name in _SIZES:
        values[name] = getattr(last, name)
    for name in _TOTALS:
        values[name] = sum(getattr(step, name) for step in steps)
    for name in _PEAKS:
        values[name] = max(getattr(step, name) or 0 for step in steps) or None
    for step, accuracy in zip(steps, last.accuracy, strict=True):
        values[f"accuracy/task_{step.task}"] = accuracy
    for layer, (rank, _) in last.ranks.items():
        values[_name("rank", layer)] = rank
    return values


def _logged(step: Step) -> Iterator[tuple[str, float | None]]:
    """Each epoch's loss, and the method's own scalars, in the order in which they came."""
    for phase, losses in step.history:
        name = _name("loss", phase or "training")
        for loss in losses:
            yield name, loss
    for text, value in step.scalars:
        yield _name("scalar", text), value


def step_points(steps: list[Step], start: int) -> Iterator[Point]:
    """Of the steps from `start` on. A loss or a scalar counts its own steps, on through all tasks."""
    matrix = accuracy_matrix(steps)
    counts: Counter[str] = Counter()
    for index, step in enumerate(steps):
        numbered = []
        for name, value in _logged(step):
            numbered.append((name, value, counts[name]))
            counts[name] += 1
        if index < start:
            continue
        for name, value in _figures(steps[: index + 1], matrix[: index + 1, : index + 1]).items():
            numbered.append((name, value, index))
        yield from ((name, value, milliseconds(step), number) for name, value, number in numbered if value is not None)


@dataclass(frozen=True)
class Final:
    """What a group's figures need of a finished trial."""

    by_task: list[float]
    bwt: float
    increment: float
    time: int

    @staticmethod
    def of(steps: list[Step]) -> Final:
        matrix = accuracy_matrix(steps)
        by_task = matrix[-1, np.argsort([step.task for step in steps])].tolist()
        return Final(by_task, metrics.bwt(matrix), steps[-1].increment, milliseconds(steps[-1]))


def group_points(trials: Sequence[Final], orders: int) -> list[Point]:
    """A group's row of the summary table, from its trials by order and then seed.

    MLflow cannot change a metric, but shows the one with the highest step. So the step is the size of the group.
    """
    final = np.array([trial.by_task for trial in trials])
    values = {
        "group_acc": final.mean(),
        "group_bwt": fmean(trial.bwt for trial in trials),
        "group_increment": fmean(trial.increment for trial in trials),
        "group_trials": len(trials),
    }
    if orders > 1:
        opd = metrics.opd(final.reshape(orders, -1, final.shape[1]))
        values |= {f"opd/task_{task}": value for task, value in enumerate(opd)}
        values |= {"mopd": opd.max(), "aopd": opd.mean(), "opd_orders": orders, "opd_seeds": len(trials) // orders}
    time = max(trial.time for trial in trials)
    return [(name, float(value), time, len(trials)) for name, value in values.items()]
