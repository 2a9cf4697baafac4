import json
from dataclasses import replace

import pandas as pd
import pytest
from scipy import stats

from benchmarks.synthetic_store import synthetic_plan
from pipeline.results.protocol import TASKS, comparable, published
from pipeline.results.summary import aggregate, write_summary
from pipeline.store.files import open_files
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
    summary = write_summary(open_files(str(tmp_path)), tables)["summary"].to_pandas().set_index(["method", "fraction"])
    assert len(summary) == 4
    for key, cells in tables["accuracy"].to_pandas().groupby(["method", "fraction"]):
        final = cells[cells.step == 4].set_index(["order", "seed", "task"]).accuracy
        drop = cells[cells.step == cells.position].set_index(["order", "seed", "task"]).accuracy - final
        for name, values in (("acc", final), ("bwt", drop)):
            interval = stats.ttest_1samp(values.groupby("seed").mean(), 0).confidence_interval()
            found = summary.loc[key, [name, f"{name}_low", f"{name}_high"]].tolist()
            assert found == pytest.approx([values.mean(), *interval])
        opd = final.groupby(["task", "order"]).mean().groupby("task").agg(lambda each: each.max() - each.min())
        row = summary.loc[key]
        assert (row.mopd, row.aopd) == pytest.approx((opd.max(), opd.mean()))
        assert 0 <= row.aopd_low < row.aopd < row.aopd_high and row.mopd_low < row.mopd < row.mopd_high
    headline = json.loads((tmp_path / "metrics.json").read_text())
    assert headline["l2"]["25%"]["acc"] == round(summary.acc["l2", 0.25], 4)


def test_one_seed_and_one_order_give_nulls(tmp_path):
    row = aggregate(results(tmp_path, synthetic_plan(1, 1, 1, [1.0], tasks=2)))["summary"].to_pandas().iloc[0]
    assert pd.isna(row.filter(regex="_low|_high|_sem|opd|_p$")).tolist() == [True] * 16 and row.acc > 0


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
    assert {row["benchmark"] for row in published()} == set(TASKS)
