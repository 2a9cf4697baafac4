"""The metrics that MLflow gets. Names with a common prefix land in one section of its charts."""

import re
from collections.abc import Iterator

import numpy as np

from halrp import metrics
from pipeline.results.records import accuracy_matrix, val_acc
from pipeline.store.trials import Record

Point = tuple[str, float, int, int]  # name, value, time in milliseconds, step
_STEP_METRICS = (
    *("seconds", "train_seconds", "updates", "peak_memory_bytes", "peak_gpu_bytes"),
    *("parameters", "stored_bytes", "increment"),
)


def milliseconds(step: Record) -> int:
    return int(1000 * step["time"])


def step_points(steps: list[Record], start: int) -> Iterator[Point]:
    """Of the steps from `start` on. The curves `accuracy/task_*` are the columns of the accuracy matrix."""
    matrix = accuracy_matrix(steps)
    for index, step in enumerate(steps[start:], start):
        so_far = matrix[: index + 1, : index + 1]
        values = {"acc": metrics.acc(so_far), "bwt": metrics.bwt(so_far), "val_acc": val_acc(step)}
        values |= {name: step[name] for name in _STEP_METRICS}
        values |= {f"accuracy/task_{old['task']}": value for old, value in zip(steps, step["accuracy"], strict=False)}
        values |= {_rank_name(layer): rank for layer, (rank, _) in step["ranks"].items()}
        yield from ((name, value, milliseconds(step), index) for name, value in values.items() if value is not None)


def _rank_name(layer: str) -> str:
    """MLflow allows few characters, and refuses what could be a relative path."""
    return "rank/" + re.sub(r"[^\w.\-]|^\.", "_", layer or "_")[:200]


def opd_points(trials: list[list[Record]], orders: int) -> list[Point]:
    """Of a group, from its trials' steps by order and then seed.

    MLflow cannot change a metric, but shows the one with the highest step. So the step is the size of the group.
    """
    final = np.empty((len(trials), len(trials[0])))
    for row, steps in zip(final, trials, strict=True):
        row[[step["task"] for step in steps]] = steps[-1]["accuracy"]
    opd = metrics.opd(final.reshape(orders, -1, final.shape[1]))
    values = {f"opd/task_{task}": value for task, value in enumerate(opd)} | {"mopd": opd.max(), "aopd": opd.mean()}
    values |= {"opd_orders": orders, "opd_seeds": len(trials) // orders}  # last: they mark the rest as written
    time = max(milliseconds(steps[-1]) for steps in trials)
    return [(name, float(value), time, len(trials)) for name, value in values.items()]
