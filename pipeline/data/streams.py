"""Which rows of a source each task trains, validates and tests on."""

import math
from collections.abc import Iterable

import numpy as np

from pipeline.data.source import Arrays
from pipeline.data.tasks import Prepared
from pipeline.plan import rows_key


def _split(shuffled: np.ndarray, fraction: float, validation: float) -> tuple[np.ndarray, np.ndarray]:
    """(train, val) from the front of one class's shuffled groups.

    Validation groups are spread evenly along it, so both parts grow by inclusion with the fraction.
    """
    taken = shuffled[: max(1, math.ceil(round(fraction * len(shuffled), 6)))]
    held_out = np.diff(np.floor(np.arange(len(taken) + 1) * validation + 1e-9)) > 0
    return taken[~held_out], taken[held_out]


def make_streams(prepared: Prepared, seeds: Iterable[int], fractions: Iterable[float], validation: float) -> Arrays:
    """Row indices by `rows_key`: stratified by class, and independent of the order and of the rest of the grid.

    The rows of a group stay together. A task's own validation rows replace the share, whole at every fraction.
    """
    rows = {}
    for index, task in enumerate(prepared.tasks):
        arrays = prepared.sources[task.source].arrays
        rows[rows_key(index, "test", 0, 0)] = np.flatnonzero(np.isin(arrays["test_labels"], task.labels))
        own = np.flatnonzero(np.isin(arrays["train_labels"], task.labels))
        given = own[arrays["train_given_val"][own]] if "train_given_val" in arrays else own[:0]
        own = np.setdiff1d(own, given)
        groups = arrays["train_groups"][own] if "train_groups" in arrays else own
        distinct, first = np.unique(groups, return_index=True)  # a group goes with the class of its first row
        classes = [distinct[arrays["train_labels"][own[first]] == label] for label in task.labels]
        share = 0.0 if len(given) else validation
        for seed in seeds:
            random = np.random.RandomState([seed, index])
            shuffled = [random.permutation(members) for members in classes]
            for fraction in fractions:
                parts = zip(*(_split(members, fraction, share) for members in shuffled), strict=True)
                train, val = (own[np.isin(groups, np.concatenate(part))] for part in parts)
                rows[rows_key(index, "train", seed, fraction)] = train
                rows[rows_key(index, "val", seed, fraction)] = given if len(given) else val
    return {key: value.astype(np.int32) for key, value in rows.items()}
