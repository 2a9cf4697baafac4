"""The replay buffer, against the law of a uniform sample and against the examples that it was offered."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from halrp import Examples, InputError, Method, Task, Transform
from halrp.blocks.replay import Replay, Reservoir
from halrp.contract import Contract
from halrp.data.views import TwoViews
from halrp.inputs import Resizing
from halrp.method import REPLAY
from tests import toy

SHAPE = (3, 6, 6)
NOTHING = torch.zeros(0, dtype=torch.long)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def method():
    return Method(toy.method("stl", torch.nn.Flatten, SHAPE).trainer)


def offer_all(method, task, size, logits=None):
    replay = Replay(method, task, size, with_logits=logits is not None)
    for rows in torch.arange(len(task.train)).split(16):
        replay.task.train.batch(rows)
        replay.offer(None if logits is None else logits[rows])
    replay.store()
    method.memory = method._settled(method.memory, copy=True)


def labels_in(method):
    return torch.cat([tensor for key, tensor in method.memory.items() if key.endswith("/labels")])


@pytest.mark.parametrize("batches", [[1] * 6, [6], [1, 3, 2]])
def test_every_subset_is_equally_likely(batches):
    """2 of 6 make 15 subsets. A χ² with 14 degrees of freedom exceeds 36.1 once in 1,000."""
    trials = 900
    counts = torch.zeros(6, 6)
    for _ in range(trials):
        reservoir = Reservoir(2, NOTHING, 0)
        for items in torch.arange(6).split(batches):
            reservoir.offer(items)
        low, high = reservoir.items[:2].sort().values
        counts[low, high] += 1
    subsets = counts[torch.ones(6, 6).triu(1).bool()]
    assert subsets.sum() == trials
    assert (subsets - trials / 15).square().sum() / (trials / 15) < 36.1


def test_only_filled_slots_are_drawn_and_all_alike():
    reservoir = Reservoir(10, NOTHING, 0)
    reservoir.offer(torch.arange(4))
    assert reservoir.draw(8000).bincount().tolist() == pytest.approx([2000] * 4, abs=150)


@pytest.mark.parametrize("sizes", [(600, 600, 600), (300, 900, 600), (900, 300, 600)])
def test_tasks_share_the_buffer_by_their_examples_even_when_its_size_changes(method, sizes):
    for index, (count, size) in enumerate(zip((1500, 500, 1000), sizes, strict=True)):
        offer_all(method, toy.task(index, count, classes=1, shape=SHAPE), size)
    assert len(labels_in(method)) == 600
    assert labels_in(method).bincount().tolist() == pytest.approx([300, 100, 200], abs=40)


def test_each_example_comes_back_with_its_own_transform_label_and_logits(method):
    tasks = [toy.task(index, 20, classes=2, shape=SHAPE) for index in range(5)]
    trains = [task.train for task in tasks]
    trains[1] = replace(trains[1], transform=Transform(permutation=7))
    trains[3] = Examples(torch.rand(20, 1, 4, 4), trains[3].labels, Resizing(channels=3, size=6))
    expected = []
    for index, (task, train) in enumerate(zip(tasks, trains, strict=True)):
        logits = torch.randn(20, 2 * index + 2)
        offer_all(method, replace(task, train=train), 60, logits)
        lowest = logits.amin(1, keepdim=True).expand(-1, 10 - 2 * index)
        expected.append((train.transform(train.inputs), train.labels + 2 * index, torch.cat([logits, lowest], 1)))
    stored = [tensor.dtype for key, tensor in method.memory.items() if key.endswith("/inputs")]
    assert stored == [torch.uint8, torch.uint8, torch.float32]

    drawn = Replay(method, toy.task(5, 20, classes=2, shape=SHAPE), 60, with_logits=True).draw(400)
    inputs, labels, logits = map(torch.cat, zip(*expected, strict=True))
    rows = torch.cdist(drawn.inputs.flatten(1), inputs.flatten(1)).argmin(1)
    assert_close(tuple(drawn), (inputs[rows], labels[rows], logits[rows]))
    assert set((rows // 20).tolist()) == set(range(5))


def test_replayed_examples_are_augmented_and_stored_ones_are_not():
    method = Method(toy.method("stl", torch.nn.Flatten, SHAPE, flip=True).trainer)
    task = toy.task(0, 1, shape=SHAPE)
    offer_all(method, task, 5)
    assert torch.equal(method.memory[f"{REPLAY}0/inputs"], task.train.inputs)
    image = task.train.transform(task.train.inputs)
    drawn = Replay(method, toy.task(1, shape=SHAPE), 5).draw(40).inputs
    is_plain = (drawn == image).flatten(1).all(1)
    is_mirrored = (drawn == image.flip(3)).flatten(1).all(1)
    assert is_plain.any() and is_mirrored.any() and (is_plain | is_mirrored).all()


def test_the_rest_of_memory_stays_and_nothing_else_holds_examples(method):
    method.memory["mine"] = torch.ones(3)
    offer_all(method, toy.task(0, shape=SHAPE), 10, torch.randn(48, 3))
    others = {key for key in method.memory if not key.startswith(REPLAY)}
    assert others == {"mine", "buffer/counts", "buffer/transform/0"}


@dataclass(frozen=True)
class Inverted(Transform):
    def __call__(self, inputs):
        return -super().__call__(inputs)


def test_wrong_use_is_refused_with_the_cause(method):
    task = toy.task(0, shape=SHAPE)
    with pytest.raises(InputError, match="at least 1"):
        Replay(method, task, 0)
    with pytest.raises(InputError, match="not Inverted"):
        Replay(method, replace(task, train=replace(task.train, transform=Inverted())), 5)
    with pytest.raises(InputError, match="not TwoViews"):
        Replay(method, Task("0", 3, TwoViews.of(task.train, False)), 5)
    with pytest.raises(InputError, match="Call its `offer`"):
        Replay(method, task, 5).store()
    offer_all(method, task, 5)
    with pytest.raises(InputError, match="without logits"):
        Replay(method, task, 5, with_logits=True)


def test_the_method_in_the_docs_keeps_the_contract():
    page = (Path(__file__).parents[3] / "docs" / "replay.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(code, names)
    checked = Contract(names["WeightedReplay"], "mlp", settings={"epochs": 4})
    checked.learns()
    assert len(labels_in(checked.method)) == 200
