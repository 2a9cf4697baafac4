"""The benchmarks, as far as they are known without their data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DEMO = "pmnist-5k"
CUSTOM = "custom"

_ONE_MODEL = {"methods": ["halrp_plus"], "orders": ["A"], "seeds": [0], "fractions": [1.0]}


@dataclass(frozen=True)
class Benchmark:
    model: str  # its own network
    tasks: int | None = None  # how many it has, unless the data decides
    shape: tuple[int, int, int] = (3, 32, 32)  # of a network's input, unless the model or the user asks for another
    dealt: bool = False  # whether any of its classes could go to any task, so that `data.class_seed` applies
    permuted: bool = False  # whether its tasks are the same images under different transforms
    recipe: str = "paper"
    sweep: Mapping[str, Any] = field(default_factory=dict)  # where its defaults differ from the schema's


BENCHMARKS = {
    DEMO: Benchmark("mlp", 10, (1, 28, 28), permuted=True, sweep={"methods": ["halrp_plus", "halrp", "stl"]}),
    "pmnist": Benchmark("lenet", 10, permuted=True),
    "cifar100-split": Benchmark("lenet", 10, dealt=True),
    "cifar100-superclass": Benchmark("lenet", 20),
    "five-datasets": Benchmark("alexnet", 5),
    "omniglot-rotation": Benchmark("lenet_wide", 100, (1, 32, 32), dealt=True),
    "tinyimagenet-20": Benchmark("alexnet", 20, (3, 64, 64), dealt=True),
    "tinyimagenet-40": Benchmark("alexnet", 40, (3, 64, 64), dealt=True),
    "mixed-domains": Benchmark("lenet_adaptive", 6, recipe="best", sweep=_ONE_MODEL),
    CUSTOM: Benchmark("lenet_adaptive", dealt=True, recipe="best", sweep=_ONE_MODEL),
}
