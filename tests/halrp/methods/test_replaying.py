"""ER and DER++."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close

from halrp import Examples, InputError, Learner, Task
from halrp.blocks.replay import Replay
from halrp.method import REPLAY
from halrp.network import Network
from tests import toy

SHAPE = (3, 6, 6)
BOTH = ["er", "derpp"]


def body(norm=nn.Identity):
    return nn.Sequential(nn.Flatten(), nn.Linear(108, 24), norm(24), nn.ReLU())


def learned(name, count=3, make_body=body, **settings):
    method = toy.method(name, make_body, SHAPE, **{"epochs": 6} | settings)
    tasks = [toy.task(index, classes=2 + index % 2, shape=SHAPE) for index in range(count)]
    for task in tasks:
        method.step(task)
    return method, tasks


def accuracy_without_the_task(method, tasks):
    right = []
    first = 0
    for task in tasks:
        logits = torch.cat(list(method.joint_logits(task.val).values()), 1)
        right.append(logits.argmax(1) == task.val.labels + first)
        first += task.n_classes
    return torch.cat(right).float().mean()


@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm1d])
@pytest.mark.parametrize("name", BOTH)
def test_replay_keeps_the_classes_that_are_lost_without_it(name, norm):
    assert accuracy_without_the_task(*learned(name, make_body=partial(body, norm), buffer_size=60)) > 0.85
    assert accuracy_without_the_task(*learned(name, make_body=partial(body, norm), buffer_size=1)) < 0.8


@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm1d])
@pytest.mark.parametrize("name", BOTH)
def test_the_loss_is_the_papers(name, norm, monkeypatch):
    """The second task takes one step, so small that the stored network is the one that it was computed with."""
    weights = {"alpha": 0.7, "beta": 0.2} if name == "derpp" else {}
    settings = {"lr": 1e-9, "epochs": 1, "batch_size": 48, "replay_batch_size": 10} | weights
    drawn = []
    draw = Replay.draw
    monkeypatch.setattr(Replay, "draw", lambda *arguments: drawn.append(draw(*arguments)) or drawn[-1])
    method, _ = learned(name, 1, partial(body, norm), **settings)
    if name == "derpp":
        method.memory[f"{REPLAY}logits"] += torch.tensor([1.0, -2.0])
    task = toy.task(1, shape=SHAPE)
    method.step(task)

    heads = [method.network(key).head for key in "01"]
    features = method.network("0").body.train()

    def logits(inputs):
        found = features(inputs)
        return torch.cat([head(found) for head in heads], 1)

    inputs = task.train.transform(task.train.inputs)
    labels = task.train.labels + 2
    (old,) = drawn
    if name == "er":
        expected = F.cross_entropy(logits(torch.cat([inputs, old.inputs])), torch.cat([labels, old.labels]))
    else:
        expected = F.cross_entropy(logits(inputs), labels)
        expected += 0.7 * (logits(old.inputs[:10]) - old.logits[:10]).square().mean()
        expected += 0.2 * F.cross_entropy(logits(old.inputs[10:]), old.labels[10:])
    assert len(old.labels) == (10 if name == "er" else 20)
    assert method.trainer.losses[-1] == pytest.approx(expected.item(), rel=1e-5)


def test_derpp_stores_the_logits_of_the_step_that_saw_the_example():
    method, tasks = learned("derpp", 2, lr=1e-9, epochs=1, buffer_size=40)
    inputs = method.memory[f"{REPLAY}0/inputs"]
    labels = method.memory[f"{REPLAY}0/labels"]
    stored = method.memory[f"{REPLAY}logits"]
    found = torch.cat(list(method.joint_logits(Examples(inputs, labels, tasks[0].train.transform)).values()), 1)
    assert_close(stored[:, :2], found[:, :2])
    assert_close(stored[labels >= 2], found[labels >= 2])
    assert 10 < (labels >= 2).sum() < 30


@pytest.mark.parametrize(("name", "share"), [("er", 0.75), ("derpp", 0.5)])
def test_running_statistics_are_those_that_replayed_examples_were_normalised_with(name, share):
    """The inputs of two equal tasks lie about 0 and 1, so the mean is the second one's share."""
    method = toy.method(name, lambda: nn.BatchNorm1d(1), (1,), epochs=1, batch_size=256)
    for index in range(2):
        method.step(Task(str(index), 2, Examples(index + torch.zeros(1024, 1), torch.arange(1024) % 2)))
    assert method.shared["body.running_mean"].item() == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("name", BOTH)
def test_joint_logits_are_each_tasks_own_from_one_pass(name):
    method, tasks = learned(name, epochs=1)
    passes = []
    with register_module_forward_hook(lambda module, *_: passes.append(isinstance(module, Network))):
        joint = method.joint_logits(tasks[0].val)
    assert sum(passes) == 1
    assert_close(joint, {task.name: method.logits(task.name, tasks[0].val)[0] for task in tasks})


def test_stored_images_count_in_the_size_as_bytes_and_as_parameters():
    small = learned("er", epochs=1, buffer_size=10)[0].size()
    large = learned("er", epochs=1, buffer_size=30)[0].size()
    assert large.learning_bytes - small.learning_bytes == 20 * (108 + 8)
    assert large.learning_parameters - small.learning_parameters == 20 * (108 + 1)


@pytest.mark.parametrize("name", BOTH)
def test_examples_leave_in_a_file_only_on_request(name, tmp_path):
    def data(index):
        examples = toy.examples(index, 48, shape=SHAPE)
        return examples.inputs, examples.labels

    learner = Learner(body, name, recipe="paper", epochs=4, batch_size=16, lr=0.01, device="cpu")
    learner.learn("a", *data(0))
    learner.save(tmp_path / "plain")
    learner.save(tmp_path / "whole", with_examples=True)
    image = data(0)[0][0].numpy().tobytes()
    assert image in (tmp_path / "whole").read_bytes()
    assert image not in (tmp_path / "plain").read_bytes()

    plain = Learner.load(tmp_path / "plain", body, device="cpu")
    with pytest.raises(InputError, match=r"saved without them.*with_examples=True"):
        plain.learn("b", *data(1))
    assert torch.equal(plain.predict("a", data(0)[0]), learner.predict("a", data(0)[0]))

    whole = Learner.load(tmp_path / "whole", body, device="cpu")
    for each in (learner, whole):
        each.learn("b", *data(1))
    assert_close(whole.method.parts(), learner.method.parts(), rtol=0, atol=0)
