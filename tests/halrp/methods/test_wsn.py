import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from halrp.blocks.packing import pack_mask, pack_sparse, unpack_mask, unpack_sparse
from halrp.methods.wsn import Subnetwork, winners
from tests.halrp.methods.running import assert_identical, run


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=60), st.floats(0.01, 1))
def test_a_mask_has_exactly_the_largest_scores_even_when_they_tie(values, density):
    scores = torch.tensor(values, dtype=torch.float32)
    mask, count = winners(scores, density), max(1, round(density * len(values)))
    assert scores.tolist() == values and mask.sum() == count
    assert sorted(scores[mask == 1].abs().tolist()) == sorted(map(abs, values))[-count:]


def test_the_accelerators_form_of_the_mask_needs_no_values():
    assert winners(torch.empty(5, 4, device="meta"), 0.3).shape == (5, 4)


def test_gradients_skip_used_weights_and_reach_every_score():
    torch.manual_seed(0)
    weight, upstream, used = torch.randn(6, 5, requires_grad=True), torch.randn(6, 5), torch.rand(6, 5) < 0.5
    form = Subnetwork(torch.randn(6, 5), used, 0.4)
    (form(weight) * upstream).sum().backward()
    mask = form.scores.abs() >= form.scores.abs().flatten().topk(12).values[-1]
    assert_close(weight.grad, upstream * mask * ~used)
    assert_close(form.scores.grad, upstream * weight * form.scores.sign())
    assert form.scores.grad.all()


def test_used_weights_never_change_and_are_the_union_of_the_masks():
    method, _, states = run("wsn", steps=3, density=0.3, weight_decay=0.1)
    for name, weight in method.network("0").weights().items():
        masks = torch.stack([unpack_mask(own[f"{name}:mask"], weight.shape) for own in method.tasks.values()])
        assert masks.flatten(1).sum(1).tolist() == [round(0.3 * weight.numel())] * 3
        assert_identical(unpack_mask(method.shared[f"{name}:where"], weight.shape), masks.any(0))
        assert masks.any(0).sum() > masks[0].sum()
        first, last = (unpack_sparse(name, state["shared"], weight.shape) for state in states[::2])
        assert_identical(last * masks[0], first)


def test_inference_counts_the_used_weights_and_a_bit_per_weight():
    method, _, _ = run("wsn", "mlp", steps=1, density=0.25)
    weights, size = 108 * 24 + 24 * 24, method.size()
    small = 2 * 3 * 24 + 25 * 3  # biases, norm layers, head
    assert size.parameters == weights // 4 + small
    assert size.stored_bytes == 4 * size.parameters + 2 * weights // 8 + 2 * (2 * 24 * 4 + 8)  # masks, statistics
    assert size.learning_parameters == 2 * weights + small


@pytest.mark.parametrize(("kept", "nbytes"), [(0, 0), (3, 12), (40, 38), (301, 38)])
def test_sparse_tensors_come_back_whole_from_the_smaller_form(kept, nbytes):
    dense, keep = torch.randn(7, 43), (torch.randperm(301) < kept).view(7, 43)
    assert pack_mask(keep).nbytes == nbytes
    assert_identical(unpack_sparse("w", pack_sparse("w", dense, keep), dense.shape), dense * keep)
