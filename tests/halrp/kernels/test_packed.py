import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from halrp.kernels import packed
from halrp.lowrank.perturbation import Perturbation

pytestmark = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")
sizes = st.integers(1, 20)


@given(sizes, sizes, sizes, st.sampled_from([0, 3]))
def test_a_packed_weight_gives_the_plain_product_and_gradient_for_any_number_of_rows(rows, inputs, outputs, more):
    torch.manual_seed(0)
    weight = torch.randn(outputs, inputs)
    x = torch.randn(inputs, rows + more).T.requires_grad_()
    got, expected = packed.Packed(weight, rows).linear(x), F.linear(x, weight)
    upstream = torch.randn(outputs).expand_as(expected)
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(each, x, upstream) for each in (got, expected)))


@pytest.mark.parametrize("frozen", [True, False])
def test_a_perturbation_packs_a_large_base_only_if_it_is_frozen(frozen, monkeypatch):
    monkeypatch.setattr(packed, "_prefers_packing", lambda: True)
    torch.manual_seed(0)
    base = (torch.randn(1100, 1000) / 30).requires_grad_(not frozen)
    form = Perturbation(torch.rand(1100), torch.rand(1000), torch.randn(1100, 2), torch.randn(1000, 2) / 30)
    x = torch.randn(8, 1000)
    leaves = [*form.parameters()] + ([] if frozen else [base])
    got, expected = form.linear(base, None, x), F.linear(x, form(base))
    assert (form._packed is not None) == frozen
    assert_close(got, expected, atol=1e-4, rtol=0)
    upstream = torch.randn_like(got)
    assert_close(*(torch.autograd.grad(each, leaves, upstream) for each in (got, expected)), atol=1e-3, rtol=1e-4)
