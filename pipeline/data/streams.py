"""Which rows of a source each task trains, validates and tests on."""

import math
from collections.abc import Iterable

import numpy as np

from pipeline.data.benchmarks import Prepared
from pipeline.data.source import Arrays


def rows_key(task: int, split: str, seed: int, fraction: float) -> str:
    return f"{task}/test" if split == "test" else f"{task}/{split}/{seed}/{fraction}"


def _split(shuffled: np.ndarray, fraction: float, validation: float) -> tuple[np.ndarray, np.ndarray]:
    """(train, val) from the front of one class's shuffled rows.

    Validation rows are spread evenly along it, so both parts grow by inclusion with the fraction.
    """
    taken = shuffled[: max(1, math.ceil(round(fraction * len(shuffled), 6)))]
    held_out = np.diff(np.floor(np.arange(len(taken) + 1) * validation + 1e-9)) > 0
    return taken[~held_out], taken[held_out]


def make_streams(prepared: Prepared, seeds: Iterable[int], fractions: Iterable[float], validation: float) -> Arrays:
    """Row indices by `rows_key`: stratified by class, and independent of the order and of the rest of the grid."""
    rows = {}
    for index, task in enumerate(prepared.tasks):
        arrays = prepared.sources[task.source].arrays
        rows[rows_key(index, "test", 0, 0)] = np.flatnonzero(np.isin(arrays["test_labels"], task.labels))
        classes = [np.flatnonzero(arrays["train_labels"] == label) for label in task.labels]
        for seed in seeds:
            random = np.random.RandomState([seed, index])
            shuffled = [random.permutation(members) for members in classes]
            for fraction in fractions:
                parts = zip(*(_split(members, fraction, validation) for members in shuffled), strict=True)
                for split, part in zip(("train", "val"), parts, strict=True):
                    rows[rows_key(index, split, seed, fraction)] = np.sort(np.concatenate(part))
    return {key: value.astype(np.int32) for key, value in rows.items()}
