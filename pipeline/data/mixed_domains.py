"""`mixed-domains`: six small tasks that differ in kind, as one source, so that all share one preprocessing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from halrp.errors import InputError
from pipeline.data import pixels, published
from pipeline.data.readers.omniglot import ROTATIONS
from pipeline.data.source import Arrays, Source, make_source
from pipeline.data.tasks import Prepared, define_task

PER_CLASS = 50  # in each split. A validation share of 0.2 leaves 40 of the training images


def _all_classes(source: Source) -> list[int]:
    return list(range(len(source.classes)))


def _of_superclasses(source: Source, superclasses: tuple[int, ...]) -> list[int]:
    rows = np.isin(source.arrays["train_superclasses"], superclasses)
    return np.unique(source.arrays["train_labels"][rows]).tolist()


def _korean(source: Source) -> list[int]:
    return [label for label, name in enumerate(source.classes) if name.startswith("Korean/")]


@dataclass(frozen=True)
class _Domain:
    load: Callable[[Path], Source]
    labels: Callable[[Source], list[int]] = _all_classes
    step: int = 1  # between the rows that count


_DOMAINS = {
    "people_and_trees": _Domain(published.cifar100, partial(_of_superclasses, superclasses=(14, 17))),
    "aquatic_animals": _Domain(published.cifar100, partial(_of_superclasses, superclasses=(0, 1))),
    "korean": _Domain(published.omniglot, _korean, step=ROTATIONS),
    "notmnist": _Domain(published.notmnist),
    "fashion_mnist": _Domain(published.fashion_mnist),
    "mnist": _Domain(published.mnist),
}


def _sample(source: Source, split: str, labels: list[int], step: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's first images in the file's order, as RGB, and their places in the ascending `labels`."""
    all_labels = source.arrays[f"{split}_labels"]
    rows = np.sort(np.concatenate([np.flatnonzero(all_labels == label)[::step][:PER_CLASS] for label in labels]))
    images = np.broadcast_to(source.arrays[f"{split}_images"][rows], (len(rows), *pixels.COLOUR.shape))
    return images, np.searchsorted(labels, all_labels[rows])


def build(root: Path, count: int, transform: pixels.Fields) -> Prepared:
    """The first `count` tasks."""
    classes: list[str] = []
    inputs: list[Path] = []
    tasks: dict[str, range] = {}
    parts: dict[str, list[np.ndarray]] = {}
    for name, domain in list(_DOMAINS.items())[:count]:
        source = domain.load(root)
        labels = domain.labels(source)
        if not labels:
            raise InputError(f"{source.inputs[0]} has none of the classes of the task {name}.")
        for split in ("train", "test"):
            images, places = _sample(source, split, labels, domain.step)
            parts.setdefault(f"{split}_images", []).append(images)
            parts.setdefault(f"{split}_labels", []).append(places + len(classes))
        tasks[name] = range(len(classes), len(classes) + len(labels))
        classes += [source.classes[label] for label in labels]
        inputs += source.inputs
    arrays: Arrays = {key: np.ascontiguousarray(np.concatenate(each)) for key, each in parts.items()}
    mixed = make_source((classes, arrays), tuple(dict.fromkeys(inputs)), pixels.COLOUR)
    definitions = [define_task("mixed", mixed, labels, transform, name) for name, labels in tasks.items()]
    return Prepared({"mixed": mixed}, definitions)
