import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from halrp import Learner
from pipeline.cli import main
from pipeline.config.loading import validate
from pipeline.experiment import Experiment
from pipeline.worker.trial import Placement, TrialRun
from tests.pipeline.data.files import encoded, pictures, write, write_folder, write_parquet

ROOT = Path(__file__).parents[3]
WITHOUT_HALRP = """
import runpy, sys
sys.modules.update(halrp=None, pipeline=None, my_model=None)
sys.argv.pop(0)
sys.path[0] = sys.argv[0].rpartition("/")[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def train_here(experiment):
    """`Experiment.train`, without Ray and MLflow."""
    experiment.store.add_sweep(experiment.plan)
    for trial in experiment.left():
        list(TrialRun(experiment.inputs(), trial, experiment.store, Placement()).run(experiment.keeps_model(trial)))
    return experiment


def trained(**values):
    defaults = {
        "data": {"benchmark": "custom", "path": "photos", "classes_per_task": 2, "image_size": 12},
        "model": "mlp",
        "sweep": {"methods": "halrp", "orders": "B", "seeds": 0, "fractions": 1},
        "train": {"epochs": 4, "batch_size": 8},
    }
    return train_here(Experiment.create(validate(defaults | values)))


def halrp(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def probabilities(output):
    return [json.loads(line)["probabilities"] for line in output.splitlines()]


@pytest.fixture
def photos(workspace):
    write_folder("photos", ["cat", "dog", "fox", "雀"], suffix="jpg", shape=(20, 30, 3))
    write_folder("birds", ["gull", "tern", "wren"], seed=1)
    write("photo.jpg", encoded(pictures([3], (300, 200, 3))[0], "JPEG"))


def test_predict_prints_names_and_probabilities(photos):
    trained()
    path, best, first, other, second = halrp("predict --task 1 photo.jpg").strip().split("\t")
    assert (path, best, other) == ("photo.jpg", "雀", "fox") and float(first) + float(second) == pytest.approx(1)
    assert [line.split("\t")[1] for line in halrp("predict --task 0 --top 1 photos/dog").splitlines()] == ["dog"] * 10


def test_predict_preprocesses_a_file_as_training_did(workspace):
    experiment = trained(data={"tasks": 2}, sweep={"methods": "halrp", "orders": "A", "seeds": 0, "fractions": 0.05})
    arrays = experiment.prepared.sources["mnist"].arrays
    for row, image in enumerate(arrays["test_images"]):
        write(f"digits/{row:04}.png", encoded(image[..., 0]))
    found = [int(next(iter(ranked))) for ranked in probabilities(halrp("predict --task 1 --json digits"))]
    recorded = experiment.store.steps(experiment.plan.trials[0].key)[-1]["accuracy"][1]
    assert 100 * np.mean(found == arrays["test_labels"]) == pytest.approx(recorded) and recorded > 50


def test_a_trial_is_chosen_by_key_or_by_its_place_in_the_grid(photos):
    plan = trained(sweep={"methods": ["halrp", "stl"], "orders": "A", "seeds": 0, "fractions": 1}).plan
    refusal = halrp("predict --task 1 photo.jpg", status=2)
    assert "2 trials match" in refusal and all(trial.key[:8] in refusal for trial in plan.trials)
    outputs = [halrp(f"predict --task 1 --json --trial {trial.key[:6]} photo.jpg") for trial in plan.trials]
    assert halrp("predict --task 1 --json --method STL --order a --fraction 1 photo.jpg") == outputs[1] != outputs[0]


def test_wrong_requests_are_refused_with_their_cause(photos):
    trained()
    trained(run={"store": "bare", "keep_models": "none"})
    write("mine/predict.py", b"mine")
    write_folder("tasks", ["a/x", "a/y", "b/x", "b/y"], count=2)
    floats = Learner("mlp", epochs=1)
    floats.learn("floats", torch.rand(4, 3, 8, 8), [0, 1, 0, 1])
    floats.save("floats")
    for command, cause in {
        "predict photo.jpg": "Say which task",
        "predict --task 2 photo.jpg": "'2' is not known",
        "predict --task 0 --seed 4 photo.jpg": "no such finished trial",
        "predict --task 0 --store bare photo.jpg": "run.keep_models",
        "predict --task 0 absent.jpg floats photo.jpg": "2 of 3 images cannot be read",
        "predict --file photo.jpg photo.jpg": "not a model that halrp saved",
        "predict --file floats --seed 0 photo.jpg": "cannot go with --file",
        "predict --file floats photo.jpg": "preprocessing is not known",
        "export --task 0 --out mine": "not from an export",
        "learn birds --task 0 --out new": "learned already",
        "learn birds --task b --set epoch=1 --out new": "Did you mean 'epochs'",
        "learn tasks --task b --out new": "2 task folders",
    }.items():
        assert cause in halrp(command, status=2)
    assert not Path("new").exists()


def test_learn_adds_tasks_without_the_old_data(photos):
    trained(methods={"halrp": {"pruning": "none"}})
    before = halrp("predict --task 1 --json photo.jpg")
    Path("photos").rename("gone")
    assert "3 classes, 100.0% on 6 test images" in halrp("learn birds --task birds --set epochs=8 --out model")
    assert "1, 0, birds, again" in halrp("learn gone --file model --task again --out model")
    assert halrp("predict --file model --task 1 --json photo.jpg") == before
    assert halrp("predict --file model --task birds birds/tern/0.png").split("\t")[1] == "tern"


def test_a_users_code_is_imported_only_when_the_user_names_it(photos):
    Path("own.py").write_text(
        "from halrp.methods.stl import STL\nfrom halrp.models.mlp import build\nclass Own(STL):\n    pass\n"
    )
    trained(model="own:build", sweep={"methods": "own:Own", "orders": "A", "seeds": 0, "fractions": 1})
    del sys.modules["own"]
    assert "add --model 'own:build' --method-class 'own:Own'" in halrp("predict --task 1 photo.jpg", status=2)
    assert "own" not in sys.modules
    assert "雀" in halrp("predict --task 1 --model own:build --method-class own:Own photo.jpg")


def test_a_method_that_adds_layers_is_exported_with_them(photos):
    images, learner = torch.from_numpy(pictures([0, 1] * 4)).permute(0, 3, 1, 2), Learner("lenet", "clr", epochs=2)
    for task in "ab":
        learner.learn(task, images, [0, 1] * 4)
    learner.save("model")
    halrp("export --file model --task b --out exported")
    logits = torch.export.load("exported/network.pt2").module()(images)
    torch.testing.assert_close(logits.softmax(1), learner.predict("b", images), atol=1e-5, rtol=0)


def test_the_page_runs_and_its_export_agrees_with_predict_without_halrp(photos, monkeypatch):
    monkeypatch.setattr(Experiment, "train", train_here)
    standalone = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.S):
        if name := re.match(r"# (\S+)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        else:
            for program, _, rest in (line.partition(" ") for line in code.splitlines()):
                if program == "halrp":
                    halrp(rest)
                else:
                    command = [sys.executable, "-c", WITHOUT_HALRP, *shlex.split(rest)]
                    standalone += probabilities(subprocess.check_output(command, text=True))
    (expected,) = probabilities(halrp("predict --task 1 --json photo.jpg"))
    assert standalone == [pytest.approx(expected, abs=1e-4)]
    assert Path("digits.pt2").exists()


def test_the_pretrained_example_runs_on_a_stand_in_for_the_download(workspace, monkeypatch, capsys):
    class Body(nn.Module):
        def __init__(self, name):
            super().__init__()
            self.encoder = nn.ModuleDict({"layer": nn.Sequential(nn.Conv2d(3, 4, 14, stride=14))})

        def forward(self, x):
            return SimpleNamespace(pooler_output=self.encoder.layer(x).flatten(1))

    loader = SimpleNamespace(from_pretrained=Body)
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(AutoModel=loader))
    monkeypatch.setattr(sys, "argv", ["pretrained.py", "raw"])
    for split, labels in (("train", np.arange(20).repeat(25)), ("test", np.arange(20))):
        path, images = f"raw/cifar100/cifar100/{split}-00000-of-00001.parquet", pictures(labels, (32, 32, 3))
        write_parquet(path, images, labels, ("img", "fine_label"), coarse_label=labels // 5)
    runpy.run_path(str(ROOT / "examples/pretrained.py"))
    assert re.findall(r"(HALRP|probe) +[\d.]+%, adds", capsys.readouterr().out) == ["HALRP", "probe"] * 3
