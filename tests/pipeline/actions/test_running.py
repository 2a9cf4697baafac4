"""`halrp run`, `halrp tune`, the stages and the Python interface, with trials trained in this process."""

import errno
import json
import os
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ruamel.yaml import YAML

from pipeline import open_sweep, run_sweep, stage_files
from pipeline.experiment import Experiment
from pipeline.store.trials import Store
from pipeline.worker.trial import Placement, TrialRun
from tests.pipeline.data.files import write_folder
from tests.results import contents, halrp, train_here
from tests.sweeps import ROOT, table

PARAMS = {
    "data": {"path": "photos", "classes_per_task": 2, "image_size": 8},
    "model": "mlp",
    "sweep": {"methods": ["stl"], "seeds": [0, 1]},
    "train": {"epochs": 10, "min_epoch": 0},
}
WILD = {"method": "stl", "optimizer": "sgd", "lr": 1e30}


@pytest.fixture(autouse=True)
def project(workspace, monkeypatch):
    monkeypatch.setattr(Experiment, "train", train_here)
    monkeypatch.setattr("pipeline.report.contents.MAX_DRAWN_METHODS", 0)
    write_folder("photos", ["cat", "dog", "fox", "owl"], count=20)
    write_params()


def write_params(**changes):
    Path("params.yaml").write_text(json.dumps(PARAMS | changes))


def stages(*names):
    for name in names or ("prepare", "streams", "train", "evaluate", "aggregate"):
        runpy.run_module(f"stages.{name}", run_name="__main__")


@pytest.mark.parametrize("through", ["command", "stages"])
def test_a_failed_trial_leaves_the_results_of_the_others(through):
    write_params(sweep={"methods": ["wild", "stl"]}, methods={"wild": WILD})
    if through == "command":
        assert "1 of 2 trials did not finish" in halrp("run", status=1)
    else:
        with pytest.raises(SystemExit, match="1"):
            stages()
        assert not stage_files.TRIALS.exists()
    summary = table("results", "summary").set_index("method")
    assert summary.n_missing.to_dict() == {"stl": 0, "wild": 1} and summary.acc.isna().tolist() == [False, True]
    assert "not finite" in table("results", "missing").cause.item()
    assert json.loads(Path("results/metrics.json").read_text())["wild"] == {"100%": {"n_missing": 1}}
    assert "Missing: 1 trial" in Path("results/report.html").read_text()


def test_dvc_is_told_of_a_trial_that_was_removed_or_trained_again():
    stages()
    stage_files.forget_outdated()
    before, token = table("results", "trials"), stage_files.TRIALS.read_bytes()
    halrp("store", "remove", "--seed", "1", "--yes")
    assert not stage_files.TRIALS.exists() and table("results", "missing").seed.tolist() == [1]
    stages("train", "evaluate")
    assert stage_files.TRIALS.read_bytes() != token and not Path("results/summary.parquet").exists()
    stages("aggregate")
    after = table("results", "trials")
    assert after.acc.tolist() == before.acc.tolist() and (after.seconds != before.seconds).tolist() == [False, True]

    for path in Path(".store/results").glob(f"{after.trial[0]}*"):
        path.unlink()
    halrp("run", "--out", "elsewhere")
    stage_files.forget_outdated()
    assert not stage_files.TRIALS.exists() and stage_files.DATA.exists()


def test_the_data_is_prepared_again_when_the_model_states_another_size():
    code = "from torch import nn\nclass Net(nn.Flatten):\n    image_size = {}\n"
    Path("net.py").write_text(code.format(6))
    write_params(model="net:Net", data={"path": "photos"})
    stages("prepare")
    stage_files.forget_outdated()
    before = json.loads(stage_files.DATA.read_text())["sources"]
    Path("net.py").write_text(code.format(10))
    del sys.modules["net"]
    stage_files.forget_outdated()
    assert not stage_files.DATA.exists()
    stages("prepare")
    assert json.loads(stage_files.DATA.read_text())["sources"] != before
    assert str(stage_files.MODEL) in YAML().load(ROOT / "dvc.yaml")["stages"]["streams"]["deps"]


def test_dvc_deletes_no_result_and_the_stages_replace_no_file_of_the_users():
    declared = YAML().load(ROOT / "dvc.yaml")["stages"].values()
    outs = {
        name: how for each in declared for out in each["outs"] + each.get("metrics", []) for name, how in out.items()
    }
    assert all(how.get("persist") for name, how in outs.items() if name.startswith("results/"))
    assert all((ROOT / dep).exists() for each in declared for dep in each["deps"] if dep[0] != "." and dep not in outs)
    stages()
    Path("results/metrics.json").write_text("mine")
    before = contents("results")
    for stage in ("train", "evaluate", "aggregate"):
        with pytest.raises(SystemExit, match="2"):
            stages(stage)
    assert contents("results") == before


def test_a_task_at_chance_is_named_with_the_likely_cause():
    assert "guessing" not in halrp("run")
    output = halrp("run", "--set", "train={epochs: 1, min_epoch: 0, lr: 1e-12}", "--set", "sweep.seeds=[0,1,2,3]")
    assert "stl at fraction 1: Task" in output and "no better than guessing" in output and "raise epochs" in output


def test_without_the_task_both_accuracies_are_shown():
    output = halrp("run", "--set", "sweep.scenario=class", "--set", "train.lr=1e-12")
    final = table("results", "accuracy").query("step == 1")
    (row,) = table("results", "summary").itertuples()
    assert (row.scenario, row.acc, row.task_acc) == ("class", final.accuracy.mean(), final.task_accuracy.mean())
    assert row.acc < row.task_acc and "ACC with the task" in output
    assert "ACC with the task" in Path("results/report.html").read_text()
    halrp("predictions")
    found = table("predictions", "predictions")
    assert 100 * found.correct.mean() == pytest.approx(row.acc) and (found.task != found.predicted_task).any()


def test_a_sweep_runs_and_opens_from_python():
    first = run_sweep(PARAMS | {"data": PARAMS["data"] | {"path": Path("photos")}}, {"sweep.seeds": range(3)})
    second = run_sweep("params.yaml", {"train.epochs": np.array([1, 2])}, out="second")
    assert second.summary["method"].to_pylist() == ["stl[epochs=1]", "stl[epochs=2]"]
    for source in (first.id, Path("results")):
        assert open_sweep(source).summary == first.summary and len(open_sweep(source).accuracy) == 9
    acc = second.summary["acc"].to_pylist()
    assert second.compare()["value"].to_pylist() == pytest.approx([acc[0] - acc[1]])
    learner = open_sweep("results").learner(seed=2)
    assert learner.seed == 2 and learner.classify("1", ["photos/owl/0.png"]) == ["owl"]


def start_here(fail=lambda job: None):
    """`driver.start`, without Ray. `fail` gives a job's cause of failure, or "" if its work is to be lost silently."""

    def start(inputs, run, store, user_files):
        def train(jobs):
            for job in jobs:
                if fail(job) is None:
                    list(TrialRun(inputs, job.trial, store, Placement()).run(False, job.until))
            return {job.trial: fail(job) for job in jobs if fail(job)}

        return nullcontext(SimpleNamespace(train=train))

    return start


TUNE = "tune", "--method", "stl", "--space", "lr=[1e-12, 0.01]"


def test_tuning_holds_out_data_where_the_recipe_has_none(monkeypatch):
    monkeypatch.setattr("pipeline.execution.driver.start", start_here())
    assert "holds out 20%" in halrp(*TUNE) and "Best: lr=0.01" in halrp(*TUNE)
    tuned = YAML(typ="safe").load(Path("tuned.yaml"))
    assert tuned == PARAMS | {"methods": {"stl": {"lr": 0.01}}}
    assert "no data to tune on" in halrp(*TUNE, "--set", "train.validation=0", status=2)
    assert "makes stl a grid" in halrp(*TUNE, "--set", "train.epochs=[1,2]", status=2)


@pytest.mark.parametrize("cause", ["", f"OSError: {os.strerror(errno.ENOSPC)}"])
def test_a_full_disk_stops_a_search_and_names_no_winner(monkeypatch, cause):
    def fail(job):
        return cause if job.trial.method == "lr=0.01" else None

    monkeypatch.setattr("pipeline.execution.driver.start", start_here(fail))
    output = halrp(*TUNE, status=1)
    assert "lr=0.01 could not be stored" in output and "Best" not in output and not Path("tuned.yaml").exists()
    assert Store(".store").files.names("results")
