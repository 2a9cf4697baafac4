import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from halrp import Recipe, Trainer
from halrp.models.alexnet import Dropout, DropPool
from halrp.models.lenet_adaptive import pooled_by_products
from halrp.registry import find_model
from tests import toy


@pytest.mark.parametrize(
    ("name", "size", "published"),
    [
        ("lenet", 32, 2_995_620),
        ("alexnet", 32, 6_533_450),
        ("alexnet", 64, 23_310_666),
        ("resnet18", 32, 2_807_690),
        ("resnet18", 64, 2_838_410),
    ],
)
def test_parameter_counts_are_the_official_codes(name, size, published):
    shape = (3, size, size)
    network = Trainer(find_model(name, shape), shape, Recipe(), device="cpu").new_network(toy.task(0, classes=10))
    assert sum(parameter.numel() for parameter in network.parameters()) == published


def test_alexnets_pooling_evaluates_to_the_mean_over_all_dropout_masks():
    x, p, expected = torch.randn(3, 2, 5, 6, generator=torch.Generator().manual_seed(0)), 0.3, 0
    for kept in itertools.product((0, 1), repeat=4):
        mask = torch.tensor(kept).view(2, 2).repeat(3, 3)[:5]
        expected += math.prod(1 - p if bit else p for bit in kept) * F.max_pool2d((x * mask / (1 - p)).relu(), 2)
    torch.testing.assert_close(DropPool(p).eval()(x), expected)
    torch.manual_seed(0)
    trained = DropPool(p)(x.repeat(4001, 1, 1, 1)).view(-1, *expected.shape)
    torch.testing.assert_close(trained.mean(0), expected, atol=0.1, rtol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_alexnets_pooling_has_the_gradient_of_a_product_with_its_mask(layout):
    torch.manual_seed(0)
    x = torch.randn(40, 8, 31, 31).to(memory_format=layout).requires_grad_()
    dropped = x.clone()
    got = DropPool(0.3)(dropped)
    mask = dropped != 0
    assert float(mask.float().mean()) == pytest.approx(0.7, abs=0.005)
    expected = F.max_pool2d(x * mask / 0.7, 2).relu()
    upstream = torch.randn_like(got)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, upstream) for each in (got, expected)))


def test_alexnets_dropout_keeps_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(501, 199)
    values, counts = Dropout(0.2)(ones).unique(return_counts=True)
    assert values.tolist() == [0, 1.25]
    assert int(counts[0]) / ones.numel() == pytest.approx(0.2, abs=0.005)
    assert torch.equal(Dropout(0.2).eval()(ones), ones)


@pytest.mark.parametrize("size", [(4, 4), (7, 16), (13, 9)])
def test_pooling_by_products_is_torchs_adaptive_pooling(size):
    maps = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(pooled_by_products(maps), F.adaptive_avg_pool2d(maps, 8))
