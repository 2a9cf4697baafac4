import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from halrp import Group, Recipe
from halrp.training.muon import muon_step, orthogonalised
from halrp.training.optimization import Updater


@given(st.integers(1, 12), st.integers(1, 12), st.floats(1e-4, 1e4))
def test_directions_stay_and_all_singular_values_come_near_one(rows, columns, scale):
    torch.manual_seed(0)
    u, _, vt = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    core = u.T @ orthogonalised(u * torch.logspace(0, -1.5, len(vt)) * scale @ vt) @ vt.T
    assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)
    assert core.diag().min() > 0.65 and core.diag().max() < 1.25


@pytest.mark.parametrize(("shape", "bfloat16"), [((6, 2), False), ((128, 32), False), ((128, 32), True)])
def test_steps_equal_those_of_torchs_muon(shape, bfloat16):
    torch.manual_seed(0)
    ours = torch.randn(*shape, 3, 3)
    start, theirs, average = ours.flatten(1).clone(), nn.Parameter(ours.flatten(1).clone()), torch.zeros_like(ours)
    optimizer = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.3, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(5, *ours.shape):
        muon_step(ours, gradient, average, 0.1, 0.9, 0.3, bfloat16)
        theirs.grad = gradient.flatten(1).clone()
        optimizer.step()
    assert (ours.flatten(1) - theirs).norm() < 0.03 * (start - theirs).norm()  # torch iterates in bfloat16


def test_entries_without_a_gradient_stay():
    torch.manual_seed(0)
    kernel, free = torch.ones(4, 2, 3, 3), torch.rand(4, 2, 3, 3) < 0.5
    muon_step(kernel, torch.randn_like(kernel) * free, torch.zeros_like(kernel), 0.1, 0.9, 0.0)
    assert torch.equal(kernel != 1, free)


@pytest.mark.parametrize(
    ("shape", "l1", "hook", "same"),
    [
        ((4, 2, 3, 3), 0, None, False),
        ((4, 18), 0, None, True),
        ((4, 2, 3, 3), 0.1, None, True),
        ((4, 2, 3, 3), 0, int, True),
    ],
)
def test_all_but_plain_kernels_train_by_adamw(shape, l1, hook, same):
    results = []
    for optimizer in ("muon", "adamw"):
        torch.manual_seed(0)
        tensor = nn.Parameter(torch.randn(shape))
        tensor.grad = torch.randn(shape)
        Updater([Group([tensor], 0.1, l1)], Recipe(optimizer=optimizer), False, hook).update()
        results.append(tensor)
    assert torch.equal(*results) == same
