"""`halrp save`, `learn` and `forget`: the commands that write a model file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from halrp.data.layouts.listing import Hints
from halrp.data.pixels import Reading
from halrp.errors import InputError
from halrp.learner import Learner
from halrp.method import REPLAY
from halrp.training.hardware import recycled_memory
from pipeline.actions.models.choice import Choice, check_reads_images, open_learner, task_names
from pipeline.config.loading import validate
from pipeline.config.schema import Data
from pipeline.config.yaml_input import parse_assignment
from pipeline.console import console
from pipeline.data.custom import read_task
from pipeline.results.outputs import ModelFile

_OF_THE_DATA = ("bit_depth", "label_column", "task_folders")


def _came_with_examples(learner: Learner, choice: Choice) -> bool:
    """Those that a file holds for replay stay in it. A stored trial's leave the store only on request."""
    return choice.file is not None and any(name.startswith(REPLAY) for name in learner.method.memory)


def _write(learner: Learner, target: ModelFile, with_examples: bool, embed_base: bool = False) -> None:
    target.write(partial(learner.save, embed_base=embed_base, with_examples=with_examples))
    console.print(f"Wrote {target.path}, with the tasks {task_names(learner)}.")


def save(choice: Choice, out: Path, embed_base: bool, with_examples: bool, force: bool) -> None:
    target = ModelFile(out, choice.file, force)
    learner = open_learner(choice)
    _write(learner, target, with_examples or _came_with_examples(learner, choice), embed_base)


def _settings(assignments: Sequence[str], path: Path) -> tuple[dict[str, Any], Data]:
    """Those of training, and those that say how to read the files."""
    training = {}
    reading: dict[str, Any] = {"path": str(path)}
    for assignment in assignments:
        key, value = parse_assignment(assignment, "epochs=5")
        key = key.lower()
        if key.removeprefix("data.") in _OF_THE_DATA:
            reading[key.removeprefix("data.")] = value
        else:
            training[key.removeprefix("train.")] = value
    return training, validate({"data": reading}).data


def _batch(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.asarray(images)).permute(0, 3, 1, 2)


def learn(
    choice: Choice,
    task: str,
    path: Path,
    assignments: Sequence[str],
    out: Path,
    *,
    anew: bool,
    with_examples: bool,
    device: str,
    force: bool,
) -> None:
    """Learn the classes at `path` as one task, and save."""
    settings, data = _settings(assignments, path)
    target = ModelFile(out, choice.file, force)
    learner = open_learner(choice, device, settings)
    with_examples = with_examples or _came_with_examples(learner, choice)
    check_reads_images(learner, next(iter(learner.tasks)))  # the new task takes the first one's normalisation
    if not anew and any(task in (name, info.alias) for name, info in learner.tasks.items()):
        raise InputError(f"--task: {task!r} has been learned already. Add --replace to learn it anew.")
    channels, height, width = learner.method.trainer.shape
    reading = Reading(height, width, "L" if channels == 1 else "RGB", bit_depth=data.bit_depth)
    read = read_task(path, task, reading, Hints(data.task_folders, data.label_column))
    with recycled_memory():
        learner.learn(task, _batch(read.train.images), read.train.labels, replace=anew)
    learner.tasks[task] = replace(learner.tasks[task], reading=read.reading)
    _write(learner, target, with_examples)
    accuracy = learner.accuracy(task, _batch(read.test.images), read.test.labels)
    classes = len(learner.classes(task))
    console.print(f"Learned {task}: {classes} classes, {accuracy:.1f}% on {len(read.test.labels)} test images.")


def forget(choice: Choice, task: str, out: Path | None, force: bool) -> None:
    out = out or choice.file
    if out is None:
        raise InputError("A stored trial never changes. Name a model with --file, or a new file with --out.")
    target = ModelFile(out, choice.file, force)
    learner = open_learner(choice)
    name = learner.find(task)
    if len(learner.tasks) == 1:
        raise InputError(f"{task!r} is the model's only task, and a model file needs one. Delete the file instead.")
    with_examples = _came_with_examples(learner, choice)
    learner.forget(name)
    _write(learner, target, with_examples)
