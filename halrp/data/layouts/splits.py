"""Tell which folders of a tree stand for splits, and take them out of its paths."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from halrp.data.layouts.names import TEST, TRAIN, UNLABELLED, folded, is_filler, plain_split, split_and_subject
from halrp.data.walk import Folders


@dataclass
class _Folder:
    children: dict[str, "_Folder"] = field(default_factory=dict)
    path: Folders | None = None  # if it holds images itself

    def leaves(self) -> set[str]:
        """The names of the lowest folders under it."""
        found: set[str] = set()
        for name, child in self.children.items():
            found |= child.leaves() if child.children else {folded(name)}
        return found


def _grow(paths: Iterable[Folders]) -> _Folder:
    root = _Folder()
    for path in paths:
        folder = root
        for name in path:
            folder = folder.children.setdefault(name, _Folder())
        folder.path = path
    _flatten(root, "")
    return root


def _flatten(folder: _Folder, name: str) -> None:
    """Skip the levels that say nothing: `seg_train/seg_train/`, and `images/` where it is the only folder."""
    while len(folder.children) == 1 and folder.path is None:
        ((child_name, child),) = folder.children.items()
        if folded(child_name) != folded(name) and not is_filler(child_name):
            break
        folder.children = child.children
        folder.path = child.path
    for child_name, child in folder.children.items():
        _flatten(child, child_name)


def _compound_splits(folder: _Folder) -> dict[str, tuple[str, str]]:
    """Of the folders with names like `pets_test`, those that another folder shows to be splits, with their subjects.

    `test_tubes` has a split's word as well. But no `tubes_train` is beside it, nor a `train` with the same classes.
    """
    said = {name: split_and_subject(name) for name in folder.children}
    worded = {name: (split, subject) for name, (split, subject) in said.items() if split}
    found = {}
    for name, (split, subject) in worded.items():
        if not subject:
            continue
        leaves = folder.children[name].leaves()
        for other, (other_split, other_subject) in said.items():
            if other_split == split or not (other_split or leaves):
                continue
            paired = other_split is not None and TRAIN in (split, other_split)
            if other_subject == subject or (paired and leaves & folder.children[other].leaves()):
                found[name] = (split, subject)
    return found


def _roles(folder: _Folder, in_split: bool) -> dict[str, tuple[str, Folders]]:
    """For each child that is a split: that split, and the name that is left of it, if any."""
    children = folder.children
    plain = {name: split for name in children if (split := plain_split(name))}
    compound = {} if in_split else _compound_splits(folder)
    only_splits = len(plain) + len(compound) == len(children)
    beside_classes = any(not child.children for name, child in children.items() if name not in plain)
    among_splits = any(children[name].children for name in plain) and not beside_classes
    several = len(set(plain.values())) > 1 and TRAIN in plain.values()
    roles: dict[str, tuple[str, Folders]] = {}
    for name, split in plain.items():
        holds_folders = bool(children[name].children)
        if in_split:  # as in `train/train/` beside `train/val/`
            is_split = only_splits and several
        else:  # Beside `car` and `bus`, `train` is a class, as `valid` is beside `invalid`.
            is_split = holds_folders or only_splits or among_splits or several or split in (TEST, UNLABELLED)
        if is_split:
            roles[name] = (split, ())

    unsplit = {split_and_subject(name)[1]: name for name in children if split_and_subject(name)[0] is None}
    subjects = {subject for split, subject in compound.values() if split == TRAIN}
    beside_tasks = any(children[name].children for name in unsplit.values())
    for name, (split, subject) in compound.items():
        if subject in unsplit:
            roles[name] = (split, (unsplit[subject],))
            roles[unsplit[subject]] = (TRAIN if split != TRAIN else "", (unsplit[subject],))
        elif len(subjects) > 1 or (subject in subjects and beside_tasks):
            roles[name] = (split, (subject,))
        else:
            roles[name] = (split, ())
    return roles


def _visit(folder: _Folder, split: str, rest: Folders) -> Iterator[tuple[Folders, tuple[str, Folders]]]:
    if folder.path is not None:
        yield folder.path, (split, rest)
    roles = _roles(folder, bool(split))
    for name, child in folder.children.items():
        own_split, kept = roles.get(name, (split, (name,)))
        yield from _visit(child, own_split, rest + kept)


def take_out_splits(paths: Iterable[Folders]) -> dict[Folders, tuple[str, Folders]]:
    """For each folder of images: its split or "", and the other folders on its path that say something."""
    return dict(_visit(_grow(paths), "", ()))
