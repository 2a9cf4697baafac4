import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from halrp import Recipe, Trainer
from halrp.models.alexnet import DropPool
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


@pytest.mark.parametrize("size", [(4, 4), (7, 16), (13, 9)])
def test_pooling_by_products_is_torchs_adaptive_pooling(size):
    maps = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(pooled_by_products(maps), F.adaptive_avg_pool2d(maps, 8))
