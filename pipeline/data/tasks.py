"""A task as a set of a source's classes, with what turns an image file into its network's input."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from halrp.errors import InputError
from pipeline.data.source import Source
from pipeline.plan import TaskDefinition

CIFAR100 = {"mean": [0.507, 0.487, 0.441], "std": [0.267, 0.256, 0.276]}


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


def define_task(
    key: str, source: Source, labels: Iterable[int], transform: dict[str, Any], name: str = ""
) -> TaskDefinition:
    labels, reading = [int(label) for label in labels], source.reading.fields() if source.reading else {}
    return TaskDefinition(key, labels, [source.classes[label] for label in labels], transform, reading, name)


def check_task(task: TaskDefinition, source: Source) -> None:
    """Refuse a task that cannot be trained or tested."""
    where, arrays = f"{source.inputs[0]}: task {task.name or task.classes!r:.200}", source.arrays
    if len(task.labels) < 2:
        raise InputError(f"{where} needs at least 2 classes.")
    trained = arrays["train_labels"]
    trained = trained[~arrays["train_given_val"]] if "train_given_val" in arrays else trained
    if missing := [name for name, found in zip(task.classes, np.isin(task.labels, trained), strict=True) if not found]:
        raise InputError(f"{where} has no training images of {', '.join(map(repr, missing))}.")
    if not np.isin(task.labels, arrays["test_labels"]).any():
        raise InputError(f"{where} has no test images. To hold some out, a class needs 2 different images.")
