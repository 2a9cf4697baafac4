"""Decode a user's data into a source whose rows and splits depend on the pixels and the classes alone."""

import hashlib
from pathlib import Path

import numpy as np

from halrp.data.layouts.finding import list_labelled
from halrp.data.layouts.listing import Hints, Listing
from halrp.data.layouts.names import as_text
from halrp.data.pixels import Reading
from halrp.data.walk import walk
from halrp.errors import InputError
from pipeline.console import console
from pipeline.data.decoding import allocate, decode_images
from pipeline.data.readers.npz import list_npz
from pipeline.data.readers.own_parquet import has_images, list_parquet
from pipeline.data.source import Arrays, Decoded

TEST_SHARE = 0.2
TRAIN, VAL, TEST = range(3)
_SIDES = {"": TRAIN, "train": TRAIN, "val": VAL, "test": TEST}
_FILE_READERS = {".npz": list_npz, ".parquet": lambda path: list_parquet(path, [path])}


def _list(path: Path) -> Listing:
    if path.is_dir():
        entries = list(walk(path))
        tables = [Path(file) for _, file in entries if file.lower().endswith(".parquet") and has_images(Path(file))]
        return list_parquet(path, tables) if tables else list_labelled(path, Hints())
    if not path.is_file() or path.suffix.lower() not in _FILE_READERS:
        raise InputError(f"{path} is not a folder, a .parquet file or an .npz file.")
    return _FILE_READERS[path.suffix.lower()](path)


def _copies(images: np.ndarray) -> np.ndarray:
    """A number per image, equal for equal pixels. Being a hash's rank, it is also a fixed shuffle."""
    hashes = b"".join(hashlib.sha256(image).digest() for image in np.asarray(images))
    return np.unique(np.frombuffer(hashes, "S32"), return_inverse=True)[1]


def _hold_out(sides: np.ndarray, copies: np.ndarray, labels: np.ndarray, untested: list[int]) -> None:
    """Move a share of each `untested` class's distinct training images to the test side, with their copies."""
    held, decided = np.zeros((2, copies.max() + 1), bool)
    held[copies[sides == TEST]] = True
    decided[copies[(sides != TRAIN) | ~np.isin(labels, untested)]] = True
    for label in untested:
        rows = np.flatnonzero((labels == label) & (sides == TRAIN))
        own = np.unique(copies[rows])
        wanted = max(1, round(TEST_SHARE * len(own))) if len(own) > 1 else 0
        held[own[~decided[own]][: max(0, wanted - held[own].sum())]] = True
        decided[own] = True
        sides[rows[held[copies[rows]]]] = TEST


def decode_own(path: Path, reading: Reading) -> Decoded:
    """`class_tasks` has each class's task folder, or "". `train_given_val` marks the user's validation images."""
    listing = _list(path)
    if not (classes := listing.classes()):
        raise InputError(f"{path} holds no labelled images.")
    for note in listing.notes:
        console.print(note)
    images = decode_images(listing.images, listing.names, reading)
    index = {pair: label for label, pair in enumerate(classes)}
    labels = np.array([index[task, name] for task, name, _ in listing.places])
    sides, copies = np.array([_SIDES[split] for _, _, split in listing.places]), _copies(images)
    tested = {task for task, _, split in listing.places if split == "test"}
    _hold_out(sides, copies, labels, [label for (task, _), label in index.items() if task not in tested])

    latest = np.zeros(copies.max() + 1, int)
    np.maximum.at(latest, copies, sides)
    kept = sides == latest[copies]
    if len(dropped := np.flatnonzero(~kept)):
        example = as_text(listing.names[dropped[0]])
        console.print(f"Left out {len(dropped)} copies of test or validation images, such as {example}")
    order = np.lexsort((copies, labels))
    train, test = (order[(kept & side)[order]] for side in (sides != TEST, sides == TEST))
    arrays: Arrays = {"class_tasks": np.array([task for task, _ in classes])}
    for split, rows in (("train", train), ("test", test)):
        # Without `clip`, numpy builds the result in memory first.
        arrays[f"{split}_images"] = np.take(images, rows, 0, out=allocate(len(rows), reading.shape), mode="clip")
        arrays[f"{split}_labels"] = labels[rows]
    arrays |= {"train_groups": copies[train], "train_given_val": sides[train] == VAL}
    return [name for _, name in classes], arrays
