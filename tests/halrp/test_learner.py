import copy
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from safetensors import safe_open
from torch import nn
from torch.utils.data import TensorDataset

from halrp import InputError, Learner, Transform
from halrp.errors import DivergenceError
from halrp.lowrank.decomposition import Decomposition
from halrp.lowrank.perturbation import attach, factors_of, merge
from halrp.methods.halrp import HALRP
from halrp.network import snapshot
from tests import toy

QUICK = {"recipe": "paper", "epochs": 6, "batch_size": 16, "lr": 0.01, "device": "cpu"}


def data(task, seed=0):
    examples = toy.examples(task, 48, seed=seed)
    return examples.inputs, examples.labels


def learned(model=toy.small_lenet, method="halrp", tasks=2, **options):
    learner = Learner(model, method, **QUICK | options)
    for task in range(tasks):
        learner.learn(f"task {task}", *data(task), transform=Transform((0.5,), (0.25,)))
    return learner


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, bias=False),
        nn.GroupNorm(2, 8),
        nn.ReLU(),
        nn.Conv2d(8, 12, 3, padding=2, dilation=2, groups=4),
        nn.Conv2d(12, 12, (3, 1), padding="same", groups=12, bias=False, padding_mode="reflect"),
        nn.Flatten(),
        nn.Linear(300, 16, bias=False),
        nn.LayerNorm(16),
    )


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.positions = nn.Conv2d(3, 16, 4, stride=4), nn.Parameter(torch.randn(1, 9, 16) / 10)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True), 2)

    def forward(self, x):
        tokens = self.encoder(self.patches(x).flatten(2).transpose(1, 2) + self.positions)
        return SimpleNamespace(pooler_output=tokens.flatten(1))


class Tied(nn.Module):
    """Two linear layers and an embedding share one weight, and one layer is used twice."""

    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = nn.Linear(432, 16), nn.Linear(16, 16), nn.Linear(16, 16)
        self.table = nn.Embedding(16, 16)
        self.second.weight = self.table.weight = self.first.weight

    def forward(self, x):
        x = self.stem(x.flatten(1)) + self.table(torch.tensor(3))
        return self.first(self.second(self.first(x).tanh()).tanh())


def frozen():
    model = convolutions()
    model[:2].requires_grad_(False)
    return model


MODELS = [convolutions, Transformer, Tied, frozen]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("training", [True, False])
def test_a_network_with_attached_perturbations_equals_the_merged_one(model, training):
    trainer, inputs = toy.method("halrp", model).trainer, torch.randn(5, *toy.SHAPE)
    network = trainer.new_network(toy.task(0)).train(training)
    base = snapshot(network.tensors())
    perturbations = {
        name: Decomposition(base[name] + torch.randn_like(base[name]) / 10, base[name], getattr(module, "groups", 1))
        for name, module, _ in network.layers()
    }
    perturbations = {name: layer.truncate(1) for name, layer in perturbations.items()}
    with torch.no_grad():
        before = network(inputs)
        attach(network, perturbations)
        merged = trainer.network(merge(base, factors_of(perturbations)))(inputs)
        torch.testing.assert_close(network(inputs), merged, atol=1e-5, rtol=1e-4)
    assert (merged - before).abs().max() > 1e-3
    network(inputs).square().sum().backward()
    assert all(factor.grad.abs().sum() > 0 for factor in factors_of(perturbations).values())


@pytest.mark.parametrize("build", MODELS)
def test_any_module_learns_and_is_left_as_it_was(build, tmp_path):
    torch.manual_seed(0)
    model = build()
    before, kinds, random = copy.deepcopy(model.state_dict()), list(map(type, model.modules())), torch.get_rng_state()
    learner = learned(model, pruning="none")
    assert torch.equal(random, torch.get_rng_state()) and kinds == list(map(type, model.modules()))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert min(learner.accuracy(f"task {task}", *data(task, seed=1)) for task in (0, 1)) > 90
    if build is frozen:
        assert torch.equal(learner.network("task 1").network.body[0].weight, model[0].weight)
        assert not any(name.startswith(("body.0.", "body.1.")) for name in learner.method.tasks["task 1"])
    learner.export("task 1", tmp_path / "task.pt2")
    logits = torch.export.load(tmp_path / "task.pt2").module()(data(1)[0])
    torch.testing.assert_close(logits.softmax(1), learner.predict("task 1", data(1)[0]), atol=1e-5, rtol=0)


def test_a_dataset_with_names_learns_as_tensors_with_numbers_do():
    (inputs, labels), names = data(0), ["ant", "bee", "cat"]
    numbered, named = Learner("mlp", **QUICK), Learner("mlp", **QUICK)
    numbered.learn("t", TensorDataset(inputs, 10 * labels + 5))
    named.learn("t", inputs.numpy(), [names[label] for label in labels])
    assert torch.equal(numbered.predict("t", inputs), named.predict("t", TensorDataset(inputs)))
    assert (numbered.classify("t", inputs[:3]), named.classify("t", inputs[:3])) == ([5, 15, 25], names)


def test_a_pretrained_base_makes_the_order_irrelevant():
    model = convolutions()
    model.image_size, model.image_mean, model.image_std = 11, 0.5, 0.25
    learners = [Learner(model, "halrp", pretrained=True, pruning="none", **QUICK) for _ in range(2)]
    for learner, order in zip(learners, ((0, 1), (1, 0)), strict=True):
        for task in order:
            learner.learn(str(task), *data(task))
    assert all(torch.equal(*(each.predict(str(task), data(task)[0]) for each in learners)) for task in (0, 1))
    assert torch.equal(learners[0].method.shared["body.0.weight"], model[0].weight)
    assert learners[0].method.trainer.shape == (3, 11, 11)


@pytest.mark.parametrize(("method", "pretrained"), [("halrp", False), ("halrp", True), ("stl", False), ("stl", True)])
def test_learning_goes_on_after_loading_as_if_unbroken(method, pretrained, tmp_path):
    unbroken = learned(convolutions(), method, pretrained=pretrained)
    unbroken.save(tmp_path / "model")
    loaded = Learner.load(tmp_path / "model", convolutions(), device="cpu")
    for learner in (unbroken, loaded):
        learner.learn("task 2", *data(2))
    torch.testing.assert_close(loaded.method.parts(), unbroken.method.parts(), rtol=0, atol=0)


ELSEWHERE = """
import sys
sys.modules.update(dict.fromkeys(["pipeline", "pydantic", "PIL", "pyarrow", "ray", "mlflow"]))
import torch, halrp
from tests import toy
torch.set_num_threads(1)
learner, examples = halrp.Learner.load(sys.argv[1], device="cpu"), toy.examples(2, 48)
learner.learn("task 2", examples.inputs, examples.labels)
learner.save(sys.argv[1])
"""


def test_a_new_process_without_the_pipeline_goes_on_learning(tmp_path):
    learned("mlp").save(tmp_path / "model")
    subprocess.run([sys.executable, "-c", ELSEWHERE, tmp_path / "model"], cwd=Path(__file__).parents[2], check=True)
    loaded, unbroken = Learner.load(tmp_path / "model", device="cpu"), learned("mlp", tasks=3)
    torch.testing.assert_close(loaded.method.parts(), unbroken.method.parts(), rtol=0, atol=0)


def rewrite(path, edit):
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["halrp"])
    edit(about)
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), {"halrp": json.dumps(about)}))


def as_format_1(about):
    about["version"] = 1
    for key in ("identify", "frozen", "probe", "architecture", "base_digest", "omitted"):
        del about["description"][key]
    del about["description"]["recipe"]["running_statistics"]


def test_format_1_normalised_flat_inputs_by_the_first_channel_and_still_does(tmp_path):
    inputs, labels = torch.randn(20, 3), [0, 1] * 10
    learner = Learner("mlp", **QUICK)
    learner.learn("t", inputs, labels, transform=Transform((0.5,), (2.0,)))
    learner.save(path := tmp_path / "model")
    rewrite(path, as_format_1)
    stated = {"mean": [0.5, 7, 9], "std": [2.0, 3, 4], "permutation": 5}
    rewrite(path, lambda about: about["description"]["tasks"]["t"]["transform"].update(stated))
    assert torch.equal(Learner.load(path).predict("t", inputs), learner.predict("t", inputs))


def test_format_1_with_the_names_of_a_wrapper_loads_with_or_without_it(tmp_path):
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.module = convolutions()

        def forward(self, x):
            return self.module(x)

    learner = learned(Named(), pruning="none")
    learner.save(path := tmp_path / "model")
    rewrite(path, as_format_1)
    for model in (Named(), convolutions(), nn.DataParallel(convolutions())):
        assert torch.equal(Learner.load(path, model).predict("task 1", X), learner.predict("task 1", X))


@pytest.mark.parametrize("key", ["model", "method"])
def test_loading_imports_nothing_that_the_file_names(key, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    learned("mlp", tasks=1).save(path := tmp_path / "model")
    rewrite(path, lambda about: about["description"].update({key: "named:thing"}))
    with pytest.raises(InputError, match=f"never imports. Pass {key}="):
        Learner.load(path)


def test_a_users_method_is_passed_again_and_settings_can_change(tmp_path):
    class Mine(HALRP):
        pass

    learned("mlp", Mine, tasks=1, warmup_epochs=5).save(path := tmp_path / "model")
    with pytest.raises(InputError, match="Mine"):
        Learner.load(path)
    slower, shorter = Learner.load(path, method=Mine, lr=1e-4), Learner.load(path, method=Mine, epochs=2)
    assert (slower.recipe.lr, slower.settings.warmup_epochs, shorter.settings.warmup_epochs) == (1e-4, 5, 1)
    assert type(slower.method) is Mine


def test_wrong_files_and_models_are_refused(tmp_path):
    learned(convolutions, tasks=1).save(path := tmp_path / "model")
    with pytest.raises(InputError, match="not the one that was saved"):
        Learner.load(path, Tied)
    rewrite(path, lambda about: about.update(version=99))
    with pytest.raises(InputError, match="has format 99"):
        Learner.load(path, convolutions)
    for content in (path.read_bytes()[:-9], b"", safetensors.torch.save({"weight": torch.ones(1)})):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged, or is not a model"):
            Learner.load(path, convolutions)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        learned(tasks=1).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_task_that_fails_leaves_the_learner_as_it_was():
    class Failing(HALRP):
        def learn(self, task):
            super().learn(task)
            if task.name == "bad":
                self.shared["body.fc1.weight"].zero_()
                raise DivergenceError

    learner = learned(method=Failing, tasks=1)
    before = copy.deepcopy(learner.method.parts())
    with pytest.raises(DivergenceError):
        learner.learn("bad", *data(1))
    torch.testing.assert_close(learner.method.parts(), before, rtol=0, atol=0)
    assert list(learner.tasks) == ["task 0"]


X, Y = data(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda learner: learner.learn("task 0", X, Y), "learned already"),
        (lambda learner: learner.learn("t", X), "Labels are missing"),
        (lambda learner: learner.learn("t", X, Y[1:]), "48 inputs and 47 labels"),
        (lambda learner: learner.learn("t", X, Y * 0), "only the class 0"),
        (lambda learner: learner.learn("t", X, Y / 2), "whole number or a name"),
        (lambda learner: learner.learn("t", X.long(), Y), "uint8 or floating point"),
        (lambda learner: learner.learn("t", X / 0, Y), "not finite"),
        (lambda learner: learner.learn("t", X[..., :8], Y), "the earlier tasks"),
        (lambda learner: learner.predict("task0", X), "Did you mean 'task 0'"),
        (lambda learner: learner.predict("task 0", X[0]), "a batch of inputs of shape"),
        (lambda learner: learner.accuracy("task 0", X, Y + 1), "no class 3"),
        (lambda _: Learner("mlp", epoch=3), "Did you mean 'epochs'"),
        (lambda _: Learner("mlp", flip="never"), "true or false"),
        (lambda _: Learner("mlp", batch_size=2.5), "whole number"),
        (lambda _: Learner("mlp", pretrained=True), "no pretrained weights"),
        (lambda _: Learner("mlp").save("model"), "No task has been learned"),
    ],
)
def test_wrong_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(learned(tasks=1, epochs=0.5))
