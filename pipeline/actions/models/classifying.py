"""`halrp predict`: the classes of image files."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from halrp.data.files import decode, images_under
from halrp.data.pixels import open_image
from halrp.learner import Learner
from pipeline.actions.models.choice import Choice, check_reads_images, chosen_task, open_learner

_ROWS_AT_ONCE = 1024
_FILES_AT_ONCE = 16  # at their full size


def _pixels(learner: Learner, task: str, paths: Sequence[Path]) -> tuple[list[str], torch.Tensor]:
    """All unreadable files are named before any answer is given."""
    sources, names = images_under(paths)
    images, _ = decode(sources, names, learner.tasks[task].reading)
    return names, torch.from_numpy(images).permute(0, 3, 1, 2)


def _of_one_task(learner: Learner, task: str, paths: Sequence[Path]) -> Iterator[tuple[str, None, dict[str, float]]]:
    check_reads_images(learner, task)
    names, images = _pixels(learner, task, paths)
    classes = [str(label) for label in learner.classes(task)]
    rows = (row for block in images.split(_ROWS_AT_ONCE) for row in learner.predict(task, block).tolist())
    for name, row in zip(names, rows, strict=True):
        yield name, None, dict(zip(classes, row, strict=True))


def _of_all_tasks(learner: Learner, paths: Sequence[Path]) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Where tasks share a class name, all classes are written as `task/class`."""
    for task in learner.tasks:
        check_reads_images(learner, task)
    blocks: Iterator[Any]
    if all(info.reading == next(iter(learner.tasks.values())).reading for info in learner.tasks.values()):
        names, images = _pixels(learner, next(iter(learner.tasks)), paths)
        blocks = iter(images.split(_ROWS_AT_ONCE))
    else:  # each task reads the files in its own way
        sources, names = images_under(paths)
        blocks = iter(lambda: [open_image(source) for source in islice(sources, _FILES_AT_ONCE)], [])
    remaining = iter(names)
    for block in blocks:
        columns, probabilities = learner.probabilities(block)
        classes = [str(label) for _, label in columns]
        if len(set(classes)) < len(classes):
            classes = [f"{task}/{label}" for task, label in columns]
        for row in probabilities:
            yield next(remaining), columns[int(row.argmax())][0], dict(zip(classes, row.tolist(), strict=True))


def predict(
    choice: Choice, task: str | None, paths: Sequence[Path], top: int, as_json: bool, device: str
) -> Iterator[str]:
    """A line for each image file. A folder stands for the files under it."""
    learner = open_learner(choice, device)
    answers: Iterator[tuple[str, str | None, dict[str, float]]]
    if task is None and len(learner.tasks) > 1:
        answers = _of_all_tasks(learner, paths)
    else:
        answers = _of_one_task(learner, chosen_task(learner, task), paths)
    for name, found_task, probabilities in answers:
        path = name.encode(errors="surrogateescape").decode(errors="replace")
        ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
        if as_json:
            about = {"image": path} if found_task is None else {"image": path, "task": found_task}
            yield json.dumps(about | {"probabilities": dict(ranked)})
        else:
            yield "\t".join([path, *(f"{label}\t{value:.6f}" for label, value in ranked[:top])])
