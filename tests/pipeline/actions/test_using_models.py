import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

from halrp import Learner
from pipeline.cli import main
from pipeline.config.loading import validate
from pipeline.experiment import Experiment
from pipeline.results.outputs import RECORD
from pipeline.store.trials import Store
from tests.pipeline.data.files import encoded, pictures, write, write_folder
from tests.results import contents, train_here

ROOT = Path(__file__).parents[3]
WITHOUT_HALRP = """
import runpy, sys
sys.modules.update(halrp=None, pipeline=None, my_model=None)
sys.argv.pop(0)
sys.path[0] = sys.argv[0].rpartition("/")[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def trained(**values):
    defaults = {
        "data": {"benchmark": "custom", "path": "photos", "classes_per_task": 2, "image_size": 12},
        "model": "mlp",
        "sweep": {"methods": "halrp", "orders": "B", "seeds": 0, "fractions": 1},
        "train": {"epochs": 4, "batch_size": 8},
    }
    experiment = Experiment.create(validate(defaults | values))
    assert not train_here(experiment)
    return experiment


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
    recorded = experiment.store.steps(experiment.plan.trials[0].key)[-1].accuracy[1]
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
        "export --out new": "Say which task",
        "predict --task 2 photo.jpg": "'2' is not known",
        "predict --task 0 --seed 4 photo.jpg": "no trial in the store has 4",
        "predict --task 0 --store bare photo.jpg": "run.keep_models",
        "predict --task 0 absent.jpg floats photo.jpg": "2 of 3 images cannot be read",
        "predict --file photo.jpg photo.jpg": "not a model that halrp saved",
        "predict --file floats --seed 0 photo.jpg": "cannot go with --file",
        "predict --file floats photo.jpg": "preprocessing is not known",
        "export --task 0 --out mine": "did not write",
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


def run_page(page):
    """Returns what the exported script printed."""
    standalone = []
    blocks = re.findall(r"(<!-- needs .*? -->\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.S)
    for language, code in [block[1:] for block in blocks if not block[0] and block[1] != "text"]:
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
    return standalone


def test_the_page_on_own_data_runs(photos, monkeypatch):
    monkeypatch.setattr(Experiment, "train", train_here)
    run_page("docs/own-data.md")
    assert Path("digits.pt2").exists()


def test_the_page_runs_and_its_export_agrees_with_predict_without_halrp(photos, monkeypatch):
    monkeypatch.setattr(Experiment, "train", train_here)
    standalone = run_page("docs/using-models.md")
    (expected,) = probabilities(halrp("predict --task 1 --json photo.jpg"))
    assert standalone == [pytest.approx(expected, abs=1e-4)]


def test_predict_needs_no_option_and_says_which_of_several_models_it_takes(photos, monkeypatch):
    monkeypatch.setattr(Experiment, "train", train_here)
    Path("params.yaml").write_text("{data: {path: photos, classes_per_task: 2, image_size: 8}, model: mlp}")
    halrp("run --set train.min_epoch=0 --set train.epochs=40")
    (answer,) = map(json.loads, halrp("predict --json photo.jpg").splitlines())
    assert (answer["task"], next(iter(answer["probabilities"]))) == ("1", "雀") and len(answer["probabilities"]) == 4
    assert sum(answer["probabilities"].values()) == pytest.approx(1)

    Path("params.yaml").write_text(Path("params.yaml").read_text()[:-1] + ", train: {epochs: 1, min_epoch: 0}}")
    halrp("run")
    first, second = (sweep.id for sweep in Store(".store").sweeps())
    assert f"the sweep that ran last, {second}" in halrp("predict photo.jpg")
    assert json.loads(halrp(f"predict --json --sweep {first} photo.jpg")) == answer
    halrp("run --set sweep.seeds=[5,6]")
    assert f"the sweep of params.yaml, {second}" in halrp("predict photo.jpg")


def test_tasks_that_share_class_names_are_told_apart(photos):
    trained(data={"path": "photos", "image_size": 12}, sweep={})
    halrp("learn photos --task again --out model")
    (ranked,) = probabilities(halrp("predict --file model --json photo.jpg"))
    assert {"0/cat", "again/cat"} < set(ranked) and len(ranked) == 8


def test_a_saved_trial_predicts_as_the_store_and_a_task_can_be_replaced_and_forgotten(photos):
    trained(sweep={"methods": "halrp_plus", "orders": "A", "seeds": 0, "fractions": 1})
    halrp("save")
    before = halrp("predict --task 1 --json photo.jpg")
    assert halrp("predict --file model.safetensors --task 1 --json photo.jpg") == before
    learn = "learn {} --task new --file model.safetensors --out model.safetensors"
    halrp(learn.format("birds"))
    assert "--replace" in halrp(learn.format("photos"), status=2)
    halrp(learn.format("photos --replace"))
    assert Learner.load("model.safetensors").classes("new") == ["cat", "dog", "fox", "雀"]
    halrp("forget --file model.safetensors --task new")
    assert list(Learner.load("model.safetensors").tasks) == ["0", "1"]
    assert halrp("predict --file model.safetensors --task 1 --json photo.jpg") == before
    assert "never changes" in halrp("forget --task 1", status=2)


def test_no_model_and_no_data_is_replaced_without_force(photos):
    trained()
    halrp("learn birds --task birds --out more")
    halrp("save --out other")
    before = contents(".")
    for command in (
        "learn photos --task again --out more",
        "learn birds --task b --out birds/gull/0.png",
        "learn photos --task again --file other --out more",
        "save --out more",
        "forget --task 1 --file other --out more",
    ):
        assert "--force" in halrp(command, status=2)
    assert contents(".") == before
    halrp("learn photos --task again --out more --force")
    assert list(Learner.load("more").tasks) == ["1", "0", "again"]


@pytest.mark.parametrize("name", ["task.json", "predict.py", "pixels.py", "network.pt2"])
def test_an_export_replaces_only_an_earlier_export(photos, monkeypatch, name):
    monkeypatch.setattr(Learner, "export", lambda self, task, path, format: path.write_text(task))
    trained()
    write(f"mine/{name}", b'{"task": "mine"}')
    assert name in halrp("export --task 0 --out mine", status=2)
    assert contents("mine") == {name: b'{"task": "mine"}'}
    halrp("export --task 0 --out mine --force")
    Path("mine", RECORD).unlink()  # as in a copy, or in an export of release 0.1
    halrp("export --task 1 --out mine")
    write(f"mine/{name}", Path("mine", name).read_bytes() + b" ")
    assert name in halrp("export --task 0 --out mine", status=2)


@pytest.mark.stack
def test_a_trial_on_a_checkpoint_is_exported_for_onnx_and_for_peft(photos):
    from tests.halrp.checkpoints.tiny import saved

    sweep = {"methods": "halrp_plus", "orders": "A", "seeds": 0, "fractions": 1}
    data = {"path": "photos", "classes_per_task": 2}
    trained(model=saved("vit", Path("base").absolute()), data=data, sweep=sweep, train={"epochs": 1, "min_epoch": 0})
    (expected,) = probabilities(halrp("predict --task 1 --json photo.jpg"))
    halrp("export --task 1 --format onnx")
    script = WITHOUT_HALRP.replace("halrp=None", "halrp=None, torch=None")
    output = subprocess.check_output([sys.executable, "-c", script, "exported/predict.py", "photo.jpg"], text=True)
    assert probabilities(output) == [pytest.approx(expected, abs=1e-3)]
    halrp("export --task 1 --format peft")
    assert set(contents("exported")) == {"adapter_config.json", "adapter_model.safetensors", "task.json"}
    about = json.loads(Path("exported/task.json").read_bytes())
    assert about["classes"] == ["fox", "雀"] and about["mean"] == [0.1, 0.2, 0.3]


def test_predictions_name_the_files_and_add_up_to_the_recorded_accuracy(photos):
    Path("photos/cat").rename("photos/=cat<i>")
    experiment = trained(train={"epochs": 1, "lr": 1e-5})
    halrp("predictions")
    found = pq.read_table("predictions/predictions.parquet").to_pandas()
    last = experiment.store.steps(experiment.plan.trials[0].key)[-1]
    assert (100 * found.groupby("task", sort=False).correct.mean()).tolist() == pytest.approx(last.accuracy)
    assert not found.correct.all()
    for row in found.itertuples():
        _, label, confidence = halrp(f"predict --task {row.task} --top 1 'photos/{row.image}'").split("\t")
        assert Path(row.image).parent.name == row.label
        assert (label, float(confidence)) == (row.predicted, pytest.approx(row.confidence, abs=1e-4))
    counts = pq.read_table("predictions/confusion.parquet").to_pandas().set_index(["label", "predicted"])["count"]
    assert counts.to_dict() == found.value_counts(["label", "predicted"]).to_dict()
    assert "=cat&lt;i&gt;" in Path("predictions/confusion.html").read_text()
    assert '"\'=cat<i>"' in Path("predictions/predictions.csv").read_text()
    write("photos/dog/0.jpg", encoded(pictures([7], (20, 30, 3))[0], "JPEG"))
    assert "data has changed" in halrp("predictions", status=2)
