"""What a trial's key covers, and what it leaves out."""

import os

import pytest

from halrp import InputError
from pipeline.config.loading import load_config
from pipeline.digests.code import code_digest, user_files
from pipeline.experiment import Experiment
from pipeline.planning import make_model

pytestmark = pytest.mark.usefixtures("workspace")


def keys(*assignments):
    plan = Experiment.create(load_config(None, ["data.tasks=3", "sweep.methods=[halrp, stl]", *assignments])).plan
    return {str(trial): trial.key for trial in plan.trials}


@pytest.mark.parametrize(
    "setting",
    ["name=other", "run.max_concurrent=3", "run.keep_models=none", "train.epochs=3.0", "methods.HALRP.alpha=9e-1"],
)
def test_what_does_not_decide_a_result_is_not_in_the_key(setting):
    assert keys(setting) == keys()


def test_a_larger_grid_keeps_the_keys_of_a_smaller_one():
    larger = keys("sweep.seeds=[2,1,0]", "sweep.orders=5", "sweep.fractions=[1,0.5,0.25]")
    assert keys().items() < larger.items() and len(set(larger.values())) == 2 * 5 * 3 * 3


@pytest.mark.parametrize(
    "setting",
    ["train.lr=0.01", "train.precision=bfloat16", "train.validation=0.1", "sweep.seeding=position", "model=lenet"],
)
def test_what_decides_a_result_is_in_the_key(setting):
    assert not set(keys(setting).values()) & set(keys().values())


def changed(before, after):
    return {label.split()[0] for label in before if before[label] != after[label]}


def test_a_methods_setting_changes_only_its_own_keys():
    assert changed(keys(), keys("methods.halrp.alpha=0.8")) == {"halrp"}


def test_editing_a_users_method_or_what_it_imports_changes_only_its_keys(workspace):
    (workspace / "lab").mkdir()
    (workspace / "lab/__init__.py").write_text("")
    (workspace / "lab/constants.py").write_text("SCALE = 1\n")
    source = "from halrp.methods.stl import STL\nfrom .constants import SCALE\n\nclass Mine(STL):\n    scale = SCALE\n"
    (workspace / "lab/mine.py").write_text(source)
    methods = "sweep.methods=[stl, 'lab.mine:Mine']"
    before = keys(methods)
    (workspace / "lab/mine.py").write_text(f'"""A docstring."""\n# and a comment\n\n{source}')
    assert keys(methods) == before
    (workspace / "lab/constants.py").write_text("SCALE = 2\n")
    assert changed(before, keys(methods)) == {"lab.mine:Mine"}
    assert sorted(map(str, user_files("lab.mine"))) == ["lab/__init__.py", "lab/constants.py", "lab/mine.py"]


def test_one_built_in_method_does_not_cover_anothers_code(monkeypatch):
    from pathlib import Path

    before, read = (code_digest("halrp.methods.stl"), code_digest("halrp.methods.halrp")), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"\nx = 1" * (path.name == "pruning.py"))
    assert code_digest("halrp.methods.stl") == before[0] and code_digest("halrp.methods.halrp") != before[1]


def test_weights_that_a_model_loads_are_in_the_key(workspace):
    (workspace / "net.py").write_text("""
from pathlib import Path
from torch import nn

def build():
    body = nn.Sequential(nn.Flatten(), nn.Linear(784, 8))
    nn.init.constant_(body[1].weight, float(Path("weight").read_text()))
    return body
""")
    found = []
    for value in "112":
        (workspace / "weight").write_text(value)
        found.append(keys("model=net:build", "pretrained=true"))
    assert found[0] == found[1] and changed(found[1], found[2]) == {"halrp", "stl"}


def test_a_model_that_cannot_fit_is_refused_before_it_is_built(monkeypatch):
    config = load_config(None, ["model=lenet"])
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 2**18 if name == "SC_PHYS_PAGES" else sysconf(name))
    with pytest.raises(InputError, match="model: lenet: lenet grows with the image"):
        make_model(config, (3, 512, 512))


def test_a_models_error_message_is_not_in_the_key(workspace):
    source = """
from torch import nn

def build(shape):
    if len(shape) != 3:
        raise ValueError({message!r})
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8))
"""
    found = []
    for message in ("Images only.", "Images only!"):
        (workspace / "net.py").write_text(source.format(message=message))
        found.append(keys("model=net:build"))
    assert found[0] == found[1]


def test_a_grid_past_the_limit_is_refused():
    with pytest.raises(InputError, match="above the limit of 200,000"):
        keys("sweep.orders=700", f"sweep.seeds={list(range(100))}")


def test_tuning_is_given_no_test_data():
    config = load_config(None, ["data.tasks=2"])
    inputs = Experiment.create(config, setups=Experiment.create(config).plan.setups).inputs()
    assert sorted(inputs.sources["mnist"]) == ["train_images", "train_labels"]
    assert {key.split("/")[1] for key in inputs.rows} == {"train", "val"}


def test_a_budget_for_too_few_tasks_is_refused_before_training():
    with pytest.raises(InputError, match="planned_tasks: 2 is less than the 3 tasks"):
        keys("sweep.methods=halrp_plus", "methods.halrp_plus={max_increment: 0.5, planned_tasks: 2}")
