"""A source is a set of labelled images, decoded once into arrays that can be memory-mapped."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from halrp.data.pixels import Reading
from halrp.data.walk import is_image, walk
from pipeline import workspace
from pipeline.digests.code import code_digest
from pipeline.digests.content import digest, digest_arrays

Arrays = dict[str, np.ndarray]
Decoded = tuple[list[str], Arrays]


@dataclass(frozen=True)
class Source:
    """`arrays` has `<split>_images` (uint8: count, height, width, channels) and `<split>_labels` for train and test.

    It may have `train_groups`, a number that rows which must stay in one split share, and `train_given_val`.
    """

    classes: list[str]
    arrays: Arrays
    digest: str  # of the arrays
    inputs: tuple[Path, ...]  # the files or folders that it was read from
    reading: Reading | None = None  # makes a row from an image file


def _files(inputs: Iterable[Path]) -> list[tuple[str, int, int]]:
    paths = []
    for path in inputs:
        inside = [file for _, file in walk(path)] if path.is_dir() else []
        paths += [file for file in inside if is_image(file) or file.lower().endswith(".parquet")] or [str(path)]
    return [(path, *_stamp(path)) for path in paths]


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:  # a broken link, which the reader reports
        return -1, -1
    return status.st_size, status.st_mtime_ns


def _load(folder: Path, inputs: tuple[Path, ...], reading: Reading | None) -> Source | None:
    try:
        about = json.loads((folder / "source.json").read_bytes())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in about["arrays"]}
    except (OSError, ValueError, EOFError):
        return None
    return Source(about["classes"], arrays, about["digest"], inputs, reading)


def cached(
    decode: Callable[..., Decoded], inputs: Iterable[Path], *options: Any, reading: Reading | None = None
) -> Source:
    """`decode(*inputs, *options[, reading])`, run again only when the files, the options or its code have changed."""
    inputs, options = tuple(inputs), (*options, reading) if reading else options
    key = digest(decode.__name__, code_digest(decode.__module__), _files(inputs), repr(options))
    folder = workspace.work("prepared") / key
    if source := _load(folder, inputs, reading):
        return source
    classes, arrays = decode(*inputs, *options)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (new := Path(scratch) / key).mkdir()
        for name, array in arrays.items():
            np.save(new / name, array)
        about = {"classes": classes, "arrays": list(arrays), "digest": digest_arrays(arrays)}
        (new / "source.json").write_text(json.dumps(about))
        if not _load(folder, inputs, reading):  # unless another run was faster
            shutil.rmtree(folder, ignore_errors=True)
            try:
                new.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return _load(folder, inputs, reading) or Source(classes, arrays, digest_arrays(arrays), inputs, reading)
