"""Which steps are replayed as CUDA graphs under `cuda_graphs: auto`."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from halrp import Examples, Learner, Recipe
from halrp.errors import InputError
from halrp.methods.stl import STL
from halrp.registry import built_in
from halrp.training import trainer
from halrp.training.capture import is_replayable
from tests import toy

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
