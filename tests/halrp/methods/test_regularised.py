"""L2 and EWC."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from halrp.blocks.anchoring import pull
from halrp.blocks.fisher import diagonal_fisher
from halrp.contract import narrow_body
from halrp.network import Network, Traits, snapshot
from tests.halrp.methods.running import accuracy, assert_identical, run, start


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pulled(value, anchors, strength, importance=None):
    value.grad = torch.zeros_like(value)
    with torch.no_grad():
        pull({"w": value}, anchors, strength, importance)()
    return value.grad


def test_the_pull_is_zero_at_the_anchor_and_otherwise_the_penalty_gradient():
    value, anchor = torch.randn(4, 3, requires_grad=True), torch.randn(4, 3)
    assert not pulled(value, {"w": value.detach().clone()}, 7.0).any()
    (expected,) = torch.autograd.grad(7 * (value - anchor).square().sum(), value)
    assert_close(pulled(value, {"w": anchor}, 7.0), expected)
    assert_close(pulled(value, {"w": anchor}, 7.0, {"w": torch.ones(4, 3)}), expected)


@pytest.mark.parametrize("name", ["l2", "ewc"])
def test_without_a_pull_it_is_finetuning(name):
    free, plain = run(name, "mlp", strength=0, weight_decay=0)[0], run("finetune", "mlp", weight_decay=0)[0]
    assert_identical((free.shared, free.tasks), (plain.shared, plain.tasks))


@pytest.mark.parametrize("name", ["l2", "ewc"])
def test_a_strong_pull_holds_the_body_while_the_head_learns(name):
    drifts = []
    for strength in (0, 1e6):
        method, tasks, (before, after) = run(name, "mlp", strength=strength, epochs=10)
        drifts.append((after["shared"]["body.fc1.weight"] - before["shared"]["body.fc1.weight"]).norm())
    assert drifts[1] < drifts[0] / 10 and accuracy(method, tasks[1]) > 0.9


def test_per_task_statistics_are_those_at_the_end_of_the_task():
    method, _, (first, second) = run("l2", "mlp", statistics="per_task")
    mean = method.network("0").body.norm1.running_mean
    assert_identical(mean, first["shared"]["body.norm1.running_mean"])
    assert not torch.equal(mean, second["shared"]["body.norm1.running_mean"])


def test_the_fisher_of_a_linear_softmax_model():
    network = Network(nn.Linear(4, 3), nn.Identity(), Traits()).eval()
    inputs = 2 * torch.randn(5, 4)
    p = network(inputs).softmax(1).detach()
    found = diagonal_fisher(network, inputs.repeat(300, 1))  # the labels are drawn, so many times over
    assert_close(found["body.weight"], (p * (1 - p)).T @ inputs.square() / 5, rtol=0.15, atol=0.01)


@pytest.mark.parametrize("running_statistics", [True, False])
def test_the_fisher_is_the_mean_of_squared_gradients_and_moves_nothing(running_statistics, monkeypatch):
    body = narrow_body("lenet")
    if not running_statistics:
        body.norm3 = nn.BatchNorm1d(24, track_running_stats=False)
    network, inputs = Network(body, nn.Linear(16, 3), Traits(torch.channels_last)).eval(), torch.randn(6, 3, 12, 12)
    monkeypatch.setattr(torch, "multinomial", lambda p, _: p.argmin(1, keepdim=True))
    before = snapshot(network.tensors())
    found = diagonal_fisher(network, inputs)
    assert_identical(snapshot(network.tensors()), before)

    logits, parameters = network(inputs), dict(body.named_parameters("body"))
    losses = F.cross_entropy(logits, logits.argmin(1), reduction="none")
    each = [torch.autograd.grad(loss, list(parameters.values()), retain_graph=True) for loss in losses]
    expected = {name: torch.stack(rows).square().mean(0) for name, *rows in zip(parameters, *each, strict=True)}
    assert_close(found, expected, rtol=1e-3, atol=1e-7)


def test_one_merged_penalty_has_the_gradient_of_all_tasks_penalties():
    method, _ = start("ewc", "mlp")
    anchors, fishers = torch.randn(3, 20), torch.rand(3, 20) * (torch.rand(3, 20) < 0.5)
    fishers[:, 0] = 0
    for anchor, fisher in zip(anchors, fishers, strict=True):
        method.shared = {"w": anchor}
        method.consolidate({"w": fisher})
    value = torch.randn(20, requires_grad=True)
    (expected,) = torch.autograd.grad(5 * (fishers * (value - anchors).square()).sum(), value)
    merged, importance = method.anchors()
    assert_close(pulled(value, merged, 5.0, importance), expected)


def test_ewc_needs_two_more_bodies_for_learning_and_none_for_inference():
    method, plain = run("ewc", "mlp", steps=3, epochs=1)[0], run("finetune", "mlp", steps=3, epochs=1)[0]
    size, body = method.size(), sum(parameter.numel() for parameter in method.trainer.template.parameters())
    assert (size.parameters, size.learning_parameters) == (plain.size().parameters, size.parameters + 2 * body)
