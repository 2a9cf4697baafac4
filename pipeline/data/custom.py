"""`benchmark: custom`: cut a user's classes into tasks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from halrp.data.layouts.names import as_text
from halrp.data.pixels import Reading
from halrp.errors import InputError, choose
from pipeline import workspace
from pipeline.data.own_source import decode_own
from pipeline.data.source import Source, cached
from pipeline.data.tasks import CIFAR100, Prepared, define_task

if TYPE_CHECKING:
    from pipeline.config.schema import Config, Data

DEFAULT_SIZE = 32


def _blocks(count: int, size: int) -> list[list[int]]:
    """The last may be smaller. A single class, which is no task, joins the block before it."""
    if size > count:
        raise InputError(f"data.classes_per_task: {size} is more than the {count} classes that the data has.")
    return [block.tolist() for block in np.split(np.arange(count), range(size, count - 1, size))]


def _named_groups(classes: list[str], groups: list[list[str]]) -> list[list[int]]:
    labels, seen = {name: label for label, name in enumerate(classes)}, set[str]()

    def label_of(name: str) -> int:
        name = name if name in labels else choose("data.groups", name, classes)
        if name in seen:
            raise InputError(f"data.groups: {name!r} is listed twice. A class belongs to one task.")
        seen.add(name)
        return labels[name]

    return [[label_of(as_text(name)) for name in group] for group in groups]


def _tasks(source: Source, data: "Data") -> list[tuple[str, list[int]]]:
    """Each task's name, if it has one, and labels."""
    folders = source.arrays["class_tasks"]
    if folders[0]:
        if data.groups or data.classes_per_task:
            key = "groups" if data.groups else "classes_per_task"
            raise InputError(f"data.{key}: {data.path} has task folders, such as {str(folders[0])!r}. Leave it out.")
        return [(name, np.flatnonzero(folders == name).tolist()) for name in dict.fromkeys(folders.tolist())]
    if data.groups:
        return [("", group) for group in _named_groups(source.classes, data.groups)]
    if data.classes_per_task:
        return [("", block) for block in _blocks(len(source.classes), data.classes_per_task)]
    raise InputError(
        f"data: {data.path} has {len(source.classes)} classes and no task folders. "
        "Set data.classes_per_task or data.groups."
    )


def build(config: "Config", stated: dict[str, Any]) -> Prepared:
    data = config.data
    assert data.path
    if not (path := workspace.source(data.path)).exists():
        raise InputError(f"data.path: {path} does not exist.")
    size = data.image_size or stated.get("size", DEFAULT_SIZE)
    source = cached(decode_own, [path], reading=Reading(size, size))
    transform = CIFAR100 | {key: value for key, value in stated.items() if key != "size"}
    tasks = [define_task("custom", source, labels, transform, name) for name, labels in _tasks(source, data)]
    return Prepared({"custom": source}, tasks)
