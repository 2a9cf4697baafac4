"""A benchmark is a list of tasks over one or more sources."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from halrp.errors import InputError
from pipeline import workspace
from pipeline.data import published
from pipeline.data.source import Source

if TYPE_CHECKING:
    from pipeline.config import Config

CIFAR100 = {"mean": [0.507, 0.487, 0.441], "std": [0.267, 0.256, 0.276]}
MNIST = {"mean": [0.1307], "std": [0.3081]}


@dataclass(frozen=True)
class TaskDefinition:
    """Output i of the task's head stands for the source's label `labels[i]`, which is called `classes[i]`."""

    source: str
    labels: list[int]
    classes: list[str]
    transform: dict[str, Any]  # the fields of `halrp.Transform`


@dataclass(frozen=True)
class Prepared:
    sources: dict[str, Source]
    tasks: list[TaskDefinition]  # a task's identity is its place in this list

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of a network's input."""
        _, height, width, channels = self.sources[self.tasks[0].source].arrays["train_images"].shape
        return self.tasks[0].transform.get("channels") or channels, height, width


@dataclass(frozen=True)
class Benchmark:
    model: str  # its own network
    build: "Callable[[Config], Prepared]"


def _task(name: str, source: Source, labels: Iterable[int], transform: dict[str, Any]) -> TaskDefinition:
    labels = [int(label) for label in labels]
    return TaskDefinition(name, labels, [source.classes[label] for label in labels], transform)


def _permuted(source: Source, **transform: Any) -> Prepared:
    tasks = [_task("mnist", source, range(10), MNIST | transform | {"permutation": seed}) for seed in range(10)]
    return Prepared({"mnist": source}, tasks)


def _pmnist_5k(config: "Config") -> Prepared:
    return _permuted(published.mnist_5k())


def _pmnist(config: "Config") -> Prepared:
    return _permuted(published.mnist(workspace.source(config.data.root)), channels=3)


def _cifar100(config: "Config", by_superclass: bool) -> Prepared:
    source = published.cifar100(workspace.source(config.data.root))
    labels, superclasses = source.arrays["train_labels"], source.arrays["train_superclasses"]
    groups = [np.unique(labels[superclasses == group]) for group in range(20)]
    if sorted(np.concatenate(groups)) != list(range(100)) or any(len(group) != 5 for group in groups):
        raise InputError(f"{source.inputs[0]}: 'coarse_label' must put the classes in 20 groups of 5.")
    groups = groups if by_superclass else list(np.arange(100).reshape(10, 10))
    return Prepared({"cifar100": source}, [_task("cifar100", source, group, CIFAR100) for group in groups])


BENCHMARKS = {
    "pmnist-5k": Benchmark("mlp", _pmnist_5k),
    "pmnist": Benchmark("lenet", _pmnist),
    "cifar100-split": Benchmark("lenet", partial(_cifar100, by_superclass=False)),
    "cifar100-superclass": Benchmark("lenet", partial(_cifar100, by_superclass=True)),
}


def prepare(config: "Config") -> Prepared:
    """Download and decode what is missing, and list the tasks."""
    prepared, wanted = BENCHMARKS[config.data.benchmark].build(config), config.data.tasks
    if wanted and wanted > len(prepared.tasks):
        raise InputError(f"data.tasks: {wanted} is more than the {len(prepared.tasks)} of {config.data.benchmark}.")
    return replace(prepared, tasks=prepared.tasks[:wanted])
