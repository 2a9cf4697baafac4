"""Which steps are replayed as CUDA graphs under `cuda_graphs: auto`."""

import itertools
import warnings
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch import nn

from halrp import Examples, Learner, Recipe
from halrp.checkpoints.loading import load
from halrp.errors import InputError
from halrp.methods.stl import STL
from halrp.registry import built_in
from halrp.training import capture, trainer
from halrp.training.capture import is_replayable
from tests import toy
from tests.halrp.checkpoints.tiny import saved

IMAGES = toy.task(0).train


class Own(nn.Linear):
    pass


def hooked():
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda *_: None)
    return layer


def patched():
    layer = nn.Identity()
    layer.forward = torch.relu
    return layer


@pytest.mark.filterwarnings("ignore:.*guessing")
@pytest.mark.parametrize("model", built_in("models"))
def test_built_in_methods_and_networks_are_replayed(model, monkeypatch):
    answers = []
    monkeypatch.setattr(trainer, "is_replayable", lambda *given: answers.append(is_replayable(*given)))
    learner = Learner(model, "probe", device="cpu", epochs=0.1, min_epoch=0, progress=False)
    learner.learn("a", torch.zeros(4, 3, 20, 20, dtype=torch.uint8), [0, 1, 0, 1])
    assert answers == [True]


@pytest.mark.parametrize("layer", [Own(2, 2), hooked(), patched(), nn.BatchNorm1d(2, momentum=None), nn.LSTM(2, 2)])
def test_a_layer_that_may_run_python_of_its_own_is_not(layer):
    assert is_replayable(STL, nn.Sequential(nn.Linear(2, 2)), [IMAGES])
    assert not is_replayable(STL, nn.Sequential(nn.Linear(2, 2), layer), [IMAGES])


def test_a_users_method_or_batches_are_not():
    class Mine(STL):
        pass

    class Batches(Examples):
        pass

    assert not is_replayable(Mine, nn.ReLU(), [IMAGES])
    assert not is_replayable(STL, nn.ReLU(), [IMAGES, Batches(IMAGES.inputs, IMAGES.labels)])
    assert not is_replayable(STL, nn.ReLU(), [replace(IMAGES, transform=lambda images: images / 255)])


def test_the_setting_is_true_false_or_auto():
    given = ["auto", True, "off", False]
    assert [Recipe(cuda_graphs=each).cuda_graphs for each in given] == ["auto", True, False, False]
    with pytest.raises(InputError, match="cuda_graphs"):
        Recipe(cuda_graphs="sometimes")


@pytest.mark.parametrize("family", capture.CHECKPOINT_FAMILIES)
def test_a_checkpoint_of_a_listed_family_is_replayed(family, tmp_path):
    body = load(saved(family, tmp_path))
    body(torch.zeros(2, 3, 32, 32))
    assert is_replayable(STL, body, [IMAGES])


def test_before_step_gets_the_number_of_each_step():
    learner = toy.method("stl", epochs=1, batch_size=8)
    task = toy.task(0, 48)
    network = learner.trainer.new_network(task)
    seen = []
    loss = learner.trainer.cross_entropy(network)
    learner.trainer.fit(task, "all", [trainer.Group(network.parameters())], loss, before_step=seen.append)
    assert seen == list(range(6))


@pytest.mark.parametrize(("waits", "eager_steps"), [(0, 1), (1, 2), (2, 5), (5, 5)])
def test_a_step_is_captured_only_after_one_that_did_not_wait_for_the_device(waits, eager_steps, monkeypatch):
    modes = [0]
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: modes[-1])
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(capture.Graphs, "_aside", lambda self, work: work())
    monkeypatch.setattr(capture.Graphs, "_capture", lambda *_: lambda rows: "replayed")
    numbers = itertools.count()

    def step(rows):
        warnings.warn("the model's own", stacklevel=1)
        if next(numbers) < waits and modes[-1] == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return "eager"

    run = capture.Graphs(torch.device("cuda")).captured(step)
    with warnings.catch_warnings(record=True, action="always") as shown:
        steps = [run(torch.arange(4)) for _ in range(5)]
    assert steps == ["eager"] * eager_steps + ["replayed"] * (5 - eager_steps)
    assert [str(each.message) for each in shown] == ["the model's own"] * eager_steps
    assert modes[-1] == 0
