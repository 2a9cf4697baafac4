import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from halrp.kernels import products
from halrp.kernels.products import linear, product, use_onednn
from halrp.kernels.spectral import spectral_conv2d

LAYOUTS = {
    "rows": lambda m: m,
    "columns": lambda m: m.T.contiguous().T,
    "with gaps": lambda m: m.repeat_interleave(2, 1)[:, ::2],
    "repeated": lambda m: m[:1].expand_as(m),
}
sizes = st.integers(1, 20)
layouts = st.sampled_from(list(LAYOUTS))
with_fixture = settings(
    max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
)


@pytest.fixture
def calls(monkeypatch):
    """Sends products of every size to oneDNN, whatever the processor, and lists them."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    assert products._has_operator()
    seen = []
    onednn_product = products._onednn_product

    def listed(a, b):
        seen.append((len(a), *b.shape))
        return onednn_product(a, b)

    monkeypatch.setattr(products, "_onednn_product", listed)
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "_LEAST_MULTIPLICATIONS", 1)
    torch.manual_seed(0)
    return seen


def assert_as_in_float64(ours, stock, *operands):
    """The values and the gradients."""
    leaves = [each.requires_grad_() for each in operands]
    found = ours(*leaves)
    expected = stock(*(each.double() for each in leaves))
    upstream = torch.randn_like(found)
    assert_close(found, expected.float(), atol=1e-4, rtol=1e-5)
    gradients = [torch.autograd.grad(output, leaves, upstream.to(output.dtype)) for output in (found, expected)]
    assert_close(*gradients, atol=1e-4, rtol=1e-5)


@with_fixture
@given(sizes, sizes, sizes, layouts, layouts)
def test_a_product_is_right_for_operands_of_any_layout(calls, rows, inner, columns, left, right):
    calls.clear()
    a = LAYOUTS[left](torch.randn(rows, inner))
    b = LAYOUTS[right](torch.randn(inner, columns))
    assert_as_in_float64(product, torch.matmul, a, b)
    assert len(calls) == 3


@pytest.mark.parametrize("shape", [(7,), (5, 7), (2, 3, 7)])
@pytest.mark.parametrize("bias", [[], [4]], ids=["no bias", "bias"])
def test_a_linear_layer_is_right_and_its_output_may_be_changed_in_place(calls, shape, bias):
    operands = [torch.randn(shape), torch.randn(4, 7), *map(torch.randn, bias)]
    assert_as_in_float64(lambda *each: linear(*each).relu_(), lambda *each: F.linear(*each).relu(), *operands)
    assert len(calls) == 3


def test_the_fourier_route_is_right_through_onednn(calls):
    assert_as_in_float64(
        lambda *each: spectral_conv2d(*each, (2, 1)),
        lambda *each: F.conv2d(*each, padding=(2, 1)),
        torch.randn(3, 2, 7, 6),
        torch.randn(4, 2, 5, 3),
        torch.randn(4),
    )
    assert calls


def test_a_frozen_weight_gets_no_gradient_and_a_trained_one_gets_it_in_its_own_layout(calls):
    x = torch.randn(5, 7, requires_grad=True)
    weight = torch.randn(4, 7)
    linear(x, weight).sum().backward()
    assert calls == [(5, 7, 4), (5, 4, 7)]
    (gradient,) = torch.autograd.grad(linear(x, weight.requires_grad_()).sum(), weight)
    assert gradient.is_contiguous()


def test_second_derivatives_autocast_torch_func_and_export_work_as_for_the_stock_layer(calls):
    stock = nn.Linear(7, 4)
    ours = copy.deepcopy(stock)
    use_onednn(ours)
    x = torch.randn(5, 7, requires_grad=True)

    def second_derivative(layer):
        (first,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), layer.weight)

    assert_close(second_derivative(ours), second_derivative(stock))
    assert calls
    calls.clear()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(x), stock(x))
    assert_close(torch.func.jacrev(ours)(x), torch.func.jacrev(stock)(x))
    assert_close(torch.export.export(ours, (x,)).module()(x), stock(x))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        ours(torch.randn(5, 6))
    assert not calls


@pytest.mark.parametrize("operator", [lambda a, b: a.no_such_operator(b), lambda a, b: a @ b + 1])
def test_an_operator_that_is_missing_or_wrong_is_not_used(operator, monkeypatch):
    monkeypatch.setattr(products, "has_slow_mkl", lambda: True)
    monkeypatch.setattr(products, "_onednn_product", operator)
    monkeypatch.setattr(products, "prefers_onednn", products.prefers_onednn.__wrapped__)
    a, b = torch.randn(2, 200, 200)
    assert torch.equal(product(a, b), a @ b)


@pytest.mark.parametrize(
    ("vendor", "capability", "slow"),
    [("AuthenticAMD", "AVX512", True), ("AuthenticAMD", "AVX2", False), ("GenuineIntel", "AVX512", False)],
)
def test_the_processor_decides(vendor, capability, slow, monkeypatch):
    monkeypatch.setattr(products, "cpu_info", lambda: {"vendor_id": vendor})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert products.has_slow_mkl() is slow
