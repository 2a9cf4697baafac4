import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from halrp import Examples, Group, InputError, Recipe, Task, Trainer, Transform
from halrp.errors import DivergenceError
from halrp.method import train_whole
from halrp.methods import halrp
from halrp.training.optimization import batch_sizes
from tests import toy


@pytest.mark.parametrize(
    ("name", "momentum", "reference"),
    [
        ("adam", 0.9, torch.optim.Adam),
        ("adamw", 0.9, torch.optim.AdamW),
        ("sgd", 0.9, partial(torch.optim.SGD, momentum=0.9)),
        ("sgd", 0.0, torch.optim.SGD),
    ],
)
def test_fit_equals_a_plain_loop_with_the_penalties_in_the_loss(name, momentum, reference):
    torch.manual_seed(0)
    inputs, labels = torch.randn(20, 5), torch.arange(20) % 3
    ours = nn.Linear(5, 3)
    plain = copy.deepcopy(ours)
    trainer = Trainer(nn.Identity, (5,), Recipe(epochs=10, lr=0.05, optimizer=name, momentum=momentum), device="cpu")
    groups = [Group([ours.weight], decay=0.1, l1=0.02), Group([ours.bias])]
    trainer.fit(Task("t", 3, Examples(inputs, labels)), "only", groups, trainer.cross_entropy(ours))

    decoupled, in_loss = (0.1, 0) if name == "adamw" else (0, 0.1)
    groups = [{"params": plain.weight, "weight_decay": decoupled}, {"params": plain.bias, "weight_decay": 0}]
    optimizer = reference(groups, lr=0.05)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    for _ in range(10):
        optimizer.zero_grad()
        penalty = in_loss / 2 * plain.weight.square().sum() + 0.02 * plain.weight.abs().sum()
        (F.cross_entropy(plain(inputs), labels) + penalty).backward()
        optimizer.step()
        schedule.step()
    assert_close(ours.state_dict(), plain.state_dict())
    assert trainer.updates == 10


@given(st.integers(2, 600), st.integers(2, 130))
def test_an_epoch_covers_every_example_and_has_no_batch_of_one(examples, batch_size):
    sizes = batch_sizes(examples, batch_size)
    assert sum(sizes) == examples and min(sizes) > 1 and max(sizes) <= batch_size + 1


@pytest.mark.parametrize("count", [33, 9], ids=["left-over batch of one", "task smaller than a batch"])
def test_awkward_task_sizes_train(count):
    learned = toy.method("halrp", epochs=30)
    for task in (toy.task(0, count), toy.task(1, count)):
        learned.step(task)
        assert toy.accuracy(learned, task) > 0.9


def test_a_task_of_one_example_is_refused():
    with pytest.raises(InputError, match="Task 0 has 1 training example"):
        toy.method("stl").step(toy.task(0, 1))


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(DivergenceError, match="not finite on task 0"):
        toy.method("stl", lr=1e30, optimizer="sgd").step(toy.task(0))


def test_training_neither_reads_nor_moves_the_global_random_state():
    results = []
    for seed in (1, 2):
        before = torch.manual_seed(seed).get_state()
        learned = toy.method("stl", flip=True, shift=1)
        learned.step(toy.task(0))
        assert torch.equal(torch.get_rng_state(), before)
        results.append(learned.tasks["0"])
    assert_close(*results, rtol=0, atol=0)


def test_a_model_that_views_its_feature_maps_trains():
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).relu().view(len(x), -1)

    learned, task = toy.method("stl", lambda: Viewing(3, 4, 3)), toy.task(0)
    learned.step(task)
    assert toy.accuracy(learned, task) > 0.9


def test_a_small_set_repeats_evenly_to_fill_an_epoch():
    layer, seen = nn.Linear(1, 2), []
    trainer = Trainer(nn.Identity, (1,), Recipe(epochs=2, batch_size=8, min_epoch=40), device="cpu")

    def loss(inputs, labels):
        seen.extend(labels.tolist())
        return layer(inputs).sum()

    trainer.fit(Task("t", 10, Examples(torch.ones(10, 1), torch.arange(10))), "only", [Group(layer.parameters())], loss)
    assert trainer.updates == 10 and sorted(seen) == sorted(list(range(10)) * 8) and seen[:10] != seen[10:20]


def test_transform_standardises_repeats_channels_and_permutes_all_values():
    grey = torch.arange(32, dtype=torch.uint8).view(2, 1, 4, 4)
    transform = Transform((0.1, 0.2, 0.3), (0.5, 1.0, 2.0), channels=3)
    expected = (grey / 255 - torch.tensor(transform.mean).view(3, 1, 1)) / torch.tensor(transform.std).view(3, 1, 1)
    assert_close(transform(grey), expected)
    permuted = replace(transform, permutation=1)(grey)
    assert not torch.allclose(permuted, expected)
    assert_close(permuted.flatten(1).sort().values, expected.flatten(1).sort().values)


class HostTraffic(TorchDispatchMode):
    """Records the operations that mix host tensors with the device's. Reading a meta tensor raises by itself."""

    def __init__(self):
        super().__init__()
        self.mixed = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if any(isinstance(t, torch.Tensor) and t.dim() and t.is_cpu for t in tree_leaves((args, kwargs, result))):
            self.mixed.append(func)
        return result


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"flip": True, "shift": 2, "optimizer": "adamw", "schedule": "triangle"},
        {"flip": True, "warp": 0.2, "colour": 0.2, "optimizer": "muon"},
    ],
)
def test_no_step_reads_a_value_back_or_touches_the_host(monkeypatch, options):
    learned = toy.method("halrp", device="meta", epochs=2, **options)
    trainer, task, traffic = learned.trainer, toy.task(0).to(torch.device("meta")), HostTraffic()
    next(task.train.batches(2))  # the transform's constants move once
    monkeypatch.setattr(halrp, "select_ranks", lambda importance, *_: dict.fromkeys(importance, 2))  # between phases
    fit = trainer.fit

    def watched_fit(task, phase, groups, loss, recipe=None):
        def watched_loss(inputs, labels):
            if not entered:
                entered.append(traffic.__enter__())
            return loss(inputs, labels)

        entered = []
        with monkeypatch.context() as patch:
            patch.setattr(trainer, "seeded", lambda *_: torch.enable_grad())  # it saves the host's random state
            try:
                fit(task, phase, groups, watched_loss, recipe)
            finally:
                traffic.__exit__(None, None, None)

    monkeypatch.setattr(trainer, "fit", watched_fit)
    own = halrp.perturb(trainer, task, train_whole(trainer, task), learned.settings)
    assert trainer.updates == 12 and not traffic.mixed
    assert {tensor.device.type for tensor in own.values()} == {"meta"}


def test_bfloat16_learns_and_keeps_float32_weights():
    learned = toy.method("halrp", precision="bfloat16")
    for task in (toy.task(0), toy.task(1)):
        learned.step(task)
        assert toy.accuracy(learned, task) > 0.9
    assert {tensor.dtype for tensor in learned.tasks["1"].values()} == {torch.float32, torch.int64}


@pytest.mark.parametrize(("epochs", "measured"), [(0.01, 128), (0.25, 500), (1, 1024)])
def test_statistics_are_measured_on_as_many_examples_as_the_phase_had(epochs, measured):
    task = Task("t", 2, Examples(torch.randn(2000, 5), torch.arange(2000) % 2))
    recipe = Recipe(epochs=epochs, batch_size=100)
    trainer = Trainer(lambda: nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4)), (5,), recipe, device="cpu")
    network = trainer.new_network(task)
    counts = []
    network.body.register_forward_pre_hook(
        lambda _, given: counts.append(0 if torch.is_grad_enabled() else len(given[0]))
    )
    trainer.fit(task, "phase", [Group(network.parameters())], trainer.cross_entropy(network))
    assert sum(counts) == measured
