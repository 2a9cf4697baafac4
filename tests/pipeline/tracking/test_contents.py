"""What a run holds: labels, curves, totals, the matrix, and a way to its model."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.synthetic_store import fill
from halrp import InputError, Learner
from pipeline.config.loading import validate
from pipeline.experiment import Experiment
from pipeline.results.learners import saved_form
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate
from pipeline.store.sweeps import Sweep
from pipeline.tracking.artifacts import matrix_image
from pipeline.tracking.catalogue import Catalogue
from pipeline.tracking.experiments import open_client
from pipeline.tracking.pyfunc import StoredModel
from pipeline.tracking.sync import sync
from pipeline.worker.trial import Placement, TrialRun
from tests.pipeline.tracking.mirrors import assert_mirrors, plan, runs, track, with_settings
from tests.results import HOSTILE

MINE = """
from halrp.methods.stl import STL

class Mine(STL):
    pass
"""


def history(uri, run, name):
    return sorted((point.step, point.value) for point in open_client(uri).get_metric_history(run.info.run_id, name))


def change_steps(store, key, **fields):
    old = store.result(key)
    store.finish(replace(old, steps=[replace(step, **fields) for step in old.steps]), replacing=old)


def test_a_run_has_its_labels_matrix_ranks_losses_and_scalars(database, store):
    sweep = plan("one")
    trial = sweep.trials[-1]
    fill(store, sweep)
    phases = [("warm-up", [3.0]), ("tuning", [2.0, 1.0])]
    change_steps(store, trial.key, history=phases, scalars=[("norm", 7.0), ("norm", None)])
    track(database, sweep, store)
    client = open_client(database)
    method, *pairs = "halrp order=B seed=1 fraction=1.0".split()  # noqa: SIM905
    query = " and ".join(f"params.`{name}` = '{value}'" for name, value in (pair.split("=") for pair in pairs))
    (run,) = client.search_runs([client.get_experiment_by_name("one").experiment_id], query)
    assert run.info.run_name.split() == [method, *pairs] and run.data.tags["trial"] == trial.key

    steps = store.steps(trial.key)
    for position, task in enumerate(sweep.orders["B"]):
        expected = [(index, steps[index].accuracy[position]) for index in range(position, 3)]
        assert history(database, run, f"accuracy/task_{task}") == expected
    assert history(database, run, "rank/fc1") == [(index, steps[index].ranks["fc1"][0]) for index in (1, 2)]
    assert history(database, run, "loss/warm-up") == list(enumerate([3.0] * 3))
    assert history(database, run, "loss/tuning") == list(enumerate([2.0, 1.0] * 3))
    assert history(database, run, "scalar/norm") == [(0, 7.0), (2, 7.0), (4, 7.0)]


def test_figures_equal_the_tables(database, store, monkeypatch):
    monkeypatch.setattr("pipeline.store.trials.current_commit", lambda: "c0ffee")
    sweep = plan("totals", methods=2)
    fill(store, sweep)
    track(database, sweep, store)
    tables = evaluate(sweep, store)
    trials = {row["trial"]: row for row in tables["trials"].to_pylist()}
    summary = {row["method"]: row for row in aggregate(tables)["summary"].to_pylist()}
    assert len(runs(database, "totals")) == len(trials)
    for run in runs(database, "totals"):
        row = trials[run.data.tags["trial"]]
        for name in ("acc", "val_acc", "bwt", "increment", "parameters", "seconds", "train_seconds", "updates"):
            assert run.data.metrics[name] == pytest.approx(row[name], rel=1e-12)
        for name in ("group_acc", "group_bwt", "group_increment", "mopd", "aopd"):
            assert run.data.metrics[name] == pytest.approx(summary[row["method"]][name.removeprefix("group_")])
        assert run.data.tags["sweep"] == sweep.id and run.data.tags["mlflow.source.git.commit"] == "c0ffee"


def test_the_class_scenario_is_a_group_of_its_own_with_the_accuracy_given_the_task(database, store):
    for scenario in ("task", "class"):
        fill(store, plan("both", orders=1, seeds=1, scenario=scenario))
    sync(store, database)
    found = {run.data.params["scenario"]: run.data for run in runs(database, "both")}
    assert (
        found["class"].tags["group"] == "halrp fraction=1.0 scenario=class" and "task_acc" not in found["task"].metrics
    )
    last = store.steps(found["class"].tags["trial"])[-1]
    assert found["class"].metrics["task_acc"] == pytest.approx(np.mean(last.task_accuracy))


def test_names_stay_text(database, store):
    sweep = plan(HOSTILE + "' or name like '%", methods=[HOSTILE], seeds=1)
    fill(store, sweep)
    for trial in sweep.trials:
        ranks = {HOSTILE: [1, 2], "..": [1, 2]}
        change_steps(store, trial.key, ranks=ranks, history=[(HOSTILE, [1.0])], scalars=[("../", 1.0)])
    for _ in range(2):
        track(database, sweep, store)
    assert_mirrors(database, sweep, store)


def labels(*plans):
    catalogue = Catalogue([Sweep(each, index, index, {}, None) for index, each in enumerate(plans)])
    return sorted({catalogue.tags(entry)["group"] for entries in catalogue.entries.values() for entry in entries})


def test_groups_are_labelled_by_all_that_sets_them_apart():
    base = plan("x")
    assert labels(base, plan("x", seeds=[5], orders=3)) == ["halrp fraction=1.0"]
    assert labels(base, plan("x", benchmark="pmnist")) == [
        "halrp fraction=1.0 benchmark=custom",
        "halrp fraction=1.0 benchmark=pmnist",
    ]
    assert labels(with_settings(base, epochs=3), with_settings(base, epochs=9)) == [
        "halrp fraction=1.0 epochs=3",
        "halrp fraction=1.0 epochs=9",
    ]
    other_keys = with_settings(base, epochs=3).trials
    edited = replace(base, setups={"halrp": replace(base.setups["halrp"], code="edited")}, trials=other_keys)
    other_photos = replace(base, sources={"synthetic": "other"}, trials=other_keys)
    for other, cause in ((edited, " code="), (other_photos, " data=")):
        assert [cause in label for label in labels(base, other)] == [True, True]


def test_variants_with_equal_settings_each_have_a_run():
    base = plan("x")
    twins = [*base.trials, *(replace(trial, method="twin") for trial in base.trials)]
    both = replace(base, setups=base.setups | {"twin": base.setups["halrp"]}, trials=twins)
    assert labels(both) == ["halrp fraction=1.0", "twin fraction=1.0"]


@pytest.mark.parametrize("tasks", [1, 3, 100, 1000])
def test_the_matrix_is_drawn_below_its_diagonal_and_stays_small(tasks):
    matrix = np.where(np.tri(tasks, dtype=bool), 100.0, np.nan)
    pixels = np.asarray(matrix_image(matrix, range(tasks)))
    dark = (pixels == (8, 48, 107)).all(axis=-1)
    rows, columns = np.nonzero(dark)
    grid = dark[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    assert max(pixels.shape) < 1200 and grid.shape[0] == grid.shape[1]
    assert grid.mean() == pytest.approx((tasks + 1) / tasks / 2, rel=0.1)
    assert grid[-1, 0] and grid[0, -1] == (tasks == 1)


def test_a_model_out_of_mlflow_predicts_as_the_stores_and_imports_only_what_is_passed(database, workspace, monkeypatch):
    (workspace / "mine.py").write_text(MINE)
    grid = {"methods": ["halrp", "mine:Mine"], "orders": "B", "seeds": 0, "fractions": 0.02}
    sweep = Experiment.create(validate({"name": "models", "data": {"tasks": 2}, "sweep": grid}))
    sweep.store.add_sweep(sweep.plan)
    for trial in sweep.plan.trials:
        list(TrialRun(sweep.inputs(), trial, sweep.store, Placement()).run(True))
    track(database, sweep.plan, sweep.store)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    from mlflow.pyfunc import load_model

    uris = {run.data.params["method"]: f"runs:/{run.info.run_id}/model" for run in runs(database, "models")}
    del sys.modules["mine"]
    with pytest.raises(InputError, match=r"pass model_config=\{'method': 'mine:Mine'\}"):
        load_model(uris["mine:Mine"])
    assert "mine" not in sys.modules

    images = torch.randint(256, (5, 1, 28, 28), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for trial, method in zip(sweep.plan.trials, (None, "mine:Mine"), strict=True):
        stored = Learner.restore(*saved_form(sweep.store, sweep.plan, trial), None, method, "cpu", {})
        model = load_model(uris[trial.method], model_config={"method": method})
        for task in stored.tasks:
            assert np.array_equal(model.predict(images.numpy(), params={"task": task}), stored.predict(task, images))
        with pytest.raises(InputError, match="Name the task"):  # each permutes its pixels in its own way
            model.predict(images)

    files = [path for path in (workspace / "mlruns").rglob("*") if path.is_file()]
    assert sorted(path.name for path in files) == sorted(["MLmodel", "trial.json", "accuracy-matrix.png"] * 2)
    assert sum(path.stat().st_size for path in files) < 50_000
    assert {Image.open(path).format for path in files if path.suffix == ".png"} == {"PNG"}

    (workspace / ".store").rename(workspace / "moved")
    with pytest.raises(InputError, match="halrp sync"):
        load_model(uris["halrp"])
    assert list(load_model(uris["halrp"], model_config={"store": "moved"}).get_raw_model().tasks) == list(stored.tasks)


def test_without_a_task_a_model_answers_among_all_classes():
    images = torch.randint(256, (8, 1, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    learner = Learner("mlp", "stl", recipe="paper", epochs=1, device="cpu")
    for task in ("a", "b"):
        learner.learn(task, images, [0, 1] * 4)
    found = StoredModel(learner).predict(images, {"task": ""})
    assert found.shape == (8, 4) and np.array_equal(found, learner.probabilities(images)[1])
