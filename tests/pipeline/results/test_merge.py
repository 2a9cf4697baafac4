import re
from dataclasses import replace

import pytest

from benchmarks.synthetic_store import fill, synthetic_plan
from halrp.errors import InputError
from pipeline.digests.content import digest
from pipeline.plan import Split
from pipeline.results.merge import merge
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate
from pipeline.store.trials import Store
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


def trained_for(plan, epochs):
    """As the planner would: another key, and a warm-up that follows from the epochs."""
    recipe = plan.setups["stl"].recipe | {"epochs": epochs}
    return rekeyed(
        other_setup(plan, recipe=recipe, settings={"warmup": epochs / 5}, changed={"epochs": epochs}), epochs
    )


def rekeyed(plan, salt):
    trials = [replace(each, key=digest(each.key, salt)) if each.method == "stl" else each for each in plan.trials]
    return replace(plan, trials=trials)


@pytest.mark.parametrize(
    ("edit", "names"),
    [
        (lambda p: trained_for(p, 7), {"halrp", "stl[epochs=3]", "stl[epochs=7]"}),
        (lambda p: rekeyed(other_setup(p, settings={"warmup": 1}), 0), {"halrp", "stl[warmup=0.6]", "stl[warmup=1]"}),
    ],
)
def test_one_name_with_two_settings_is_labelled_by_the_difference(tmp_path, edit, names):
    first = trained_for(plan(), 3)
    tables = merged(tmp_path, first, edit(first))
    summary = aggregate(tables)["summary"].to_pandas()
    assert set(summary.method) == names and len(tables["trials"]) == 12
    alone = aggregate(results(tmp_path / "alone", edit(first)))["summary"].to_pandas()
    assert summary.acc.iloc[-1] == alone.acc.iloc[-1] != summary.acc.iloc[1]


def test_an_edit_of_code_shows_in_the_label_beside_the_settings(tmp_path):
    first = trained_for(plan(), 3)
    tables = merged(tmp_path, first, other_setup(trained_for(plan(), 7), code="edited"))
    _, before, after = aggregate(tables)["summary"]["method"].to_pylist()
    assert re.fullmatch(r"stl\[epochs=3,code=\w{6}]", before) and re.fullmatch(r"stl\[epochs=7,code=\w{6}]", after)


def test_other_tasks_make_another_benchmark(tmp_path):
    summary = aggregate(merged(tmp_path, plan(), plan(tasks=4)))["summary"]
    assert summary["benchmark"].unique().to_pylist() == ["custom[tasks=3]", "custom[tasks=4]"]
    cats = replace(plan(), tasks=[replace(task, classes=["cat"]) for task in plan().tasks])
    assert len(aggregate(merged(tmp_path / "b", plan(), cats))["summary"]["benchmark"].unique()) == 2


def test_a_trial_that_one_sweep_has_is_not_missing(tmp_path):
    whole = results(tmp_path, plan())
    store = Store(str(tmp_path / "partial"))
    fill(store, plan(), plan().trials[1:])
    partial = evaluate(plan(), store)
    assert len(merge({"a": partial, "b": partial})["missing"]) == 1
    assert aggregate(merge({"a": partial, "b": whole})) == aggregate(whole)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda p: replace(p, orders=p.orders | {"B": (2, 1, 0)}), "order B .* but '2-1-0' in folder1"),
        (lambda p: replace(p, splits=p.splits | {"1/1.0": Split(["x"] * 3, [9] * 3)}), "data of 'custom' under seed 1"),
    ],
)
def test_two_meanings_of_one_name_are_refused(tmp_path, edit, message):
    first = replace(plan(), orders={"A": (0, 1, 2), "B": (1, 0, 2)})
    with pytest.raises(InputError, match=message):
        merged(tmp_path, first, edit(first))


def test_a_grid_with_holes_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks order B with seed 2"):
        aggregate(merged(tmp_path, plan(), plan(orders=["A"], seeds=[2])))
