"""Read figures out of a trial's step records."""

from statistics import fmean

import numpy as np

from pipeline.store.trials import Record


def accuracy_matrix(steps: list[Record]) -> np.ndarray:
    """Step by position, with NaN where a task was not yet learned."""
    matrix = np.full((len(steps), len(steps)), np.nan)
    matrix[np.tri(len(steps), dtype=bool)] = [value for step in steps for value in step["accuracy"]]
    return matrix


def val_acc(step: Record) -> float | None:
    """The mean over the tasks so far that have validation data."""
    scored = [value for value in step["val_accuracy"] if value is not None]
    return fmean(scored) if scored else None
