from dataclasses import replace

import pytest

from benchmarks.synthetic_store import synthetic_plan
from halrp.errors import InputError
from pipeline.plan import Split
from pipeline.results.merge import merge
from pipeline.results.summary import aggregate
from tests.results import results


def plan(**grid):
    return synthetic_plan(**{"tasks": 3, "orders": 2, "fractions": [1.0]} | grid)


def merged(tmp_path, *plans):
    return merge({f"folder{i}": results(tmp_path / str(i), each) for i, each in enumerate(plans)})


def test_overlapping_folders_equal_one_sweep(tmp_path):
    whole = results(tmp_path, plan(seeds=3))
    parts = merged(tmp_path, plan(seeds=[0, 1]), plan(seeds=[1, 2]), plan(seeds=[2]))
    assert {name: len(table) for name, table in parts.items()} == {name: len(table) for name, table in whole.items()}
    assert aggregate(parts) == aggregate(whole)


def test_one_order_under_two_names_counts_once(tmp_path):
    tables = merged(tmp_path, plan(orders=["A"]), plan(orders=[[0, 1, 2]], seeds=3))
    assert [(row["orders"], row["n_seeds"]) for row in aggregate(tables)["summary"].to_pylist()] == [(["A"], 3)] * 2


def test_variants_that_share_a_key_both_stay(tmp_path):
    first = plan(methods=1)
    trials = [replace(trial, method="twin") for trial in first.trials]
    second = replace(first, setups={"twin": first.setups["halrp"]}, trials=trials)
    assert aggregate(merged(tmp_path, first, second))["summary"]["method"].to_pylist() == ["halrp", "twin"]


def other_setup(plan, **changes):
    return replace(plan, setups=plan.setups | {"stl": replace(plan.setups["stl"], **changes)})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda p: other_setup(p, settings={"lr": 0.5}), "method 'stl'.* lr is 0.001 in folder0 but 0.5 in folder1"),
        (lambda p: other_setup(p, code="edited"), "code of method 'stl'"),
        (lambda p: replace(p, orders=p.orders | {"B": (2, 1, 0)}), "order B .* but '2-1-0' in folder1"),
        (lambda p: replace(p, splits=p.splits | {"1/1.0": Split(["x"] * 3, [9] * 3)}), "data of 'custom' under seed 1"),
        (lambda p: replace(p, tasks=[replace(p.tasks[0], classes=["cat"]), *p.tasks[1:]]), "task 0.*classes.*'cat'"),
        (lambda p: replace(p, model=replace(p.model, pretrained=True)), "model 'lenet'.*pretrained"),
        (lambda p: plan(tasks=4), "number of tasks is 3 in folder0 but 4"),
    ],
)
def test_two_meanings_of_one_name_are_refused(tmp_path, edit, message):
    first = replace(plan(), orders={"A": (0, 1, 2), "B": (1, 0, 2)})
    with pytest.raises(InputError, match=message):
        merged(tmp_path, first, edit(first))


def test_a_grid_with_holes_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks order B with seed 2"):
        aggregate(merged(tmp_path, plan(), plan(orders=["A"], seeds=[2])))
