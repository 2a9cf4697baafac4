"""List a user's images: one folder per class, with or without split and task folders around them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from halrp.data.layouts.listing import NO_LABEL, Hints, Listing, Place
from halrp.data.layouts.names import TEST, TRAIN, UNLABELLED, VAL, as_text, folded, plain_split
from halrp.data.layouts.splits import take_out_splits
from halrp.data.layouts.tree import Tree
from halrp.data.walk import Folders, is_image
from halrp.errors import InputError

LAYOUTS = "Put each class in a folder of its own, or add a CSV file of the images' names and labels."

Parts = dict[Folders, tuple[str, Folders]]  # by folder of images: its split, and the other folders on its path


def _only_top(paths: Iterable[Folders]) -> str | None:
    """The one folder that holds all the others, if there is one."""
    paths = [path for path in paths if path]
    tops = {path[0] for path in paths}
    return tops.pop() if len(tops) == 1 and any(len(path) > 1 for path in paths) else None


def _unwrap(parts: Parts, reference: set[str]) -> tuple[Parts, str]:
    """Without the folders that merely hold everything, and the name of the last of those."""
    name = ""
    while top := _only_top(rest for split, rest in parts.values() if split in reference):
        name = top
        parts = {
            folders: (split, rest[1:] if rest and folded(rest[0]) == folded(top) else rest)
            for folders, (split, rest) in parts.items()
        }
    known = {folded(rest[0]) for split, rest in parts.values() if rest and split in reference}
    for own in {VAL, TEST} - reference:  # such a split may have a wrapping of its own
        while (top := _only_top(rest for split, rest in parts.values() if split == own)) and folded(top) not in known:
            parts = {folders: (split, rest[1:] if split == own else rest) for folders, (split, rest) in parts.items()}
    return parts, name


def _tops_are_tasks(counts: Counter[Folders]) -> bool:
    """They are if each holds two folders or more, and at most a cover picture beside them."""
    below: dict[str, set[str]] = defaultdict(set)
    for path in counts:
        below[path[0]].update(path[1:2])
    return all(len(folders) > 1 and counts[(top,)] <= 1 for top, folders in below.items())


def _check_levels(places: dict[Folders, Place], examples: dict[Folders, str]) -> None:
    """A task that has a training folder has no class outside the folders of its splits."""
    trained = {place.task: folders for folders, place in places.items() if place.split == TRAIN}
    for folders, place in places.items():
        if not place.split and place.task in trained:
            raise _unknown_split(examples[trained[place.task]], examples[folders])


def _unknown_split(in_split: str, outside: str) -> InputError:
    return InputError(
        f"{in_split} and {outside} are not laid out alike: only the first is in a split's folder. If the second is "
        "in one too, call that train, val or test. Otherwise move it away."
    )


def _check_siblings(parts: Parts, examples: dict[Folders, str]) -> None:
    """A folder beside `train` that has the same classes is a split of an unknown kind."""
    trained = {(rest[:-1], rest[-1]): folders for folders, (split, rest) in parts.items() if split == TRAIN and rest}
    for folders, (split, rest) in parts.items():
        if not split and len(rest) > 1 and (other := trained.get((rest[:-2], rest[-1]))):
            raise _unknown_split(examples[other], examples[folders])


def _drop_loose(parts: Parts) -> Parts:
    """Beside splits that hold classes, a folder that holds images alone, such as `figures`, is no class."""
    trained = [folders for folders, (split, _) in parts.items() if split == TRAIN]
    parents = {path[:depth] for path in trained for depth, name in enumerate(path[:-1]) if plain_split(name) == TRAIN}
    holding = {folders[:depth] for folders in parts for depth in range(len(folders))}
    loose = {folders for folders, (split, _) in parts.items() if folders and not split and folders[:-1] in parents}
    loose -= holding
    like_classes = {folders[-1] for folders in loose} & {folders[-1] for folders in trained}
    is_tested = any(split in (VAL, TEST) for split, _ in parts.values())
    if like_classes or (len(loose) > 1 and not is_tested):
        return parts
    return {folders: part for folders, part in parts.items() if folders not in loose}


def _places(parts: Parts, counts: Counter[Folders], hints: Hints) -> dict[Folders, Place]:
    parts = {folders: part for folders, part in parts.items() if part[0] != UNLABELLED}
    reference = {TRAIN, ""}  # the splits that show how the folders are meant
    if not any(split in reference and rest for split, rest in parts.values()):
        reference = {VAL, TEST}
    parts, wrapper = _unwrap(parts, reference)
    images_in: Counter[Folders] = Counter()
    for folders, (split, rest) in parts.items():
        if rest and split in reference:
            images_in[rest] += counts[folders]
    has_tasks = _tops_are_tasks(images_in) if hints.task_folders is None else hints.task_folders
    if len({rest[0] for rest in images_in}) < 2:  # a lone folder is a class
        has_tasks = False
    places = {}
    for folders, (split, rest) in parts.items():
        names = [as_text(name) for name in (rest if has_tasks else (wrapper, *rest))]
        if len(names) > 1:
            places[folders] = Place(names[0], names[1], split)
    return places


def _is_nested(rest: Folders, place: Place) -> bool:
    return as_text(rest[-1]) != place.label


def list_folders(tree: Tree, hints: Hints) -> Listing:
    images = tree.images()
    examples = dict(reversed(images))
    counts = Counter(folders for folders, _ in images)
    parts = take_out_splits(examples)
    _check_siblings(parts, examples)
    parts = _drop_loose(parts)
    places = _places(parts, counts, hints)
    if not places:
        where = f"{images[0][1]} is not in a class's folder" if images else "it has no images"
        raise InputError(f"{tree.root} holds no class folders with images: {where}. {LAYOUTS}")
    _check_levels(places, examples)

    paths = [path for folders, path in images if folders in places]
    listing = Listing(tree.sources(paths), paths, [places[folders] for folders, _ in images if folders in places])
    split_folders = {folders for folders, (split, _) in parts.items() if split}
    unlabelled = [path for folders, path in images if folders not in places and folders in split_folders]
    stray = [
        path
        for folders, path in tree.entries
        if not is_image(path) or (folders not in places and folders not in split_folders)
    ]
    nested = [path for folders, path in images if folders in places and _is_nested(parts[folders][1], places[folders])]
    if nested:
        listing.notes.append(
            f"Counted {len(nested):,} images in sub-folders with their class, such as {as_text(nested[0])}"
        )
    listing.note(NO_LABEL, unlabelled)
    listing.note("files that are not images in a class folder", stray)
    return listing
