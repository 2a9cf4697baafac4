"""STL and MTL."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from halrp import Examples, InputError, Transform
from halrp.methods.mtl import own_head_loss, union
from tests.halrp.methods.running import assert_identical, run, start

CPU = torch.device("cpu")


def test_stl_gives_a_task_the_same_network_in_any_order_and_shares_no_tensor():
    forward, tasks, _ = run("stl", "mlp")
    backward, _ = start("stl", "mlp")
    for task in tasks[1::-1]:
        backward.step(task)
    assert_identical(forward.tasks, backward.tasks)
    addresses = [tensor.data_ptr() for own in forward.tasks.values() for tensor in own.values()]
    assert len(set(addresses)) == len(addresses) and not forward.shared


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_mtl_sends_each_example_to_its_own_head_only(smoothing):
    logits = torch.randn(4, 9, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = own_head_loss(lambda x: x, [3, 2, 4], smoothing, CPU)(logits, torch.tensor([0, 2, 3, 4]))
    first = F.cross_entropy(logits[:2, :3], torch.tensor([0, 2]), label_smoothing=smoothing)
    second = F.cross_entropy(logits[2:, 3:5], torch.tensor([0, 1]), label_smoothing=smoothing)
    assert_close(loss, (first + second) / 2)
    (gradient,) = torch.autograd.grad(loss, logits)
    assert not (gradient[:2, 3:].any() or gradient[2:, :3].any() or gradient[2:, 5:].any())


def test_an_mtl_epoch_visits_every_example_once_under_its_own_transform():
    _, tasks = start("mtl")
    grey = Examples(tasks[1].train.inputs[:20, :1], tasks[1].train.labels[:20], Transform(channels=3, permutation=1))
    tasks[1] = replace(tasks[1], train=grey)
    everything, rows = union(tasks, CPU), torch.randperm(116)
    assert len(everything) == 116 and len(everything.sources) == 2

    def as_set(inputs, labels):
        return {(x.numpy().tobytes(), int(y)) for x, y in zip(inputs, labels, strict=True)}

    alone = [next(task.train.batches(48)) for task in tasks]
    expected = set().union(*(as_set(x, y + offset) for (x, y), offset in zip(alone, (0, 3, 5), strict=True)))
    assert as_set(*everything.batch(rows)) == expected and len(expected) == 116


def test_mtl_on_one_task_is_stl():
    alone, tasks, _ = run("stl", "mlp", steps=1, optimizer="sgd")
    joint, _ = start("mtl", "mlp", optimizer="sgd")
    joint.stream = tasks[:1]
    joint.step(tasks[0])
    assert_close(joint.shared | joint.tasks["0"], alone.tasks["0"])


def test_mtl_does_not_depend_on_the_order_and_trains_once():
    forward, tasks, _ = run("mtl", "mlp", steps=3)
    backward, _ = start("mtl", "mlp")
    backward.stream = tasks[::-1]
    for task in backward.stream:
        backward.step(task)
    assert_identical(forward.parts(), backward.parts())
    assert forward.trainer.updates == 4 * 9 and not forward.memory


def test_mtl_needs_its_stream():
    method, tasks = start("mtl", "mlp")
    method.stream = ()
    with pytest.raises(InputError, match="set its `stream`"):
        method.step(tasks[0])
