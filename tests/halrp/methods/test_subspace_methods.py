"""GPM and BMKP, and the bases that both grow."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from halrp.blocks.subspaces import activity, extend, input_rows, output_rows
from halrp.methods.bmkp import Spanned, completed, redundancy
from halrp.methods.gpm import Projected
from halrp.network import Network, Traits
from tests.halrp.methods.running import assert_identical, run


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def held(rows, basis):
    return (rows.float() @ basis).square().sum() / rows.square().sum()


def orthonormal(size, count):
    return torch.linalg.qr(torch.randn(size, count)).Q


@pytest.mark.parametrize("count", [8, 200], ids=["fewer rows than columns", "more"])
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_basis_grows_by_the_fewest_leading_singular_vectors(count, share):
    old, rows = orthonormal(20, 3), torch.randn(count, 20) * torch.logspace(0, -1, 20)
    basis = extend(old, rows, share)
    assert_identical(basis[:, :3], old)
    assert_close(basis.T @ basis, torch.eye(basis.shape[1]))
    assert held(rows, basis[:, :-1]) < share <= held(rows, basis)
    leading = torch.linalg.svd(rows - rows @ old @ old.T).Vh[: basis.shape[1] - 3]
    assert_close((leading @ basis[:, 3:]).abs(), torch.eye(len(leading)), atol=1e-3, rtol=0)
    assert_identical(extend(basis, rows, share), basis)


def test_a_basis_is_never_empty_and_never_overfull():
    assert extend(None, torch.zeros(4, 6), 0.9).shape == (6, 1)
    assert extend(orthonormal(6, 6), torch.randn(9, 6), 1 - 1e-16).shape == (6, 6)


@pytest.mark.parametrize(
    "options",
    [{"stride": 2, "padding": (1, 2)}, {"dilation": 2, "padding": "same"}, {"padding": 1, "padding_mode": "reflect"}],
)
def test_patches_times_the_weight_are_the_convolutions_outputs(options):
    conv, x = nn.Conv2d(3, 5, (3, 2), **options), torch.randn(20, 3, 7, 6)
    y = conv(x)
    patches, outputs = (torch.cat(list(rows(conv, x, y))) for rows in (input_rows, output_rows))
    assert_close(patches @ conv.weight.flatten(1).T, outputs)
    assert_close(outputs + conv.bias, y.permute(0, 2, 3, 1).reshape(-1, 5))
    (condensed,) = activity(Network(conv, nn.Identity(), Traits(torch.channels_last)), x, input_rows).values()
    gram = patches.double().T @ patches.double()
    assert (condensed.T @ condensed - gram).norm() < 1e-6 * gram.norm()
    assert condensed.shape == (18, 18)


@pytest.mark.parametrize("rows", [2, 50], ids=["by the inputs", "by the gradient"])
def test_a_gpm_layer_has_the_projected_gradient(rows):
    basis, x, layer = orthonormal(7, 3), torch.randn(rows, 7, requires_grad=True), nn.Linear(7, 5)
    plain, plain_x = torch.autograd.grad(layer(x).square().sum(), (layer.weight, x))
    found = torch.autograd.grad(Projected(basis).linear(layer.weight, layer.bias, x).square().sum(), (layer.weight, x))
    assert_close(found, (plain - plain @ basis @ basis.T, plain_x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"momentum": 0.9, "weight_decay": 0.1}, {"optimizer": "adam", "lr": 0.01}])
def test_gpm_changes_no_weight_along_the_basis(settings):
    method, tasks, (before, after) = run("gpm", threshold=0.9, **settings)
    assert len(before["memory"]) == 4
    for name, basis in before["memory"].items():
        change = (after["shared"][name] - before["shared"][name]).flatten(1)
        assert (change @ basis).norm() < 1e-3 * change.norm()
        assert_identical(after["memory"][name][:, : basis.shape[1]], basis)
    for name, rows in activity(method.network("1"), next(tasks[1].train.batches(48))[0], input_rows).items():
        assert held(rows, method.memory[name]) >= 0.903


def test_the_gpm_threshold_stops_short_of_one():
    method, _, _ = run("gpm", "mlp", threshold=0.5, threshold_step=1)
    assert 10 < method.memory["body.fc2.weight"].shape[1] < 24


def test_the_bmkp_penalty_has_the_gradient_of_its_gram_matrix_form():
    basis, weight = orthonormal(6, 2), torch.randn(6, 9, requires_grad=True)
    outside = weight - basis @ basis.T @ weight
    gram = basis @ basis.T + outside @ outside.T
    (expected,) = torch.autograd.grad(3 * gram.trace() / gram.sum(), weight)
    form = Spanned(completed(basis), weight)
    assert_close(form(weight), weight)
    form.coefficients.grad = torch.zeros(6, 9)
    with torch.no_grad():
        redundancy([(form, 2)], 3.0)()
    assert_close(form.basis @ form.coefficients.grad, expected)


def test_projecting_keeps_the_outputs_that_lie_in_the_basis():
    weight, x = torch.randn(8, 5), torch.randn(30, 2) @ torch.randn(2, 5)
    form = Spanned(extend(None, x @ weight.T, 0.9999), weight)
    assert form.coefficients.shape == (2, 5)
    assert_close(form.linear(weight, None, x), x @ weight.T, atol=1e-4, rtol=1e-4)
    assert_close(x @ form(weight).T, x @ weight.T, atol=1e-4, rtol=1e-4)


def test_bmkp_appends_to_its_output_bases_and_retrains_the_coefficients():
    method, tasks, (before, after) = run("bmkp")
    for name, working in method.memory.items():
        old, basis = before["shared"][f"{name}:basis"], after["shared"][f"{name}:basis"]
        assert_identical(basis[:, : old.shape[1]], old)
        assert_close(basis.T @ basis, torch.eye(basis.shape[1]))
        coefficients = method.tasks["1"][f"{name}:coefficients"]
        assert not torch.allclose(coefficients, basis.T @ working.flatten(1), atol=1e-3)
        assert method.ranks(method.tasks["1"])[name][0] == torch.linalg.matrix_rank(basis @ coefficients)
    assert method.trainer.updates == 2 * 2 * 4 * 3
    first = next(tasks[0].train.batches(48))[0]
    dense = nn.functional.conv2d(first, before["memory"]["body.conv1.weight"], padding=2).movedim(1, -1).flatten(0, 2)
    assert held(dense, before["shared"]["body.conv1.weight:basis"]) >= 0.96
