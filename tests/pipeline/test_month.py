"""A month of experiments, through the commands of docs/results.md."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from halrp import Learner
from pipeline import open_sweep
from pipeline.experiment import Experiment
from pipeline.tracking.location import prepare_environment
from tests.results import halrp, train_here
from tests.sweeps import ROOT, mlflow_runs, run, table

pytestmark = pytest.mark.stack
PARAMS = """
name: month
data: {tasks: 2}
sweep: {methods: [halrp, mine], orders: A, seeds: [0, 1], fractions: 0.05}
methods: {mine: {method: "mine:Mine"}}
"""
METHOD = "from halrp.methods.{} as Base\n\nclass Mine(Base):\n    pass\n"


def ran(output):
    """The sweep's id, and its tables as the run left them."""
    return re.search(r"Sweep (\w{8}):", output)[1], {name: table("results", name) for name in ("accuracy", "summary")}


def test_a_month_later_every_sweep_comes_back_compares_and_gives_its_models(workspace, monkeypatch):
    monkeypatch.setattr(Experiment, "train", train_here)  # only the run after the edit needs a process of its own
    monkeypatch.setattr("pipeline.report.contents.MAX_DRAWN_METHODS", 0)
    Path("params.yaml").write_text(PARAMS)
    Path("mine.py").write_text(METHOD.format("stl import STL"))
    sweeps = dict(ran(halrp("run", "--set", f"train.epochs={epochs}")) for epochs in (1, 2, 3))
    grid = "--set", "methods.halrp.alpha=[0.5,0.8]", "--set", "sweep.methods=halrp", "--set", "train.epochs=1"
    sweeps |= [ran(halrp("run", *grid))]
    halrp("sync")
    one, two, three, ablation = sweeps
    halrp("store", "remove", "--sweep", two, "--method", "halrp", "--seed", "1", "--yes")
    Path("mine.py").write_text(METHOD.format("finetune import Finetune"))
    output = run(workspace, "halrp", "run", "--set", "train.epochs=1", PYTHONPATH=str(ROOT))
    assert "2 left to train" in output and re.search(r"outdates 2 trials .*mine\.py", output)
    sweeps |= [ran(output)]
    edited = list(sweeps)[-1]

    lines = {line.split()[0]: line for line in halrp("status").splitlines()[2:]}
    assert list(lines) == list(sweeps) and "train.epochs=3" in lines[three] and "alpha=[0.5,0.8]" in lines[ablation]
    assert re.search(r" 3 +0 +0 +1 ", lines[two])
    assert len({re.search(r"code=\w+", lines[each])[0] for each in (one, edited)}) == 2

    for sweep, then in sweeps.items():
        halrp("report", sweep[:5])
        now = {name: table(f"report/{sweep}", name) for name in then}
        if sweep == two:
            assert table(f"report/{sweep}", "missing")[["method", "seed"]].values.tolist() == [["halrp", 1]]
            then = {"accuracy": then["accuracy"].query("method == 'mine' or seed == 0").reset_index(drop=True)}
        for name in then:
            pd.testing.assert_frame_equal(now[name], then[name], check_exact=True)

    halrp("compare", *sweeps, "--baseline", "halrp[alpha=0.9,epochs=1]", "--out", "month.csv")
    with open("month.csv") as file:
        found = {row["method"]: float(row["difference"]) for row in csv.DictReader(file)}
    acc = {sweep: then["summary"].set_index("method").acc for sweep, then in sweeps.items()}
    assert len(found) == 8 and sum(name.startswith("mine[epochs=1,code=") for name in found) == 2
    assert found["halrp[alpha=0.9,epochs=3]"] == pytest.approx(acc[three]["halrp"] - acc[one]["halrp"])
    assert found["halrp[alpha=0.5,epochs=1]"] == pytest.approx(acc[ablation]["halrp[alpha=0.5]"] - acc[one]["halrp"])
    monkeypatch.setattr("pipeline.report.contents.MAX_DRAWN_METHODS", 1)
    halrp("report", *sweeps)
    assert {"ablation-alpha-5.pdf", "ablation-epochs-5.pdf"} < {path.name for path in Path("report/figures").iterdir()}

    halrp("save", "--sweep", three, "--method", "halrp", "--seed", "1")
    key = table(f"report/{three}", "trials").query("method == 'halrp' and seed == 1").trial.item()
    (logged,) = (each for each in mlflow_runs("mlflow.db") if each.data.tags["trial"] == key)
    prepare_environment()
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{workspace}/mlflow.db")
    try:
        model = mlflow.pyfunc.load_model(f"runs:/{logged.info.run_id}/model")
    finally:
        mlflow.set_tracking_uri(None)
    images = torch.randint(256, (4, 1, 28, 28), dtype=torch.uint8)
    for learner in (open_sweep(three).learner(key), Learner.load("model.safetensors")):
        assert learner.recipe.epochs == 3
        np.testing.assert_allclose(model.predict(images.numpy(), params={"task": "1"}), learner.predict("1", images))
