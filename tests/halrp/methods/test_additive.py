"""APD and APDfix."""

import pytest
import torch
from torch.testing import assert_close

from halrp.blocks.clustering import k_means
from halrp.methods import apd
from halrp.methods.apd import hold, share
from tests.halrp.methods.running import assert_identical, run, start

FC1 = "body.fc1.weight"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_gradients_that_hold_old_tasks_are_those_of_the_penalty(monkeypatch):
    monkeypatch.setattr(apd, "_BLOCK", 9)  # two unequal blocks
    sigma, taus, gates = torch.randn(4, 3), torch.randn(2, 4, 3), torch.rand(2, 4, 1)
    targets, old = sigma * gates + taus, list(zip(gates, taus, strict=True))
    add_gradients = hold(sigma, old, l1=0.1, strength=7.0)

    def gradients():
        sigma.grad = torch.zeros_like(sigma)
        add_gradients()
        return sigma.grad, torch.stack([tau.grad for _, tau in old])

    assert_identical(gradients(), (torch.zeros(4, 3), 0.1 * taus.sign()))
    shift = torch.randn(4, 3)
    sigma += shift
    s, t = sigma.clone().requires_grad_(), taus.clone().requires_grad_()
    penalty = 0.1 * t.abs().sum() + 7 / 2 * (s * gates + t - targets).square().sum()
    assert_close(gradients(), torch.autograd.grad(penalty, (s, t)))
    taus -= shift * gates
    assert_close(gradients(), (torch.zeros(4, 3), 0.1 * taus.sign()))


def test_old_tasks_follow_sigma_so_that_they_drift_little_but_not_nothing():
    method, _, (before, after) = run("apd", "mlp", epochs=10, lr=0.003)
    now = method.network("0").body.fc1.weight
    method.restore(before)
    drift = (now - method.network("0").body.fc1.weight).norm()
    assert 0 < drift < (after["shared"][FC1] - before["shared"][FC1]).norm() / 2 / 3  # the gates are near 1/2


def test_a_larger_l1_leaves_fewer_entries_and_only_those_are_counted():
    kept = []
    for l1 in (1e-4, 1e-2):
        method, _, _ = run("apd", "mlp", steps=1, l1=l1, epochs=10)
        taus = [tensor for name, tensor in method.memory.items() if name.endswith(":tau")]
        kept.append(sum(int((tau.abs() > l1).sum()) for tau in taus))
        assert method.size().parameters == method.base_parameters() + 2 * 24 + kept[-1]
    assert kept[1] < kept[0] / 2


def test_consolidation_shares_entries_and_moves_none_by_more_than_half_the_spread():
    method, _, _ = run("apd", "mlp", steps=3, l1=0, consolidate_every=0, spread=0.05)
    weights = {name: method.network(name).body.fc1.weight for name in method.tasks}
    for clusters in (1, 2):  # the second time, the first one's g goes back into the tasks
        method.consolidate(FC1, clusters)
        for name, own in method.tasks.items():
            own |= method.thresholded(f"{FC1}:tau", method.memory[f"{name}/{FC1}:tau"])
            before, weights[name] = weights[name], method.network(name).body.fc1.weight
            assert (weights[name] - before).abs().max() <= 0.025 + 1e-6
        assert sum(len(value) for key, value in method.shared.items() if key.endswith(":values")) > 100


def test_a_cluster_shares_the_midpoint_where_it_agrees_and_a_lone_task_nothing():
    members = torch.tensor([[1.0, 5.0], [1.5, 0.0], [1.25, 5.0]])
    assert_identical(share(members, 0.5), (torch.tensor([1.25, 0.0]), members * torch.tensor([0.0, 1.0])))
    assert_identical(share(members[:1], 0.5), (torch.zeros(2), members[:1]))


def test_k_means_finds_separate_groups_and_has_no_empty_cluster():
    points = torch.randn(6, 50) / 10 + torch.tensor([0, 5, 0, 5, 5, 0.0])[:, None]
    assert sorted(k_means(points, 2, [0, 0, 1, -1, -1, -1])) == [[0, 2, 5], [1, 3, 4]]
    assert k_means(torch.ones(3, 4), 5, [-1] * 3) == [[0, 1, 2]]


def test_apdfix_learns_the_first_task_as_apd_does():
    fixed, revised = (run(name, "mlp", steps=1)[0] for name in ("apdfix", "apd"))
    assert_identical((fixed.shared, fixed.tasks), (revised.shared, revised.tasks))


def test_under_apdfix_an_old_weight_moves_by_the_gated_change_of_sigma():
    method, _, (before, after) = run("apdfix", "mlp", strength=0.01)
    now, change = method.network("0").body.fc1.weight, after["shared"][FC1] - before["shared"][FC1]
    method.restore(before)
    assert_close(now - method.network("0").body.fc1.weight, change * before["task/0"][f"{FC1}:v"].sigmoid()[:, None])
    _, _, (before, after) = run("apdfix", "mlp", strength=100)
    assert 0 < (after["shared"][FC1] - before["shared"][FC1]).norm() < change.norm() / 10


def test_an_apdfix_step_does_not_grow_with_the_number_of_tasks():
    (method, tasks), operations = start("apdfix", "mlp", epochs=1), []
    fit = method.trainer.fit

    def counted_fit(*arguments, **options):
        with torch.autograd.profiler.profile() as profile:
            fit(*arguments, **options)
        operations.append(sum(event.name.startswith("aten::") for event in profile.function_events))

    method.step(tasks[0])
    method.trainer.fit = counted_fit
    for task in tasks[1:]:
        method.step(task)
    assert operations[0] == operations[1] > 0 and not method.memory
