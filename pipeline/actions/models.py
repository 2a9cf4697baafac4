"""What `halrp predict`, `halrp export` and `halrp learn` do with a model."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch

from halrp.data.pixels import Reading
from halrp.data.walk import is_image, walk
from halrp.errors import InputError
from halrp.learner import Learner
from halrp.method import EVALUATION_BATCH
from halrp.storage.atomic import write_atomically
from pipeline.actions.choice import reading_of
from pipeline.data.decoding import decode_images
from pipeline.data.own_source import decode_own
from pipeline.data.source import Source
from pipeline.data.tasks import check_task, define_task

_CARRIED = {"pixels.py": ("halrp.data", "pixels.py"), "predict.py": ("pipeline.actions", "standalone.py")}


def _batch(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.asarray(images)).permute(0, 3, 1, 2)


def _image_files(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        found = [file for _, file in walk(path) if is_image(file)] if path.is_dir() else [str(path)]
        if not found:
            raise InputError(f"{path} holds no images.")
        yield from found


def predict(learner: Learner, task: str, paths: Iterable[Path]) -> Iterator[tuple[str, dict[str, float]]]:
    """Each image file, a folder standing for those under it, with its probabilities by class, the largest first."""
    names, classes = list(_image_files(paths)), list(map(str, learner.classes(task)))
    images = _batch(decode_images(names, names, reading_of(learner, task)))
    rows = (row for batch in images.split(EVALUATION_BATCH) for row in learner.predict(task, batch).tolist())
    for name, row in zip(names, rows, strict=True):
        yield name, dict(sorted(zip(classes, row, strict=True), key=lambda pair: -pair[1]))


def export(learner: Learner, task: str, folder: Path) -> None:
    """The network, its description, and a script that classifies image files with them."""
    reading_of(learner, task)
    if folder.exists() and not (folder / "task.json").exists() and any((folder / name).exists() for name in _CARRIED):
        raise InputError(f"--out: {folder} has a {' or '.join(_CARRIED)} that is not from an export. Name another.")
    info = learner.tasks[task]
    learner.export(task, folder / "network.pt2")
    about = {"task": info.alias or task, "classes": info.classes, "reading": info.reading, "transform": info.transform}
    write_atomically(folder / "task.json", json.dumps(about, indent=2).encode())
    for name, (package, file) in _CARRIED.items():
        write_atomically(folder / name, files(package).joinpath(file).read_bytes())


def learn(learner: Learner, task: str, path: Path, out: Path) -> tuple[float, int]:
    """Learn the classes at `path` as one task, and save. Returns its accuracy on its test images, and their number."""
    reading_of(learner, next(iter(learner.tasks)))  # the new task takes the first one's normalisation
    if any(task in (name, info.alias) for name, info in learner.tasks.items()):
        raise InputError(f"--task: {task!r} has been learned already.")
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()  # if it cannot be written, fail before training
    channels, height, width = learner.method.trainer.shape
    reading = Reading(height, width, "L" if channels == 1 else "RGB")
    classes, arrays = decode_own(path, reading)
    if len(folders := set(arrays["class_tasks"].tolist())) > 1:
        raise InputError(f"{path} has {len(folders)} task folders. Name one of them, such as {path / min(folders)}.")
    source = Source(classes, arrays, "", (path,))
    check_task(define_task("", source, range(len(classes)), {}, task), source)
    names, rows = np.array(classes), ~arrays["train_given_val"]
    learner.learn(task, _batch(arrays["train_images"][rows]), names[arrays["train_labels"][rows]])
    learner.save(out)
    tested = names[arrays["test_labels"]]
    return learner.accuracy(task, _batch(arrays["test_images"]), tested), len(tested)
