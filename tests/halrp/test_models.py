import pytest

from halrp import Recipe, Trainer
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
