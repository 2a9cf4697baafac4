import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from halrp.kernels.convolution import use_routes
from halrp.kernels.norm_pool import NormPool
from halrp.kernels.patches import patch_conv2d
from halrp.kernels.pixel_pairs import paired_conv2d
from halrp.kernels.pointwise import use_pointwise
from halrp.kernels.spectral import spectral_conv2d
from halrp.models import lenet


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def assert_as_direct(convolve, size, kernel, padding, channels, with_bias):
    assume(all(n + 2 * p >= k for n, p, k in zip(size, padding, kernel, strict=True)))
    torch.manual_seed(0)
    shapes = [(3, channels[0], *size), (channels[1], channels[0], *kernel), (channels[1],)]
    leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes[: 2 + with_bias]]
    x, weight, bias = [*leaves, None][:3]
    ours, direct = convolve(x, weight, bias, padding), F.conv2d(x, weight, bias, padding=padding)
    assert_close(ours, direct)
    upstream = torch.randn_like(direct)
    assert_close(torch.autograd.grad(ours, leaves, upstream), torch.autograd.grad(direct, leaves, upstream))


@given(pairs(1, 11), pairs(1, 5), pairs(0, 4), pairs(1, 4), st.booleans())
def test_spectral_convolution_and_its_gradients_equal_the_direct_ones(size, kernel, padding, channels, with_bias):
    padding = tuple(min(p, k - 1) for p, k in zip(padding, kernel, strict=True))
    assert_as_direct(spectral_conv2d, size, kernel, padding, channels, with_bias)


@given(pairs(1, 9), pairs(1, 5), pairs(0, 5), pairs(1, 4), st.booleans())
def test_convolution_by_patches_and_its_gradients_equal_the_direct_ones(size, kernel, padding, channels, with_bias):
    assert_as_direct(patch_conv2d, size, kernel, padding, channels, with_bias)


@given(pairs(1, 7), pairs(1, 3), pairs(0, 2), pairs(1, 4), st.booleans())
def test_convolution_on_pixel_pairs_and_its_gradients_equal_the_direct_ones(size, kernel, padding, channels, with_bias):
    size = (size[0], 2 * size[1])
    kernel = (kernel[0], 2 * kernel[1] - 1)
    padding = (padding[0], 2 * padding[1])
    assert_as_direct(paired_conv2d, size, kernel, padding, channels, with_bias)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 30, 27)])
@pytest.mark.parametrize("training", [True, False])
def test_lenet_on_its_fast_routes_is_the_lenet_of_float64(shape, training):
    torch.manual_seed(0)
    fast = lenet.build(shape)[:4].train(training)
    plain = copy.deepcopy(fast).double()
    use_routes(fast)
    x = torch.randn(33, *shape)
    got, expected = fast(x.to(memory_format=torch.channels_last)), plain(x.double())
    assert_close(got, expected.float(), atol=1e-4, rtol=0)
    assert got.is_contiguous(memory_format=torch.channels_last)
    gradients = [
        nn.utils.parameters_to_vector(map(torch.flatten, torch.autograd.grad(y.square().sum(), list(net.parameters()))))
        for y, net in ((got, fast), (expected, plain))
    ]
    assert torch.dist(*gradients) < 1e-2 * gradients[1].norm()  # rounding may choose the other of two close maxima


@pytest.mark.parametrize(
    "options", [{}, {"stride": 2}, {"dilation": 2}, {"groups": 4}, {"padding_mode": "reflect"}, {"padding": "same"}]
)
def test_every_kind_of_convolution_keeps_its_values(options):
    torch.manual_seed(0)
    plain = nn.Conv2d(64, 128, 5, **{"padding": 2} | options)
    fast = copy.deepcopy(plain)
    use_routes(fast)
    x = torch.randn(32, 64, 12, 12).to(memory_format=torch.channels_last)
    assert_close(fast(x), plain(x), atol=2e-5, rtol=0)


@given(pairs(1, 9), pairs(1, 3), st.integers(1, 2))
def test_a_narrow_strided_pointwise_convolution_has_the_plain_gradients(size, stride, groups):
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 8, 1, stride, groups=groups)
    ours = copy.deepcopy(plain)
    use_pointwise(ours)
    x = torch.randn(16, 4, *size)
    plain(x).square().sum().backward()
    ours(x.to(memory_format=torch.channels_last)).square().sum().backward()
    assert_close(ours.weight.grad, plain.weight.grad, atol=1e-2, rtol=1e-4)


@given(pairs(2, 9), st.integers(2, 5), st.booleans(), st.sampled_from([0.1, None]), st.booleans(), st.booleans())
def test_norm_pool_equals_the_three_layers(size, channels, negative_scale, momentum, frozen, pixel_by_pixel):
    torch.manual_seed(0)
    ours, norm = NormPool(channels, momentum=momentum), nn.BatchNorm2d(channels, momentum=momentum)
    with torch.no_grad():
        ours.weight.uniform_(0.5, 2)[0] *= -1 if negative_scale else 1
        ours.bias.normal_()
    norm.load_state_dict(ours.state_dict())
    x = (3 + 2 * torch.randn(4, channels, *size)).to(memory_format=torch.channels_last)
    if pixel_by_pixel:
        x = x.permute(2, 3, 0, 1).contiguous().permute(2, 3, 0, 1)
    inputs = [] if frozen else [x.requires_grad_()]
    for training in (True, True, False):
        got, expected = ours.train(training)(x), F.max_pool2d(norm.train(training)(x).relu(), 2)
        upstream = torch.randn_like(expected)
        assert_close(got, expected, atol=1e-4, rtol=1e-4)
        assert_close(
            torch.autograd.grad(got, [*inputs, *ours.parameters()], upstream),
            torch.autograd.grad(expected, [*inputs, *norm.parameters()], upstream),
            atol=1e-4,
            rtol=1e-4,
        )
        assert_close(ours.state_dict(), norm.state_dict())
    assert_close(ours(x.detach()), expected, atol=1e-4, rtol=1e-4)


def test_norm_pool_in_bfloat16_rounds_the_float32_result():
    x = torch.randn(4, 3, 6, 6, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = F.max_pool2d(nn.BatchNorm2d(3)(x.float()).relu(), 2)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(NormPool(3)(x.to(memory_format=torch.channels_last)), expected.bfloat16())
