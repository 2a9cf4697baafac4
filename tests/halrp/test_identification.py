"""Answers without the task: against a formula, in any order, and at a bounded cost."""

import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from halrp import Examples, InputError, Learner, Task, Transform
from halrp.data.rotations import with_rotations
from halrp.identification import class_statistics, discriminant, without_statistics
from halrp.network import Network
from tests import toy

pytestmark = pytest.mark.filterwarnings("ignore:Task .* ended at")  # some train for four updates

QUICK = {"epochs": 4, "min_epoch": 0, "batch_size": 16, "precision": "float32", "device": "cpu"}
KINDS = {"generic": {"base": "generic"}, "pretrained": {"pretrained": True}}


def body():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(600, 48), nn.LayerNorm(48))


def data(task, seed=0):
    examples = toy.examples(task, 36, seed=seed)
    return examples.inputs, examples.labels


def learned(order, **settings):
    learner = Learner(body(), **QUICK | settings)
    for task in order:
        learner.learn(f"t{task}", *data(task))
    return learner


def unseen(tasks):
    return torch.cat([data(task, seed=1)[0] for task in tasks])


def test_at_full_rank_the_scores_are_those_of_linear_discriminant_analysis():
    generator = torch.Generator().manual_seed(0)
    trainer = toy.method("stl", nn.Identity, (5,)).trainer
    tasks, means, covariances = {}, [], []
    for name in "ab":
        labels = torch.arange(60) % 3
        inputs = torch.randn(60, 5, generator=generator) @ torch.randn(5, 5, generator=generator) + labels[:, None]
        tasks[name] = class_statistics(trainer, Task(name, 3, Examples(inputs, labels)), "x", trainer.headless(), 5)
        means.append(torch.stack([inputs[labels == label].mean(0) for label in range(3)]))
        covariances.append((inputs - means[-1][labels]).T.cov(correction=0))
    pooled = sum(covariances) / 2
    pooled += 0.2 * pooled.diag().mean() * torch.eye(5)
    points = torch.randn(7, 5, generator=generator)
    expected = torch.distributions.MultivariateNormal(torch.cat(means), pooled).log_prob(points[:, None])
    assert_close(discriminant(points, tasks, "x").log_softmax(1), expected.log_softmax(1), atol=1e-3, rtol=1e-3)

    whitening = torch.linalg.cholesky(pooled.inverse())
    centre = torch.cat(means).mean(0)
    directions = nn.functional.normalize((torch.cat(means) - centre) @ whitening)
    expected = (points - centre) @ whitening @ directions.T
    assert_close(discriminant(points, tasks, "x", by_angle=True), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_right_and_the_same_in_any_order_after_forgetting_and_after_loading(kind, tmp_path):
    inputs = unseen(range(3))
    first = learned((0, 1, 2), **KINDS[kind])
    truth = [(f"t{task}", int(label)) for task in range(3) for label in data(task)[1]]
    assert sum(a == b for a, b in zip(first.identify(inputs), truth, strict=True)) >= 0.95 * len(truth)
    others = [learned(order, **KINDS[kind]) for order in ((2, 0, 1), (5, 1, 2, 0))]
    others[1].forget("t5")
    first.save(tmp_path / "model")
    others.append(Learner.load(tmp_path / "model", body(), device="cpu"))
    for other in others:
        assert other.probabilities(inputs)[0] == first.probabilities(inputs)[0]
        assert torch.equal(other.probabilities(inputs)[1], first.probabilities(inputs)[1])
    alone = torch.cat([first.probabilities(inputs[row : row + 1])[1] for row in (0, 50, 100)])
    assert_close(alone, first.probabilities(inputs)[1][[0, 50, 100]], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_takes_four_passes_however_many_tasks_there_are(kind, monkeypatch):
    learner = learned(range(7), **KINDS[kind] | {"epochs": 1})
    rows, features = [], Network.features
    monkeypatch.setattr(Network, "features", lambda self, inputs: rows.append(len(inputs)) or features(self, inputs))
    learner.identify(unseen([0]))
    assert sum(rows) == 4 * 36


def test_statistics_count_in_the_size_and_stay_within_the_perturbation_and_any_budget():
    plain, kept = learned((0, 1), base="generic", identify=False), learned((0, 1), base="generic")
    for name, own in kept.method.tasks.items():
        assert_close(without_statistics(own), plain.method.tasks[name], rtol=0, atol=0)
    perturbations = plain.size().parameters - sum(each.numel() for each in plain.method.shared.values())
    assert 0 < kept.size().parameters - plain.size().parameters <= perturbations
    for settings, share in itertools.product([*KINDS.values(), {"base": "first_task"}], (0.04, 0.05, 0.3)):
        learner = learned((0, 1), task_increment=share, epochs=1, **settings)
        for own in learner.method.tasks.values():
            assert sum(each.numel() for each in own.values()) <= share * sum(
                each.numel() for each in body().parameters()
            )
    assert learned(range(3), base="first_task", max_increment=0.3, planned_tasks=3, epochs=1).size().increment <= 0.3


def test_a_single_class_is_added_without_training():
    learner = learned((0, 1), base="generic")
    updates = learner.method.trainer.updates
    images, labels = data(2)
    learner.learn("new", images[labels == 0], ["owl"] * 12)
    assert learner.method.trainer.updates == updates
    assert learner.identify(data(2, seed=1)[0][labels == 0]) == [("new", "owl")] * 12
    assert learner.identify(unseen([1]))[0] == ("t1", 0)
    with pytest.raises(InputError, match="must train its base"):
        Learner(body(), base="first_task").learn("new", images, ["owl"] * 36)


def test_what_cannot_be_identified_says_why():
    with pytest.raises(InputError, match="'t0' lacks the class statistics"):
        learned((0, 1), identify=False, epochs=1).identify(unseen([0]))
    learner = learned((0,), epochs=1)
    learner.learn("shuffled", *data(1), transform=Transform(permutation=1))
    with pytest.raises(InputError, match="permute their inputs differently"):
        learner.identify(unseen([0]))


def test_other_methods_answer_by_the_largest_logit():
    learner, inputs = learned((0, 1), method="stl"), unseen((0, 1))
    with torch.no_grad():
        logits = torch.cat([learner.network(task)(inputs) for task in ("t0", "t1")], 1)
    assert learner.identify(inputs) == [(f"t{column // 3}", column % 3) for column in logits.argmax(1).tolist()]


def test_each_turn_of_an_image_is_a_class_of_its_own():
    task = toy.task(0)
    rows = torch.arange(10)
    upright, labels = task.train.batch(rows)
    turned, turned_labels = with_rotations(task).train.batch(rows)
    turns = turned_labels // task.n_classes
    assert turns.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 3, 3] and torch.equal(turned_labels % task.n_classes, labels)
    for image, original, count in zip(turned, upright, turns.tolist(), strict=True):
        assert torch.equal(image.rot90(-count, (1, 2)), original)


@pytest.mark.parametrize("base", ["generic", "first_task"])
def test_after_training_with_rotations_a_task_has_only_its_own_classes(base):
    settings = {"base": base, "task_increment": 0.3, "epochs": 12}
    learner = learned((0, 1), rotations=True, **settings)
    assert learner.predict("t1", unseen([1])).shape == (36, 3)
    truth = [(f"t{task}", int(label)) for task in range(2) for label in data(task)[1]]
    assert sum(a == b for a, b in zip(learner.identify(unseen((0, 1))), truth, strict=True)) >= 0.9 * len(truth)
    assert not torch.equal(learner.predict("t1", unseen([1])), learned((0, 1), **settings).predict("t1", unseen([1])))


def test_rotations_are_refused_where_they_cannot_work():
    with pytest.raises(InputError, match="not pretrained"):
        learned((0,), rotations=True, pretrained=True)
    with pytest.raises(InputError, match="batch must hold all 4 turns"):
        learned((0,), rotations=True, batch_size=3)
    with pytest.raises(InputError, match=r"square images.*\(5,\)"):
        Learner("mlp", rotations=True).learn("rows", torch.rand(8, 5), [0, 1] * 4)
