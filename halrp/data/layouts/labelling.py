"""List the images that tables label, alone or together with class folders."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from halrp.data.layouts.listing import NO_LABEL, Hints, Listing, Place
from halrp.data.layouts.locating import Locator
from halrp.data.layouts.names import (
    TEST,
    TRAIN,
    UNLABELLED,
    VAL,
    as_text,
    folded,
    is_filler,
    split_and_subject,
    words_of,
)
from halrp.data.layouts.splits import take_out_splits
from halrp.data.layouts.tables import Content, Row, Table, interpret
from halrp.data.walk import Folders
from halrp.errors import InputError

_BATCH_WORDS = ("part", "batch", "chunk", "shard", "fold")
_CAUTION = ("", TRAIN, VAL, TEST, UNLABELLED)  # where two things name an image's split, the later one counts


def _folders(path: str, root: Path) -> Folders:
    return tuple(part for part in Path(os.path.relpath(os.path.dirname(path) or ".", root)).parts if part != "..")


def _contents(tables: list[Table], locator: Locator, hints: Hints) -> list[Content]:
    """With each row's split, from its own column or else from the table's name and folder."""
    homes = {table.path: _folders(table.path, locator.folder) for table in tables}
    parts = take_out_splits(homes.values())
    contents = []
    for table in tables:
        split = split_and_subject(Path(table.path).stem)[0] or parts[homes[table.path]][0]
        if split == UNLABELLED:
            continue
        content = interpret(table, locator, hints.label_column, split)
        if content is None:
            continue
        if locator.on_disk and split != TRAIN:  # the one table that the user named is all there is
            split = ""
        task = "/".join(parts[homes[table.path]][1]) if len({row.label for row in content.rows}) > 1 else ""
        rows = [row._replace(split=row.split or split, task=row.task or as_text(task)) for row in content.rows]
        contents.append(replace(content, rows=rows))
    if any(content.has_labels and not content.guessed for content in contents):
        contents = [_without_labels(content) if content.guessed else content for content in contents]
    return contents


def _without_labels(content: Content) -> Content:
    return replace(content, rows=[row._replace(label="") for row in content.rows], has_labels=False)


def _usual_spellings(rows: list[Row]) -> dict[str, str]:
    """`Cat` and `cat` are one class in a table that people typed, but `A` and `a` may be two."""
    counts = Counter(row.label for row in rows)
    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        usual.setdefault(label.casefold(), label)
    return {label: usual[label.casefold()] if len(label) > 2 else label for label in counts}


def _places(contents: list[Content], root: Path, hints: Hints) -> dict[str, Place]:
    """By image. One that lies in a test folder is a test image, whatever the name of the table that lists it."""
    rows = [row for content in contents for row in content.rows]
    folders = {
        directory: _folders(directory + "/.", root) for directory in {os.path.dirname(row.image) for row in rows}
    }
    parts = take_out_splits(folders.values())
    spelling = _usual_spellings(rows)
    places: dict[str, Place] = {}
    for row in rows:
        known = places.get(row.image, Place("", "", ""))
        label = spelling[row.label]
        if label and known.label and label != known.label:
            raise InputError(
                f"{row.where}: {row.image} is {label!r} here, and also {known.label!r}. It can have one class."
            )
        by_folder = parts[folders[os.path.dirname(row.image)]][0]
        split = max(known.split, row.split, "" if by_folder == UNLABELLED else by_folder, key=_CAUTION.index)
        task = "" if hints.task_folders is False else row.task or known.task
        places[row.image] = Place(task, label or known.label, split)
    return places


def _folder_names(by_table: dict[str, Place], by_folder: dict[str, Place]) -> dict[str, tuple[str, str]] | None:
    """The task and class folder that each of the tables' labels stands for, if the two tell the same classes apart."""
    pairs = {
        (place.label, by_folder[image][:2]) for image, place in by_table.items() if place.label and image in by_folder
    }
    names = dict(pairs)
    if len(names) != len(pairs) or len(set(names.values())) != len(names):
        return None
    by_spelling = defaultdict(list)
    for task, label in {place[:2] for place in by_folder.values()}:
        by_spelling[folded(label).lstrip("0")].append((task, label))
    for label in {place.label for place in by_table.values()} - {"", *names}:
        matches = by_spelling[folded(label).lstrip("0")]
        if len(matches) != 1:
            return None
        names[label] = matches[0]
    return names


def _listing(places: dict[str, Place], locator: Locator) -> Listing:
    labelled = {image: place for image, place in places.items() if place.label and place.split != UNLABELLED}
    listing = Listing(locator.tree.sources(labelled), list(labelled), list(labelled.values()))
    present = list(places) if locator.on_disk else [path for _, path in locator.tree.images()]
    listing.note(NO_LABEL, [image for image in present if image not in labelled])
    return listing


def _raise_problems(contents: list[Content]) -> None:
    labelling = [content for content in contents if content.has_labels]
    for content in labelling or contents:
        if content.problem:
            raise content.problem


def _names(contents: list[Content]) -> str:
    return as_text(", ".join(content.table.path for content in contents))[:300]


def _from_tables(contents: list[Content], locator: Locator, hints: Hints) -> Listing:
    _raise_problems(contents)
    listing = _listing(_places(contents, locator.folder, hints), locator)
    listing.notes.insert(0, f"Took the labels from {_names(contents)}")
    return listing


def list_tables(tables: list[Table], locator: Locator, hints: Hints) -> Listing | None:
    """None if the tables name no images."""
    contents = _contents(tables, locator, hints)
    return _from_tables(contents, locator, hints) if contents else None


def _labels_whole_images(content: Content, by_folder: dict[str, Place]) -> bool:
    """Whether its labels may be the classes: one an image, for most images in the class folders or for others."""
    images = {row.image for row in content.rows}
    inside = len(images & by_folder.keys())
    covers = 2 * inside >= len(by_folder) or 2 * inside < len(images)
    is_single = len({(row.image, row.label) for row in content.rows}) == len(images)
    return covers and is_single and (not content.guessed or inside < len(images) or _are_batches(by_folder))


def _are_batches(by_folder: dict[str, Place]) -> bool:
    """Whether the folders have names like `part_1` and `part_2`."""
    stems = {re.sub("[0-9]+", "", label) for label in {place.label for place in by_folder.values()}}
    words = words_of(stems.pop())
    return not stems and any(word in _BATCH_WORDS or is_filler(word) for word in words)


def list_beside_folders(tables: list[Table], locator: Locator, hints: Hints, folders: Listing) -> Listing:
    """`folders` is what the class folders say by themselves. Tables may add splits and images to that."""
    by_folder = dict(zip(folders.names, folders.places, strict=True))
    contents = _contents(tables, locator, hints)
    if hints.label_column and contents:
        return _from_tables(contents, locator, hints)
    contents = [each if _labels_whole_images(each, by_folder) else _without_labels(each) for each in contents]
    contents = [each for each in contents if each.has_labels or any(row.split for row in each.rows)]
    places = _places(contents, locator.folder, hints)
    names = _folder_names(places, by_folder)
    if names is None:
        if _are_batches(by_folder):
            return _from_tables(contents, locator, hints)
        raise InputError(
            f"The labels in {_names([each for each in contents if each.has_labels])} are not the classes of the "
            f"folders, such as {folders.places[0].label!r}. To use those labels, set data.label_column or give the "
            "table as the path. To use the folders, move the table away."
        )
    merged = dict(by_folder)
    for image, place in places.items():
        known = by_folder.get(image, Place("", "", ""))
        task, label = names.get(place.label, known[:2])
        merged[image] = Place(task, label, max(known.split, place.split, key=_CAUTION.index))
    if {image: place for image, place in merged.items() if place.label} == by_folder:
        return folders
    listing = _listing(merged, locator)
    listing.notes.insert(0, f"Took the classes from the folders, and splits or further images from {_names(contents)}")
    return listing
