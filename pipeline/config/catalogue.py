"""The benchmarks, as far as they are known without their data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Benchmark:
    model: str  # its own network
    tasks: int | None = None  # how many it has, unless the data decides


BENCHMARKS = {
    "pmnist-5k": Benchmark("mlp", 10),
    "pmnist": Benchmark("lenet", 10),
    "cifar100-split": Benchmark("lenet", 10),
    "cifar100-superclass": Benchmark("lenet", 20),
    "five-datasets": Benchmark("alexnet", 5),
    "omniglot-rotation": Benchmark("lenet_wide", 100),
    "tinyimagenet-20": Benchmark("alexnet", 20),
    "tinyimagenet-40": Benchmark("alexnet", 40),
    "custom": Benchmark("lenet"),
}
