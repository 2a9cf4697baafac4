"""Read figures out of a trial's step records."""

from statistics import fmean

import numpy as np

from pipeline.store.results import Step


def accuracy_matrix(steps: list[Step]) -> np.ndarray:
    """Step by position, with NaN where a task was not yet learned."""
    matrix = np.full((len(steps), len(steps)), np.nan)
    matrix[np.tri(len(steps), dtype=bool)] = [value for step in steps for value in step.accuracy]
    return matrix


def average_acc(matrix: np.ndarray) -> float:
    """The average incremental accuracy: the mean over steps of the mean accuracy on the tasks so far."""
    return float(np.nanmean(matrix, axis=1).mean())


def task_accuracy(step: Step) -> list[float]:
    """Of each task so far when the task is given, as it always is under `scenario: task`."""
    return step.task_accuracy or step.accuracy


def val_acc(step: Step) -> float | None:
    """The mean over the tasks so far that have validation data."""
    scored = [value for value in step.val_accuracy if value is not None]
    return fmean(scored) if scored else None
