"""A task as a set of a source's classes, with what turns an image file into its network's input."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from halrp.errors import InputError
from pipeline.data.source import Source
from pipeline.plan import TaskDefinition


@dataclass(frozen=True)
class Prepared:
    sources: dict[str, Source]
    tasks: list[TaskDefinition]  # a task's identity is its place in this list

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of a network's input."""
        _, height, width, channels = self.sources[self.tasks[0].source].arrays["train_images"].shape
        transform = self.tasks[0].transform
        return transform.get("channels") or channels, transform.get("size") or height, transform.get("size") or width


def dealt(labels: Sequence[int], seed: int | None) -> list[int]:
    """In the order that a seed gives them. RandomState's stream is frozen, and is the one that the field uses."""
    if seed is None:
        return list(labels)
    return [labels[index] for index in np.random.RandomState(seed).permutation(len(labels))]


def define_task(
    key: str, source: Source, labels: Iterable[int], transform: dict[str, Any], name: str = ""
) -> TaskDefinition:
    labels = [int(label) for label in labels]
    reading = source.reading.fields() if source.reading else {}
    return TaskDefinition(key, labels, [source.classes[label] for label in labels], transform, reading, name)


def check_task(task: TaskDefinition, source: Source, min_classes: int = 2) -> None:
    """Refuse a task that cannot be trained or tested."""
    where = f"{source.inputs[0]}: task {task.name or task.classes!r:.200}"
    arrays = source.arrays
    if len(task.labels) < min_classes:
        raise InputError(f"{where} needs at least {min_classes} classes.")
    trained = arrays["train_labels"]
    if "train_given_val" in arrays:
        trained = trained[~arrays["train_given_val"]]
    missing = [name for name, found in zip(task.classes, np.isin(task.labels, trained), strict=True) if not found]
    if missing:
        raise InputError(f"{where} has no training images of {', '.join(map(repr, missing))}.")
    if not np.isin(task.labels, arrays["test_labels"]).any():
        raise InputError(f"{where} has no test images. To hold some out, a class needs 2 different images.")
