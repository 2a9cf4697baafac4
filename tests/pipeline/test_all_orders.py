"""`orders: all`, against a search through every order."""

import itertools
from collections import Counter

import pytest

from halrp import InputError
from pipeline.config.loading import load_config
from pipeline.experiment import Experiment
from pipeline.results.grids import grids
from pipeline.results.paired import differences
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files
from pipeline.worker.trial import Placement, TrialRun
from tests.results import halrp

pytestmark = pytest.mark.usefixtures("workspace")
GRID = "sweep={methods: [halrp, stl], orders: all, seeds: 0, fractions: 0.05}"


def experiment(*assignments):
    return Experiment.create(load_config(None, [GRID, *assignments]))


def trained(*assignments):
    made = experiment(*assignments)
    for trial in made.left():
        list(TrialRun(made.inputs(), trial, made.store, Placement()).run(keep=False))
    return evaluate(made.plan, made.store)


def test_four_trials_give_the_opd_of_all_24_orders(workspace):
    settings = "data.tasks=4", "sweep.methods=[halrp]", "methods.halrp.max_increment=0.1"  # so that it prunes
    few = trained(*settings)
    every = trained(*settings, f"sweep.orders={list(map(list, itertools.permutations(range(4))))}")
    assert (len(few["trials"]), len(every["trials"])) == (4, 24) and every["trials"].to_pandas().bwt.any()

    cells = every["accuracy"].to_pandas()
    final = cells[cells.step == 3].assign(first=lambda rows: rows.order.str[0].astype(int))
    by_task, found = final.groupby("task").accuracy, aggregate(few)
    opd = found["opd"].to_pandas()
    assert opd.opd.tolist() == (by_task.max() - by_task.min()).tolist() and opd.opd.min() > 0
    reached = final.groupby(["task", "first"]).accuracy.max()
    for row in opd.itertuples():
        assert reached[row.task, row.best_first_task] == by_task.max()[row.task]
        assert reached[row.task, row.worst_first_task] == by_task.min()[row.task]
    (summary,) = found["summary"].to_pylist()
    assert summary["all_orders"] and summary["acc"] == pytest.approx(final.accuracy.mean())

    write_tables(open_files("few"), few)
    assert "OPD is over all orders for halrp" in halrp("report", "few")
    assert len((workspace / "few/tables/first-tasks-5.csv").read_text().splitlines()) == 5


def test_a_method_that_needs_every_order_keeps_them_in_a_comparison():
    tables = trained("data.tasks=3", "sweep.methods=[finetune, bn]")
    finetune, bn = aggregate(tables)["summary"].to_pylist()
    assert [(row["n_orders"], row["all_orders"]) for row in (finetune, bn)] == [(6, True), (3, True)]
    (found,) = differences(grids(tables), "aopd")
    assert found.value == pytest.approx(finetune["aopd"] - bn["aopd"])
    assert aggregate(tables)["opd"].to_pandas().query("method == 'finetune'").best_first_task.isna().all()


def counts(*assignments):
    return Counter(trial.method for trial in experiment(*assignments).plan.trials)


def test_only_a_promise_of_the_class_itself_under_seeding_by_task_saves_orders(workspace):
    (workspace / "mine.py").write_text("from halrp.methods.stl import STL\n\nclass Mine(STL):\n    pass\n")
    methods = "sweep.methods=[stl, clr, shared, 'mine:Mine']", "methods.shared={method: clr, norms: shared}"
    assert counts("data.tasks=4", *methods) == {"stl": 4, "clr": 4, "shared": 24, "mine:Mine": 24}
    assert counts("data.tasks=4", "sweep.seeding=position") == {"halrp": 24, "stl": 24}
    assert counts() == {"halrp": 10, "stl": 10}


@pytest.mark.parametrize(
    ("setting", "reason"),
    [("sweep.methods=[stl, ewc]", "more than the first task for ewc\\."), ("sweep.seeding=position", "randomness")],
)
def test_too_many_orders_are_refused_with_the_reason(setting, reason):
    with pytest.raises(InputError, match=f"10! orders.*{reason}"):
        experiment(setting)
