"""A benchmark is a list of tasks over one or more sources."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from halrp.errors import InputError
from pipeline import workspace
from pipeline.config.catalogue import BENCHMARKS
from pipeline.data import custom, mixed_domains, pixels, published
from pipeline.data.decoding import allocate
from pipeline.data.pixels import Fields
from pipeline.data.source import Source
from pipeline.data.tasks import Prepared, check_task, dealt, define_task
from pipeline.digests.content import digest

if TYPE_CHECKING:
    from pipeline.config.schema import Data

_FIVE_DATASETS: dict[str, Callable[[Path], Source]] = {
    "cifar10": published.cifar10,
    "mnist": published.mnist,
    "svhn": published.svhn,
    "fashion_mnist": published.fashion_mnist,
    "notmnist": published.notmnist,
}


def _root(data: Data) -> Path:
    return workspace.source(data.root)


def _all_tasks(data: Data) -> int:
    count = BENCHMARKS[data.benchmark].tasks
    assert count
    return count


def _count(data: Data) -> int:
    return data.tasks or _all_tasks(data)


def _permuted(data: Data, source: Source, wanted: Fields) -> Prepared:
    transforms = [pixels.MNIST | wanted | {"permutation": seed} for seed in range(_count(data))]
    return Prepared({"mnist": source}, [define_task("mnist", source, range(10), each) for each in transforms])


def _pmnist_5k(data: Data, wanted: Fields) -> Prepared:
    return _permuted(data, published.mnist_5k(), wanted)


def _pmnist(data: Data, wanted: Fields) -> Prepared:
    return _permuted(data, published.mnist(_root(data), pixels.GREY), {"channels": 3} | wanted)


def _consecutive(data: Data, key: str, source: Source, labels: list[int], size: int, transform: Fields) -> Prepared:
    count = _count(data)
    if len(labels) < count * size:
        raise InputError(
            f"{source.inputs[0]} has {len(labels)} classes, and {count} tasks need {count * size}. "
            "Delete it to have it downloaded again, or set data.tasks."
        )
    labels = dealt(labels, data.class_seed)
    blocks = [labels[task * size : (task + 1) * size] for task in range(count)]
    return Prepared({key: source}, [define_task(key, source, block, transform) for block in blocks])


def _cifar100_split(data: Data, wanted: Fields) -> Prepared:
    source = published.cifar100(_root(data))
    size = 100 // _all_tasks(data)
    return _consecutive(data, "cifar100", source, list(range(100)), size, pixels.CIFAR100 | wanted)


def _cifar100_superclass(data: Data, wanted: Fields) -> Prepared:
    source = published.cifar100(_root(data))
    labels = source.arrays["train_labels"]
    superclasses = source.arrays["train_superclasses"]
    members = [np.unique(labels[superclasses == superclass]) for superclass in range(_count(data))]
    if len(np.unique(np.concatenate(members))) != 5 * len(members) or any(len(each) != 5 for each in members):
        raise InputError(f"{source.inputs[0]}: 'coarse_label' must put the classes in 20 groups of 5.")
    tasks = [define_task("cifar100", source, each, pixels.CIFAR100 | wanted) for each in members]
    return Prepared({"cifar100": source}, tasks)


def _five_datasets(data: Data, wanted: Fields) -> Prepared:
    names = list(_FIVE_DATASETS)[: _count(data)]
    sources = {name: _FIVE_DATASETS[name](_root(data)) for name in names}
    tasks = [define_task(name, sources[name], range(10), pixels.FIVE_DATASETS[name] | wanted, name) for name in names]
    return Prepared(sources, tasks)


def _omniglot(data: Data, wanted: Fields) -> Prepared:
    source = published.omniglot(_root(data))
    return _consecutive(data, "omniglot", source, list(range(len(source.classes))), 12, pixels.OMNIGLOT | wanted)


def _tiny_imagenet(data: Data, wanted: Fields) -> Prepared:
    source = published.tiny_imagenet(_root(data))
    size = 200 // _all_tasks(data)
    stanford = np.argsort(source.classes).tolist()
    present = set(np.unique(source.arrays["train_labels"]))
    labels = [label for label in stanford if label in present]
    used = _count(data) * size
    if dealt(labels, data.class_seed)[:used] != dealt(stanford, data.class_seed)[:used]:
        note = f"{source.inputs[0]} has {len(labels)} of the 200 classes: these are not the published tasks."
        source = replace(source, notes=(note,))
    return _consecutive(data, "tiny-imagenet", source, labels, size, pixels.IMAGENET | wanted)


def _mixed_domains(data: Data, wanted: Fields) -> Prepared:
    return mixed_domains.build(_root(data), _count(data), pixels.CIFAR100 | wanted)


# Each is given the size and normalisation that the model and the user want.
_BUILDERS: dict[str, Callable[[Data, Fields], Prepared]] = {
    "pmnist-5k": _pmnist_5k,
    "pmnist": _pmnist,
    "cifar100-split": _cifar100_split,
    "cifar100-superclass": _cifar100_superclass,
    "five-datasets": _five_datasets,
    "omniglot-rotation": _omniglot,
    "tinyimagenet-20": _tiny_imagenet,
    "tinyimagenet-40": _tiny_imagenet,
    "mixed-domains": _mixed_domains,
    "custom": custom.build,
}


def _check_count(data: Data, tasks: int | None) -> None:
    if data.tasks and tasks and data.tasks > tasks:
        raise InputError(f"data.tasks: {data.tasks} is more than the {tasks} of {data.benchmark}.")


def _in_colour(source: Source) -> Source:
    arrays = dict(source.arrays)
    for name in ("train_images", "test_images"):
        if arrays[name].shape[1:] != pixels.COLOUR.shape:
            arrays[name] = allocate(len(arrays[name]), pixels.COLOUR.shape)
            arrays[name][:] = source.arrays[name]
    return replace(source, arrays=arrays, digest=digest(source.digest, "RGB"), reading=pixels.COLOUR)


def _preprocessed_alike(prepared: Prepared, wanted: Fields) -> Prepared:
    """Where each data set has its own channels and normalisation, those would give the task away."""
    sources = {key: _in_colour(source) for key, source in prepared.sources.items()}
    transform = pixels.CIFAR100 | wanted
    tasks = [
        define_task(task.source, sources[task.source], task.labels, transform, task.name) for task in prepared.tasks
    ]
    return Prepared(sources, tasks)


def load_benchmark(data: Data, model: str | None = None, scenario: str = "task") -> Prepared:
    """Download and decode what is missing, and list the tasks, with the inputs that `model` asks for."""
    _check_count(data, BENCHMARKS[data.benchmark].tasks)
    wanted = pixels.wanted_by(model, data)
    prepared = _BUILDERS[data.benchmark](data, wanted)
    if scenario == "class" and len(prepared.sources) > 1:
        prepared = _preprocessed_alike(prepared, wanted)
    _check_count(data, len(prepared.tasks))
    prepared = replace(prepared, tasks=prepared.tasks[: data.tasks])
    for task in prepared.tasks:
        check_task(task, prepared.sources[task.source])
    return prepared
