import json
from dataclasses import replace

import pandas as pd
import pytest
from scipy import stats

from benchmarks.synthetic_store import fill, synthetic_plan
from pipeline.config.catalogue import BENCHMARKS
from pipeline.results.protocol import comparable, published
from pipeline.results.summary import aggregate, metrics_json
from pipeline.results.tables import evaluate
from pipeline.store.trials import Store
from tests.results import results

PAPER = {
    "methods": 1,
    "orders": 5,
    "seeds": 5,
    "fractions": [1.0],
    "benchmark": "cifar100-split",
    "seeding": "position",
}
ACC, OPD = {"acc": 67.92, "acc_pm": 0.17}, {"mopd": 3.9, "aopd": 2.56}


def test_summary_equals_a_computation_with_pandas(tmp_path):
    tables = results(tmp_path, synthetic_plan(["l2", "halrp"], orders=3, seeds=4, tasks=5))
    summary = aggregate(tables)["summary"].to_pandas().set_index(["method", "fraction"])
    assert len(summary) == 4
    for key, cells in tables["accuracy"].to_pandas().groupby(["method", "fraction"]):
        final = cells[cells.step == 4].set_index(["order", "seed", "task"]).accuracy
        drop = cells[cells.step == cells.position].set_index(["order", "seed", "task"]).accuracy - final
        so_far = cells.groupby(["order", "seed", "step"]).accuracy.mean()
        for name, values in (("acc", final), ("bwt", drop), ("average_acc", so_far)):
            assert summary.loc[key, f"{name}_sd"] == pytest.approx(values.groupby("seed").mean().std())
            interval = stats.ttest_1samp(values.groupby("seed").mean(), 0).confidence_interval()
            found = summary.loc[key, [name, f"{name}_low", f"{name}_high"]].tolist()
            assert found == pytest.approx([values.mean(), *interval])
        opd = final.groupby(["task", "order"]).mean().groupby("task").agg(lambda each: each.max() - each.min())
        row = summary.loc[key]
        assert (row.mopd, row.aopd) == pytest.approx((opd.max(), opd.mean()))
        assert 0 <= row.aopd_low < row.aopd < row.aopd_high and row.mopd_low < row.mopd < row.mopd_high
    headline = json.loads(metrics_json(aggregate(tables)["summary"]))
    assert headline["l2"]["25%"]["acc"] == round(summary.acc["l2", 0.25], 4)


def test_forward_transfer_is_the_gain_over_stl_on_all_tasks_but_the_first(tmp_path):
    tables = results(tmp_path, synthetic_plan(["l2", "stl"], orders=3, seeds=3, fractions=[1.0], tasks=4))
    learned = tables["accuracy"].to_pandas().query("step == position > 0")
    by_method = learned.pivot_table("accuracy", ["order", "seed", "task"], "method")
    l2, stl = aggregate(tables)["summary"].to_pylist()
    assert (l2["fwt"], stl["fwt"]) == pytest.approx(((by_method.l2 - by_method.stl).mean(), 0))


def test_losses_and_scalars_are_those_of_the_store(tmp_path):
    plan = synthetic_plan(1, 1, 1, [1.0], tasks=3)
    tables = results(tmp_path, plan)
    steps = Store(str(tmp_path / "store")).steps(plan.trials[0].key)
    expected = [
        (index, phase, epoch, loss)
        for index, step in enumerate(steps)
        for phase, losses in step.history
        for epoch, loss in enumerate(losses)
    ]
    rows = tables["losses"].select(["step", "phase", "epoch", "loss"]).to_pylist()
    assert expected and [tuple(row.values()) for row in rows] == expected
    assert tables["scalars"]["value"].to_pylist() == [value for step in steps for _, value in step.scalars] != []


@pytest.mark.parametrize(
    ("lost", "orders", "seeds"),
    [
        ({("B", 1)}, "ABC", [0, 2, 3]),
        ({("B", seed) for seed in range(3)}, "AC", [0, 1, 2, 3]),
        ({(order, seed) for order in "ABC" for seed in range(4)}, "", []),
    ],
)
def test_a_group_with_missing_trials_is_scored_on_what_is_complete(tmp_path, lost, orders, seeds):
    plan = synthetic_plan(["stl", "l2"], orders=3, seeds=4, fractions=[1.0], tasks=4)
    store = Store(str(tmp_path / "partial"))
    fill(
        store, plan, [trial for trial in plan.trials if trial.method == "stl" or (trial.order, trial.seed) not in lost]
    )
    tables = evaluate(plan, store)
    assert {(row["order"], row["seed"]) for row in tables["missing"].to_pylist()} == lost
    stl, l2 = aggregate(tables)["summary"].to_pylist()
    assert (stl["n_missing"], l2["n_missing"], l2["orders"], l2["seeds"]) == (0, len(lost), list(orders), seeds)
    expected = dict.fromkeys(["acc", "acc_low", "aopd"])
    if seeds:
        smaller = results(tmp_path, synthetic_plan(["l2"], list(orders), seeds, [1.0], tasks=4))
        expected = aggregate(smaller)["summary"].select(list(expected)).to_pylist()[0]
    assert {name: l2[name] for name in expected} == expected


def test_one_seed_and_one_order_give_nulls(tmp_path):
    row = aggregate(results(tmp_path, synthetic_plan(1, 1, 1, [1.0], tasks=2)))["summary"].to_pandas().iloc[0]
    assert pd.isna(row.filter(regex="_low|_high|_sem|_sd|opd|fwt|_p$")).all() and row.acc > 0


def changed(plan):
    return replace(plan, setups={"halrp": replace(plan.setups["halrp"], changed={"epochs": 2})})


def renamed(plan):
    return replace(plan, setups={"halrp": replace(plan.setups["halrp"], method="mine:Method")})


@pytest.mark.parametrize(
    ("grid", "edit", "expected", "reason"),
    [
        ({}, None, ACC | OPD, ""),
        ({"seeding": "task"}, None, ACC, "seeding by position"),
        ({"seeds": 6}, None, ACC, "5 seeds"),
        ({"orders": "ABCDF"}, None, ACC, "orders A to E"),
        ({"tasks": 9}, None, {}, "all 10 tasks"),
        ({"recipe": "fast"}, None, {}, "paper recipe"),
        ({}, changed, {}, "paper recipe"),
        ({}, lambda plan: replace(plan, model=replace(plan.model, pretrained=True)), {}, "pretrained"),
        ({}, lambda plan: replace(plan, tasks=plan.tasks[::-1]), {}, "paper's classes"),
        ({}, renamed, {}, ""),
        ({"fractions": [0.3]}, None, {}, ""),
        ({"model": "mlp"}, None, {}, ""),
    ],
)
def test_published_figures_need_the_protocol(tmp_path, grid, edit, expected, reason):
    plan = synthetic_plan(**PAPER | grid)
    (row,) = aggregate(results(tmp_path, edit(plan) if edit else plan))["summary"].to_pylist()
    figures, why = comparable(row)
    assert figures == expected and reason in why and bool(reason) == bool(why)


def test_every_published_benchmark_has_a_task_count():
    assert all(BENCHMARKS[row["benchmark"]].tasks for row in published())
