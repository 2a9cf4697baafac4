"""A benchmark is a list of tasks over one or more sources."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from halrp.errors import InputError
from halrp.registry import find_model
from pipeline import workspace
from pipeline.config.catalogue import BENCHMARKS
from pipeline.config.schema import Config
from pipeline.console import console
from pipeline.data import custom, published
from pipeline.data.source import Source
from pipeline.data.tasks import CIFAR100, Prepared, check_task, define_task

Fields = dict[str, Any]  # of a transform

MNIST = {"mean": [0.1307], "std": [0.3081]}
OMNIGLOT = {"mean": [0.919], "std": [0.226]}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
FIVE_DATASETS: dict[str, tuple[Callable[..., Source], Fields]] = {
    "cifar10": (published.cifar10, {"mean": [0.491, 0.482, 0.447], "std": [0.247, 0.243, 0.262]}),
    "mnist": (published.mnist, {"mean": [0.100], "std": [0.275], "channels": 3}),
    "svhn": (published.svhn, {"mean": [0.438, 0.444, 0.473], "std": [0.198, 0.201, 0.197]}),
    "fashion_mnist": (published.fashion_mnist, {"mean": [0.219], "std": [0.332], "channels": 3}),
    "notmnist": (published.notmnist, {"mean": [0.425], "std": [0.450], "channels": 3}),
}


def _permuted(source: Source, transform: Fields) -> Prepared:
    tasks = [define_task("mnist", source, range(10), MNIST | transform | {"permutation": seed}) for seed in range(10)]
    return Prepared({"mnist": source}, tasks)


def _pmnist_5k(config: Config, stated: Fields) -> Prepared:
    return _permuted(published.mnist_5k(), stated)


def _pmnist(config: Config, stated: Fields) -> Prepared:
    return _permuted(published.mnist(workspace.source(config.data.root), published.GREY), {"channels": 3} | stated)


def _cifar100(config: Config, stated: Fields, by_superclass: bool) -> Prepared:
    source = published.cifar100(workspace.source(config.data.root))
    groups = list(np.arange(100).reshape(10, 10))
    if by_superclass:
        labels, superclasses = source.arrays["train_labels"], source.arrays["train_superclasses"]
        groups = [np.unique(labels[superclasses == group]) for group in range(20)][: config.data.tasks]
        if len(np.unique(np.concatenate(groups))) != 5 * len(groups) or any(len(group) != 5 for group in groups):
            raise InputError(f"{source.inputs[0]}: 'coarse_label' must put the classes in 20 groups of 5.")
    tasks = [define_task("cifar100", source, group, CIFAR100 | stated) for group in groups]
    return Prepared({"cifar100": source}, tasks)


def _five_datasets(config: Config, stated: Fields) -> Prepared:
    root, names = workspace.source(config.data.root), list(FIVE_DATASETS)[: config.data.tasks]
    sources = {name: FIVE_DATASETS[name][0](root) for name in names}
    tasks = [define_task(name, sources[name], range(10), FIVE_DATASETS[name][1] | stated, name) for name in names]
    return Prepared(sources, tasks)


def _consecutive(key: str, source: Source, labels: list[int], tasks: int, size: int, transform: Fields) -> Prepared:
    if len(labels) < tasks * size:
        raise InputError(
            f"{source.inputs[0]} has {len(labels)} classes, and {tasks} tasks need {tasks * size}. "
            "Delete it to have it downloaded again, or set data.tasks."
        )
    blocks = [labels[task * size : (task + 1) * size] for task in range(tasks)]
    return Prepared({key: source}, [define_task(key, source, block, transform) for block in blocks])


def _omniglot(config: Config, stated: Fields) -> Prepared:
    source = published.omniglot(workspace.source(config.data.root))
    labels = list(range(len(source.classes)))
    return _consecutive("omniglot", source, labels, config.data.tasks or 100, 12, OMNIGLOT | stated)


def _tiny_imagenet(config: Config, stated: Fields, tasks: int) -> Prepared:
    source = published.tiny_imagenet(workspace.source(config.data.root))
    size, tasks = 200 // tasks, config.data.tasks or tasks
    stanford, present = np.argsort(source.classes).tolist(), set(np.unique(source.arrays["train_labels"]))
    labels = [label for label in stanford if label in present]
    prepared = _consecutive("tiny-imagenet", source, labels, tasks, size, IMAGENET | stated)
    if labels[: tasks * size] != stanford[: tasks * size]:
        console.print(f"{source.inputs[0]} has {len(labels)} of the 200 classes: these are not the published tasks.")
    return prepared


# Each is given what the model states about its inputs.
_BUILDERS: dict[str, Callable[[Config, Fields], Prepared]] = {
    "pmnist-5k": _pmnist_5k,
    "pmnist": _pmnist,
    "cifar100-split": partial(_cifar100, by_superclass=False),
    "cifar100-superclass": partial(_cifar100, by_superclass=True),
    "five-datasets": _five_datasets,
    "omniglot-rotation": _omniglot,
    "tinyimagenet-20": partial(_tiny_imagenet, tasks=20),
    "tinyimagenet-40": partial(_tiny_imagenet, tasks=40),
    "custom": custom.build,
}


def _stated_by_model(config: Config) -> Fields:
    """The image size and normalisation that a user's model asks for, on its callable or on the module."""
    if not config.model or ":" not in config.model:
        return {}
    from halrp.inputs import stated_inputs

    build = find_model(config.model, ())
    stated = stated_inputs(getattr(build, "func", build))
    side = config.data.image_size or stated.get("size", custom.DEFAULT_SIZE)
    try:
        model = find_model(config.model, (3, side, side))()
    except Exception:  # planning builds it for the data's own shape, and reports what fails there
        return stated
    return stated | stated_inputs(model)


def _check_count(config: Config, tasks: int | None) -> None:
    if config.data.tasks and tasks and config.data.tasks > tasks:
        raise InputError(f"data.tasks: {config.data.tasks} is more than the {tasks} of {config.data.benchmark}.")


def prepare(config: Config) -> Prepared:
    """Download and decode what is missing, and list the tasks."""
    benchmark = BENCHMARKS[config.data.benchmark]
    _check_count(config, benchmark.tasks)
    prepared = _BUILDERS[config.data.benchmark](config, _stated_by_model(config))
    _check_count(config, len(prepared.tasks))
    prepared = replace(prepared, tasks=prepared.tasks[: config.data.tasks])
    for task in prepared.tasks:
        check_task(task, prepared.sources[task.source])
    return prepared
