import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halrp.errors import InputError
from pipeline.config.orders import resolve_orders
from pipeline.data.source import Source
from pipeline.data.streams import make_streams
from pipeline.data.tasks import Prepared, define_task
from pipeline.plan import rows_key

COUNTS = st.lists(st.integers(1, 40), min_size=4, max_size=4)
FRACTIONS = st.lists(st.floats(0.01, 1), min_size=2, max_size=3, unique=True).map(sorted)


def two_tasks(counts, copies=1):
    labels = np.random.RandomState(0).permutation(np.arange(4).repeat(counts))
    arrays = {"train_labels": labels.repeat(copies), "test_labels": np.arange(8) % 4}
    if copies > 1:
        arrays["train_groups"] = np.arange(len(labels)).repeat(copies)
    source = Source(list("abcd"), arrays, "", ())
    return Prepared({"": source}, [define_task("", source, pair, {}) for pair in ([0, 1], [2, 3])]), arrays


@given(COUNTS, FRACTIONS, st.floats(0, 0.5), st.integers(1, 3))
def test_splits_are_stratified_nested_and_disjoint(counts, fractions, share, copies):
    prepared, arrays = two_tasks(counts, copies)
    rows, smaller = make_streams(prepared, [7], fractions, share), {}
    for fraction in fractions:
        parts = {(t, split): rows[rows_key(t, split, 7, fraction)] for t in (0, 1) for split in ("train", "val")}
        everything = np.concatenate(list(parts.values()))
        assert len(set(everything)) == len(everything)
        assert sum(len(set(part // copies)) for part in parts.values()) * copies == len(everything)  # whole groups
        assert all(set(smaller.get(key, ())) <= set(part) for key, part in parts.items())
        for label, count in enumerate(counts):
            train, val = ((arrays["train_labels"][parts[label // 2, s]] == label).sum() for s in ("train", "val"))
            taken = (train + val) / copies
            assert train and -1e-6 <= taken - fraction * count <= 1 and abs(val / copies - share * taken) < 1
        smaller = parts
    assert sorted(np.concatenate([rows["0/test"], rows["1/test"]])) == list(range(8))


def test_a_split_depends_on_its_seed_and_not_on_the_rest_of_the_grid():
    prepared, _ = two_tasks([30] * 4)
    alone, grid = make_streams(prepared, [1], [0.5], 0.2), make_streams(prepared, [0, 1], [0.1, 0.5], 0.2)
    assert all(np.array_equal(rows, grid[key]) for key, rows in alone.items())
    assert not np.array_equal(grid["0/train/0/0.5"], grid["0/train/1/0.5"])


@given(st.integers(1, 100), st.integers(1, 12))
def test_named_orders_are_distinct_permutations_that_do_not_depend_on_the_count(tasks, count):
    orders = resolve_orders(count, tasks)
    assert len(set(orders.values())) == min(count, math.factorial(tasks))
    assert orders["A"] == tuple(range(tasks)) and all(sorted(o) == list(range(tasks)) for o in orders.values())
    assert orders.items() <= resolve_orders(13, tasks).items()


def test_orders_by_name_by_list_and_all():
    assert resolve_orders("b", 10) == {"B": (1, 7, 4, 5, 2, 0, 8, 6, 9, 3)}
    assert resolve_orders([[2, 0, 1]], 3) == {"2-0-1": (2, 0, 1)}
    assert len(resolve_orders("all", 4)) == 24


@pytest.mark.parametrize(
    ("value", "message"),
    [([[0, 0, 1]], "each task id"), (["A", [0, 1, 2]], "the same order"), ("A1", "not an order"), ("Z", "only")],
)
def test_wrong_orders_are_refused(value, message):
    with pytest.raises(InputError, match=message):
        resolve_orders(value, 3)
