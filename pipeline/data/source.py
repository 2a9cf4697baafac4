"""A source is a set of labelled images, decoded once into arrays that can be memory-mapped."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline import workspace
from pipeline.digests.code import code_digest
from pipeline.digests.content import digest, digest_arrays

if TYPE_CHECKING:
    from halrp.data.pixels import Reading

Arrays = dict[str, np.ndarray]
Decoded = tuple[list[str], Arrays]

_ABOUT = "source.json"
_SIDE_FACTS = ("notes", "test_names", "bit_depth")  # arrays that a decoder may add, which no result depends on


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
    notes: tuple[str, ...] = ()  # for the user, on what was passed over or decided
    packed_names: np.ndarray | None = None

    def test_names(self) -> list[str] | None:
        """Where each test image of a user's data came from: a file under `data.path`, or a file and a row."""
        return None if self.packed_names is None else unpack_texts(self.packed_names)


def pack_texts(texts: list[str]) -> np.ndarray:
    """An array of strings would give each the length of the longest."""
    return np.frombuffer(json.dumps(texts).encode(), np.uint8)


def unpack_texts(packed: np.ndarray) -> list[str]:
    return list(json.loads(packed.tobytes()))


def make_source(
    decoded: Decoded, inputs: tuple[Path, ...], reading: Reading | None, known_digest: str | None = None
) -> Source:
    classes, everything = decoded
    arrays = {name: array for name, array in everything.items() if name not in _SIDE_FACTS}
    if reading and "bit_depth" in everything:
        reading = replace(reading, bit_depth=everything["bit_depth"].item())
    notes = tuple(unpack_texts(everything["notes"])) if "notes" in everything else ()
    content = known_digest or digest_arrays(arrays)
    return Source(classes, arrays, content, inputs, reading, notes, everything.get("test_names"))


def _stamp(path: str) -> tuple[str, int, int]:
    try:
        status = os.stat(path)
    except OSError:  # a broken link, which the reader reports
        return path, -1, -1
    return path, status.st_size, status.st_mtime_ns


def _load(folder: Path, inputs: tuple[Path, ...], reading: Reading | None) -> Source | None:
    try:
        about = json.loads((folder / _ABOUT).read_bytes())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in about["arrays"]}
    except OSError, ValueError, EOFError:
        return None
    return make_source((about["classes"], arrays), inputs, reading, about["digest"])


def _save(folder: Path, decoded: Decoded, source: Source) -> None:
    """Whole or not at all, also beside another run that does the same."""
    classes, arrays = decoded
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        new = Path(scratch) / folder.name
        new.mkdir()
        for name, array in arrays.items():
            np.save(new / name, array)
        about = {"classes": classes, "arrays": list(arrays), "digest": source.digest, "input": str(source.inputs[0])}
        (new / _ABOUT).write_text(json.dumps(about))
        if _load(folder, source.inputs, source.reading):
            return
        shutil.rmtree(folder, ignore_errors=True)
        try:
            new.rename(folder)
        except OSError:
            if not folder.exists():
                raise


def _remove_outdated(current: Path) -> None:
    """Earlier states of the same source, and sources whose files are gone. A run that maps one keeps its copy."""
    same_source = current.name.partition("-")[0]
    for folder in current.parent.iterdir():
        if folder == current:
            continue
        try:
            about = json.loads((folder / _ABOUT).read_bytes())
        except OSError, ValueError:
            continue
        if "digest" in about and (folder.name.startswith(same_source) or not os.path.exists(about.get("input", ""))):
            shutil.rmtree(folder, ignore_errors=True)


def cached(
    decode: Callable[..., Decoded],
    inputs: Iterable[Path],
    *options: Any,
    reading: Reading | None = None,
    watched: Iterable[str] | None = None,
) -> Source:
    """`decode(*inputs, *options)`, run again only when the options, its code or the `watched` files have changed.

    Those are the `inputs`, unless given. `reading` is what the source records.
    """
    inputs = tuple(inputs)
    paths = [str(path) for path in inputs]
    which = digest(decode.__name__, paths, repr(options))
    state = digest(code_digest(decode.__module__), [_stamp(path) for path in (paths if watched is None else watched)])
    folder = workspace.work("prepared") / f"{which}-{state}"
    if source := _load(folder, inputs, reading):
        return source
    decoded = decode(*inputs, *options)
    source = make_source(decoded, inputs, reading)
    folder.parent.mkdir(parents=True, exist_ok=True)
    _remove_outdated(folder)
    _save(folder, decoded, source)
    return _load(folder, inputs, reading) or source
