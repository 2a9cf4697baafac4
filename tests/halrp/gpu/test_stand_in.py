"""Every method and backbone on a stand-in for a GPU, and the mistakes that the stand-in must catch."""

import pytest
from torch import nn
from torch.testing import assert_close

from halrp.contract import BACKBONES
from halrp.registry import built_in
from tests.halrp.gpu import mistakes, process, runs
from tests.halrp.gpu.rules import Violation
from tests.halrp.gpu.runs import CONTINUAL, JOINT, RECIPES
from tests.halrp.gpu.stand_in import DEVICE


@pytest.fixture(scope="module")
def run():
    with process.start() as executor:
        yield lambda function, *arguments: executor.submit(function, *arguments).result()


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, own in mistakes.MISTAKES.items() for name in own])
def test_the_stand_in_catches_what_the_cpu_lets_pass(kind, name, run):
    mistakes.make(kind, name, "cpu")
    with pytest.raises(Violation, match=kind):
        run(mistakes.make, kind, name, DEVICE)


@pytest.mark.parametrize("route", runs.ROUTES)
def test_the_routes_of_a_convolution(route, run):
    run(runs.convolve, route)


def test_a_model_that_cannot_be_replayed_keeps_the_stock_convolutions(run):
    assert run(runs.routes_of_lenet, nn.Sequential) == [1, 1]
    assert run(runs.routes_of_lenet, runs.OwnClass) == [0, 0]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("method", CONTINUAL)
def test_every_method(method, recipe, run, tmp_path):
    assert run(runs.use, method, "lenet", RECIPES[recipe], tmp_path / "model") == set()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", JOINT)
def test_joint_training(method, precision, run):
    logits, on_cpu = run(runs.use_jointly, method, precision)
    assert_close(logits, on_cpu, rtol=0, atol=1e-4)


@pytest.mark.parametrize("backbone", [name for name in built_in("models") if name != "lenet"])
def test_every_backbone(backbone, run, tmp_path):
    method = "halrp_plus" if backbone in BACKBONES else "bn"  # it has no large matrices to decompose
    nondeterministic = run(runs.use, method, backbone, RECIPES["best"], tmp_path / "model")
    assert nondeterministic == set()


@pytest.mark.parametrize(
    ("family", "method", "precision"),
    [("vit", "halrp_plus", "bfloat16"), ("vit", "lora", "float32"), ("resnet", "halrp_plus", "bfloat16")],
)
def test_a_pretrained_backbone(family, method, precision, run, tmp_path):
    name = run(runs.checkpoint, family, tmp_path / family)
    assert run(runs.use, method, name, {"precision": precision}, tmp_path / "model") == set()
