"""RanPAC, against ridge regression on all the examples at once."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close

from halrp import InputError
from halrp.contract import Contract
from halrp.methods import ranpac
from halrp.network import Network, snapshot
from tests import toy

SHAPE = (3, 6, 6)


def body():
    return nn.Sequential(nn.Flatten(), nn.Linear(108, 16), nn.ReLU())


def learned(classes=(3, 2, 4), **settings):
    method = toy.method("ranpac", body, SHAPE, **{"epochs": 2, "random_features": 70} | settings)
    tasks = [toy.task(index, classes=count, shape=SHAPE) for index, count in enumerate(classes)]
    for task in tasks:
        method.step(task)
    return method, tasks


def solved(hidden, targets, penalty):
    return np.linalg.solve(hidden.T @ hidden + penalty * np.eye(hidden.shape[1]), hidden.T @ targets)


@pytest.mark.parametrize("pretrained", [False, True])
def test_the_classifier_is_the_ridge_of_all_tasks_examples(pretrained, monkeypatch):
    monkeypatch.setattr(ranpac, "_BLOCK", 32)
    method, tasks = learned(pretrained=pretrained, penalty=30.0)
    features = method.network("0").body

    def hidden(examples):
        found = features(examples.transform(examples.inputs)).detach().double().numpy()
        return np.maximum(found @ method.shared["projection"].double().numpy().T, 0)

    targets = torch.block_diag(*(F.one_hot(task.train.labels) for task in tasks)).numpy()
    weights = solved(np.concatenate([hidden(task.train) for task in tasks]), targets, 30.0)
    passes = []
    with register_module_forward_hook(lambda module, *_: passes.append(isinstance(module, Network))):
        joint = method.joint_logits(tasks[1].val)
    assert sum(passes) == 1
    assert torch.cat(list(joint.values()), 1).numpy() == pytest.approx(10 * hidden(tasks[1].val) @ weights, abs=0.01)
    assert_close(joint["2"], method.logits("2", tasks[1].val)[0])


@pytest.mark.parametrize(("count", "width"), [(20, 50), (40, 10)])
def test_the_penalty_is_the_best_when_each_example_is_held_out(count, width):
    draw = np.random.default_rng(0)
    labels = np.arange(count) % 3
    hidden = np.maximum(draw.normal(size=(3, width))[labels] + 1.5 * draw.normal(size=(count, width)), 0)
    targets = np.eye(3)[labels]

    def error(penalty):
        fits = [solved(np.delete(hidden, row, 0), np.delete(targets, row, 0), penalty) for row in range(count)]
        return sum(np.square(hidden[row] @ fit - targets[row]).sum() for row, fit in enumerate(fits))

    candidates = np.square(hidden).sum(1).mean() * np.logspace(-6, 3, 19)
    best = min(candidates, key=error)
    assert candidates[0] < best < candidates[-1]
    assert ranpac.chosen_penalty(torch.tensor(hidden), torch.tensor(targets)) == pytest.approx(best)


def test_a_penalty_below_the_rounding_of_the_gram_matrix_still_gives_the_answer():
    method, tasks = learned(penalty=1e-12, random_features=400)
    assert min(toy.accuracy(method, task) for task in tasks) > 0.8
    assert ranpac.ridge(torch.zeros(3, 3), torch.zeros(3, 2), 1e-6).eq(0).all()


@pytest.mark.parametrize(("adapt", "phases"), [(True, 1), (False, 0)])
def test_only_the_first_task_adapts_a_pretrained_base(adapt, phases):
    method, _ = learned((3,), pretrained=True, adapt=adapt)
    before = snapshot(method.shared)
    method.step(toy.task(1, shape=SHAPE))
    assert_close(method.shared, before, rtol=0, atol=0)
    assert len(method.trainer.history) == phases
    base = method.trainer.template[1].weight
    assert torch.equal(method.shared["body.1.weight"], base)
    assert torch.equal(method.network("1").body[1].weight, base) is not adapt


def test_it_keeps_the_contract_on_a_pretrained_base():
    Contract("ranpac", "mlp", pretrained=True, moves=["memory/*", "task/*/head.weight"]).check()


def test_a_task_of_one_class_keeps_the_last_penalty_and_is_found():
    method, tasks = learned((3, 1))
    first, second = (value for _, value in method.trainer.scalars)
    assert second == pytest.approx(first)
    joint = method.joint_logits(tasks[1].val)
    assert (joint["1"][:, 0] > joint["0"].amax(1)).float().mean() > 0.9


def test_the_size_counts_the_projection_and_half_of_the_gram_matrix():
    size = learned()[0].size()
    weights = 108 * 16 + 16
    assert size.parameters == weights + 70 * 16 + 9 * 70
    assert size.learning_parameters - size.parameters == 70 * 71 // 2 + 9 * 70 + 1
    assert size.increment == pytest.approx(size.parameters / (weights + 3 * 17) - 1)


def test_the_width_cannot_change_after_the_first_task():
    method, _ = learned((3,))
    method.settings = replace(method.settings, random_features=80)
    with pytest.raises(InputError, match="fixed them at 70"):
        method.step(toy.task(1, shape=SHAPE))
