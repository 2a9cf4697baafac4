"""BN, BE and CLR: the first task's weights, frozen, with a small adapter per task."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from halrp import Recipe, Trainer
from halrp.contract import made_up_task
from halrp.methods.clr import add_filters
from halrp.network import split_head
from halrp.registry import find_method, find_model
from tests.halrp.methods.running import assert_identical, run, start


@pytest.mark.parametrize("name", ["bn", "be", "clr"])
def test_a_task_depends_on_the_first_task_but_not_on_those_between(name):
    (every, tasks, _), results = run(name, steps=3, epochs=1), []
    for first in tasks[:2]:
        method, _ = start(name, epochs=1)
        method.step(first)
        method.step(tasks[2])
        results.append(method.tasks["2"])
    assert_identical(results[0], every.tasks["2"])
    assert not torch.equal(results[1]["head.weight"], every.tasks["2"]["head.weight"])


@pytest.mark.parametrize(("name", "added"), [("bn", 7_750), ("be", 14_513), ("clr", 630 + 5_010 + 2_740)])
def test_a_later_task_adds_the_expected_parameters_to_lenet(name, added):
    shape = (3, 32, 32)
    trainer = Trainer(find_model("lenet", shape), shape, Recipe(epochs=0.01, batch_size=2), pretrained=True)
    method = find_method(name)(trainer)
    method.step(made_up_task(0, 10, shape))
    assert sum(method.count(*item) for item in method.tasks["0"].items()) == added


def test_bn_trains_every_norm_layer_and_nothing_else():
    method, _, _ = run("bn", "resnet18", epochs=1)
    own = split_head(method.tasks["1"])[0]
    assert own.keys() == {name for name in method.shared if ".norm." in name}
    assert "body.stage2.0.shortcut.norm.weight" in own
    assert not any(torch.equal(tensor, method.shared[name]) for name, tensor in own.items())


@pytest.mark.parametrize(("layer", "shape"), [("conv2", (2, 6, 5, 5)), ("fc1", (2, 72))])
def test_a_be_layer_scales_the_inputs_and_outputs_of_the_base(layer, shape):
    method, _, _ = run("be")
    name, own, x = f"body.{layer}.weight", method.tasks["1"], torch.randn(shape)
    base, weight = method.shared[name], method.network("1").body.get_submodule(layer).weight
    r, s = (own[f"{name}:{key}"].view(-1, *[1] * (x.dim() - 2)) for key in "rs")
    apply = F.linear if x.dim() == 2 else F.conv2d
    assert_close(apply(x, weight), r * apply(s * x, base))
    assert torch.linalg.matrix_rank((weight / base).flatten(1), rtol=1e-5) == 1 and r.std() > 0 and s.std() > 0


def test_be_starts_from_the_base():
    method, _, _ = run("be", lr=1e-12, epochs=1)
    assert_close(method.network("1").weights(), {name: method.shared[name] for name in method.network("1").weights()})


def test_new_clr_filters_change_nothing_and_skip_shortcuts():
    method, tasks = start("clr", "resnet18")
    network, (inputs, _) = method.trainer.new_network(tasks[0]).eval(), next(tasks[0].val.batches(4))
    before = network(inputs)
    filters = add_filters(network)
    assert_close(network(inputs), before)
    assert len(filters) == 17 and not any("shortcut" in name for name in filters)


def test_a_clr_filter_follows_its_convolution_channel_by_channel():
    method, _, _ = run("clr", steps=1)
    x, kernels = torch.randn(2, 3, 6, 6), method.tasks["0"]["body.conv1.filter.weight"]
    frozen = F.conv2d(x, method.shared["body.conv1.weight"], method.shared["body.conv1.bias"], padding=2)
    expected = torch.cat([F.conv2d(frozen[:, [j]], kernels[[j]], padding=1) for j in range(6)], 1)
    assert_close(method.network("0").body.conv1(x), expected)
    assert not torch.allclose(expected, frozen, atol=1e-2)


def test_clr_with_shared_norm_layers_forgets_through_them_alone():
    method, tasks, (before, after) = run("clr", norms="shared")
    moved = {name for name, tensor in before["shared"].items() if not torch.equal(tensor, after["shared"][name])}
    assert moved == {f"body.norm{index}.{key}" for index in "1234" for key in ("weight", "bias")}
    (now,) = method.logits("0", tasks[0].val)
    method.restore(before)
    assert not torch.allclose(now, method.logits("0", tasks[0].val)[0])
