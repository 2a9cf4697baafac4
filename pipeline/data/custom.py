"""`benchmark: custom`: cut a user's classes into tasks."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from halrp.data.layouts.listing import Hints
from halrp.data.layouts.names import as_text
from halrp.data.pixels import Reading
from halrp.errors import InputError, choose
from pipeline import workspace
from pipeline.data.overview import print_overview
from pipeline.data.own_source import decode_own, own_source
from pipeline.data.pixels import Fields, own_pixels
from pipeline.data.source import Source, make_source
from pipeline.data.tasks import Prepared, check_task, dealt, define_task

if TYPE_CHECKING:
    from pipeline.config.schema import Data


def _blocks(labels: list[int], size: int) -> list[list[int]]:
    """The last may be smaller. A single class, which is no task, joins the block before it."""
    count = len(labels)
    if size > count:
        raise InputError(f"data.classes_per_task: {size} is more than the {count} classes that the data has.")
    return [block.tolist() for block in np.split(np.array(labels), range(size, count - 1, size))]


def _named_groups(classes: list[str], groups: list[list[str]]) -> list[list[int]]:
    labels = {name: label for label, name in enumerate(classes)}
    seen: set[str] = set()

    def label_of(name: str) -> int:
        name = name if name in labels else choose("data.groups", name, classes)
        if name in seen:
            raise InputError(f"data.groups: {name!r} is listed twice. A class belongs to one task.")
        seen.add(name)
        return labels[name]

    return [[label_of(as_text(name)) for name in group] for group in groups]


def _found_tasks(source: Source) -> dict[str, list[int]]:
    """The labels of each task that the data itself has. Without any, all are under ""."""
    tasks: dict[str, list[int]] = {}
    for label, name in enumerate(source.arrays["class_tasks"].tolist()):
        tasks.setdefault(name, []).append(label)
    return tasks


def _tasks(source: Source, data: Data) -> list[tuple[str, list[int]]]:
    """Each task's name, if it has one, and labels."""
    found = _found_tasks(source)
    if not (data.groups or data.classes_per_task):
        return list(found.items())
    if len(found) > 1:
        key = "groups" if data.groups else "classes_per_task"
        name, labels = next(iter(found.items()))
        raise InputError(
            f"data.{key}: {data.path} has task folders or files, such as {name!r} with the class "
            f"{source.classes[labels[0]]!r}. Leave data.{key} out. "
            f"If {name!r} is no task, set data.task_folders: false."
        )
    if data.groups:
        return [("", group) for group in _named_groups(source.classes, data.groups)]
    assert data.classes_per_task
    labels = dealt(range(len(source.classes)), data.class_seed)
    return [("", block) for block in _blocks(labels, data.classes_per_task)]


def build(data: Data, wanted: Fields) -> Prepared:
    assert data.path
    path = workspace.source(data.path)
    if not path.exists():
        raise InputError(f"data.path: {path} does not exist.")
    reading, transform = own_pixels(data, wanted)
    source = own_source(path, reading, Hints(data.task_folders, data.label_column))
    tasks = [define_task("custom", source, labels, transform, name) for name, labels in _tasks(source, data)]
    return Prepared({"custom": source}, tasks)


@dataclass(frozen=True)
class Labelled:
    images: np.ndarray  # uint8 (N, H, W, C)
    labels: list[str]


@dataclass(frozen=True)
class OneTask:
    train: Labelled  # without the user's own validation images
    test: Labelled
    reading: dict[str, Any]  # with the bit depth that the images turned out to have


def read_task(path: Path, name: str, reading: Reading, hints: Hints) -> OneTask:
    """Read all classes at `path` as one task, and print what was read."""
    source = make_source(decode_own(path, reading, hints), (path,), reading)
    found = _found_tasks(source)
    if len(found) > 1:
        raise InputError(
            f"{path} has {len(found)} task folders or files. Name one of them, such as {path / min(found)}. "
            "If they are no tasks, add --set task_folders=false."
        )
    task = define_task("custom", source, range(len(source.classes)), {}, name)
    check_task(task, source, min_classes=1)
    print_overview(Prepared({"custom": source}, [task]), validation=0.0)
    arrays = source.arrays
    names = np.array(source.classes)
    rows = ~arrays["train_given_val"]
    train = Labelled(arrays["train_images"][rows], names[arrays["train_labels"][rows]].tolist())
    test = Labelled(arrays["test_images"], names[arrays["test_labels"]].tolist())
    return OneTask(train, test, task.reading)
