"""Decode a user's data into a source whose rows and splits depend on the pixels and the classes alone."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from halrp.data.layouts import names as splits
from halrp.data.layouts.finding import is_table, is_tree, list_labelled, list_table, list_tree, may_label
from halrp.data.layouts.listing import Hints, Listing
from halrp.data.layouts.locating import Locator
from halrp.data.layouts.names import as_text
from halrp.data.layouts.tree import Tree, open_tree
from halrp.data.pixels import Reading
from halrp.data.walk import is_image, walk
from halrp.errors import InputError
from pipeline.data.decoding import allocate, decode_with_depth
from pipeline.data.readers.bundles import list_bundles, must_have_labels
from pipeline.data.readers.npz import read_npz
from pipeline.data.readers.own_parquet import has_images, read_parquet, read_paths
from pipeline.data.source import Arrays, Decoded, Source, cached, pack_texts

TEST_SHARE = 0.2
TRAIN, VAL, TEST = range(3)
_SIDES = {"": TRAIN, splits.TRAIN: TRAIN, splits.VAL: VAL, splits.TEST: TEST}
_BUNDLES = (".parquet", ".npz")


def _single_file(path: Path) -> Tree:
    return Tree(path.parent, [((), str(path))])


def _names_images(path: Path) -> bool:
    """Whether it is a table whose images lie outside it."""
    is_parquet = path.is_file() and path.suffix.lower() == ".parquet"
    return is_table(path) or (is_parquet and not has_images(_single_file(path), str(path)))


def _list_files(tree: Tree, hints: Hints, bit_depth: int | None) -> Listing:
    parquet = tree.with_suffix(".parquet")
    holding = [entry for entry in parquet if has_images(tree, entry[1])]
    if holding:
        bundles = [read_parquet(tree, entry, hints, must_have_labels(entry, holding)) for entry in holding]
        return list_bundles(bundles, hints)
    arrays = tree.with_suffix(".npz")
    if arrays and not any(folders for folders, _ in tree.images()):
        return list_bundles(read_npz(tree, arrays, hints, bit_depth), hints)
    return list_tree(tree, hints, [read_paths(tree, path, hints) for _, path in parquet])


def _list(path: Path, hints: Hints, bit_depth: int | None) -> Listing:
    if is_table(path) or not path.exists():
        return list_labelled(path, hints)
    if _names_images(path):
        listing = list_table(read_paths(_single_file(path), str(path), hints), Locator(path.parent), hints)
    elif is_tree(path):
        listing = _list_files(open_tree(path), hints, bit_depth)
    elif path.suffix.lower() in _BUNDLES:
        listing = _list_files(_single_file(path), hints, bit_depth)
    else:
        raise InputError(
            f"{path} is not a folder, or a .zip, .csv, .tsv, .parquet or .npz file. "
            "Unpack other archives, and save a spreadsheet as CSV."
        )
    listing.tidy()
    return listing


def _copies(images: np.ndarray) -> np.ndarray:
    """A number per image, equal for equal pixels. Being a hash's rank, it is also a fixed shuffle."""
    hashes = b"".join(hashlib.sha256(image).digest() for image in np.asarray(images))
    return np.unique(np.frombuffer(hashes, "S32"), return_inverse=True)[1]


def _hold_out(sides: np.ndarray, copies: np.ndarray, labels: np.ndarray, untested: list[int]) -> None:
    """Move a share of each `untested` class's distinct training images to the test side, with their copies."""
    held = np.zeros(copies.max() + 1, bool)
    decided = np.zeros_like(held)
    held[copies[sides == TEST]] = True
    decided[copies[(sides != TRAIN) | ~np.isin(labels, untested)]] = True
    for label in untested:
        rows = np.flatnonzero((labels == label) & (sides == TRAIN))
        copy_of_row = copies[rows]
        own = np.unique(copy_of_row)
        wanted = max(1, round(TEST_SHARE * len(own))) if len(own) > 1 else 0
        lacking = max(0, wanted - held[own].sum())
        undecided = own[~decided[own]]
        held[undecided[:lacking]] = True
        decided[own] = True
        moved = rows[held[copy_of_row]]
        sides[moved] = TEST


def _untested(listing: Listing, labels: dict[tuple[str, str], int]) -> list[int]:
    """The classes without test images. Those of a task that has test images of other classes are noted."""
    tested = {(task, name) for task, name, split in set(listing.places) if split == splits.TEST}
    tested_tasks = {task for task, _ in tested}
    untested = [pair for pair in labels if pair not in tested]
    left_out = [repr(name) for task, name in untested if task in tested_tasks]
    if left_out:
        listing.notes.append(
            f"The test images lack {', '.join(left_out):.300}: a fifth of the training images stands in"
        )
    return [labels[pair] for pair in untested]


def _shortened(name: str, path: Path) -> str:
    """As seen from the folder or zip at `path`, or from beside the file there."""
    return as_text(name.removeprefix(f"{path if is_tree(path) else path.parent}{os.sep}"))


def decode_own(path: Path, reading: Reading, hints: Hints | None = None) -> Decoded:
    """`class_tasks` has each class's task, or "". `train_given_val` marks the user's validation images."""
    listing = _list(path, hints or Hints(), reading.bit_depth)
    classes = listing.classes()
    if not classes:
        raise InputError(f"{path} holds no labelled images.")
    images, reading = decode_with_depth(listing.images, listing.names, reading)
    index = {pair: label for label, pair in enumerate(classes)}
    labels = np.array([index[place.task, place.label] for place in listing.places])
    sides = np.array([_SIDES[place.split] for place in listing.places])
    copies = _copies(images)
    _hold_out(sides, copies, labels, _untested(listing, index))

    latest = np.zeros(copies.max() + 1, int)
    np.maximum.at(latest, copies, sides)
    kept = sides == latest[copies]
    listing.note("copies of test or validation images", [listing.names[row] for row in np.flatnonzero(~kept)])
    order = np.lexsort((copies, labels))
    train = order[(kept & (sides != TEST))[order]]
    test = order[(kept & (sides == TEST))[order]]
    never_tested = [repr(classes[label][1]) for label in np.setdiff1d(labels, labels[test])]
    if never_tested:
        listing.notes.append(f"Too few different images to test {', '.join(never_tested):.300}")

    arrays: Arrays = {"class_tasks": np.array([task for task, _ in classes])}
    for split, rows in (("train", train), ("test", test)):
        # Without `clip`, numpy builds the result in memory first.
        arrays[f"{split}_images"] = np.take(images, rows, 0, out=allocate(len(rows), reading.shape), mode="clip")
        arrays[f"{split}_labels"] = labels[rows]
    arrays["train_groups"] = copies[train]
    arrays["train_given_val"] = sides[train] == VAL
    arrays["notes"] = pack_texts(listing.notes)
    arrays["test_names"] = pack_texts([_shortened(listing.names[row], path) for row in test])
    if reading.bit_depth:
        arrays["bit_depth"] = np.array([reading.bit_depth])
    return [name for _, name in classes], arrays


def own_source(path: Path, reading: Reading, hints: Hints) -> Source:
    """Decoded again only when a file that may be read has changed."""
    if _names_images(path):
        watched = [str(path), *_list(path, hints, None).names]
        source = cached(decode_own, [path], reading, hints, reading=reading, watched=watched)
        return replace(source, inputs=tuple(Path(name) for name in watched if os.path.isfile(name)))
    files = [file for _, file in walk(path)] if path.is_dir() else []
    watched = [
        file for file in files if is_image(file) or file.lower().endswith((*_BUNDLES, ".zip")) or may_label(file)
    ]
    return cached(decode_own, [path], reading, hints, reading=reading, watched=watched or None)
