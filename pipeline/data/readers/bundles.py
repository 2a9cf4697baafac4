"""Parquet and .npz files each bundle many images. Their names and folders tell their splits and tasks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from halrp.data.layouts.columns import cell_text
from halrp.data.layouts.listing import NO_LABEL, Hints, Listing, Place
from halrp.data.layouts.names import TRAIN, UNLABELLED, as_text, is_filler, split_and_subject
from halrp.data.pixels import ImageSource
from halrp.data.walk import Entry, Folders
from halrp.errors import InputError

_SHARD = re.compile(r"[-_.]?\d+-of-\d+.*|(?:^|[-_.])(?:part|shard|chunk|batch)(?:[-_.]?\d.*)", re.IGNORECASE)


@dataclass
class Bundle:
    """`images`, `names`, `labels`, `splits` and `tasks` have an entry per image; the last three may be ""."""

    path: Path
    folders: Folders
    images: Iterable[ImageSource]
    names: list[str]
    labels: list[str]
    splits: list[str]
    tasks: list[str]
    declared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def classes_of(labels: Sequence[Any], declared: list[str], blank: int | None) -> list[str]:
    """Each label's class, or "" where it has none: for no value, and for `blank` unless the labels are -1 and 1."""
    distinct = set(labels)
    if distinct == {-1, 1} and not declared:
        blank = None
    names: dict[Any, str] = {}
    for label in distinct:
        if label is None or label != label or label == blank:
            continue
        if isinstance(label, str | bytes):
            names[label] = as_text(label if isinstance(label, str) else cell_text(label))
            continue
        if not isinstance(label, int | float) or label % 1:
            raise ValueError(f"labels must be names or whole numbers, not {label!r:.40}")
        if declared and not 0 <= label < len(declared):
            raise ValueError(f"it has label {int(label)}, but names only {len(declared)} classes")
        names[label] = declared[int(label)] if declared else str(int(label))
    return [names.get(label, "") for label in labels]


def must_have_labels(entry: Entry, entries: list[Entry]) -> bool:
    """A file of test images may come without."""
    folders, path = entry
    return len(entries) == 1 or split_and_subject("/".join([*folders, Path(path).stem]))[0] in (None, TRAIN)


def _said(bundle: Bundle) -> tuple[str, str, str]:
    """The split that its path names, and what else its folders and its own name say."""
    split = ""
    folders = []
    for folder in bundle.folders:
        own_split, subject = split_and_subject(folder)
        split = own_split or split
        if own_split:
            folders.append(subject)
        elif not is_filler(folder) and "=" not in folder:  # as in label=cat, by which a table is partitioned
            folders.append(folder)
    name = _SHARD.sub("", bundle.path.stem)
    own_split, subject = split_and_subject(name)
    is_numbered = subject[-1:].isdigit() and "task" not in subject  # as shards are
    if subject and not own_split:
        subject = "" if is_numbered else name
    return own_split or split, "/".join(filter(None, folders)), subject


def _are_tasks(subjects: list[str], splits: list[str], bundles: list[Bundle], of_folders: bool) -> bool:
    """Or else shards of one set, like `a` and `b` with the same classes, or `cat` and `dog` with one each."""
    if not all(subjects) or (any(splits) and not all(splits) and not of_folders):
        return False
    classes: dict[str, set[str]] = defaultdict(set)
    for subject, split, bundle in zip(subjects, splits, bundles, strict=True):
        if split in (TRAIN, ""):
            classes[subject] |= set(bundle.labels) - {""}
    if len(classes) < 2 or not set(subjects) <= set(classes) or any(len(each) < 2 for each in classes.values()):
        return False
    shared_names = any(not name.lstrip("-").isdigit() for name in set.intersection(*classes.values()))
    return of_folders or any(splits) or not shared_names or all("task" in subject.lower() for subject in subjects)


def _tasks(said: list[tuple[str, str, str]], bundles: list[Bundle], hints: Hints) -> list[str]:
    splits = [split for split, _, _ in said]
    by_folder = [folder for _, folder, _ in said]
    by_name = [name for _, _, name in said]
    for subjects in (by_folder, by_name):
        if hints.task_folders is None:
            found = _are_tasks(subjects, splits, bundles, subjects is by_folder)
        else:
            found = hints.task_folders and len(set(subjects)) > 1
        if found:
            return [as_text(subject.rpartition("/")[2] if _ends_differ(subjects) else subject) for subject in subjects]
    return [""] * len(bundles)


def _ends_differ(subjects: list[str]) -> bool:
    return len({subject.rpartition("/")[2] for subject in subjects}) == len(set(subjects))


def list_bundles(bundles: list[Bundle], hints: Hints) -> Listing:
    listing = Listing()
    said = [_said(bundle) if len(bundles) > 1 else ("", "", "") for bundle in bundles]
    labelled = [at for at, bundle in enumerate(bundles) if said[at][0] != UNLABELLED and any(bundle.labels)]
    blank = [name for at, bundle in enumerate(bundles) if at not in labelled for name in bundle.names]
    said = [said[at] for at in labelled]
    bundles = [bundles[at] for at in labelled]
    tasks = _tasks(said, bundles, hints)
    trained = {task for task, (split, _, _) in zip(tasks, said, strict=True) if split == TRAIN}
    for bundle, task, (split, _, _) in zip(bundles, tasks, said, strict=True):
        if not split and task in trained and not all(bundle.splits):
            raise InputError(
                f"{bundle.path}: the other files have train, val or test in their names, and this has none. "
                "Give it one, or move it away."
            )
        for label, own_split, own_task in zip(bundle.labels, bundle.splits, bundle.tasks, strict=True):
            own_task = "" if hints.task_folders is False else own_task
            listing.places.append(Place(own_task or task, label, own_split or split))
        listing.names += bundle.names
        listing.declared = list(dict.fromkeys(listing.declared + bundle.declared))
        listing.notes += bundle.notes
    listing.images = chain.from_iterable(bundle.images for bundle in bundles)
    kept = [bool(place.label) and place.split != UNLABELLED for place in listing.places]
    listing.note(NO_LABEL, blank + [name for name, keep in zip(listing.names, kept, strict=True) if not keep])
    listing.keep(kept)
    return listing
