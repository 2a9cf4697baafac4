"""List a user's images: one folder per class, with or without split and task folders above them."""

from pathlib import Path

from halrp.data.walk import Entry, is_image
from halrp.errors import InputError
from pipeline.console import console
from pipeline.data.readers.listing import SPLITS, Listing, as_text

_LAYOUTS = "Use [task/][train|val|test/]class/image, or put the split above the task."


def _place(folders: tuple[str, ...], path: str) -> tuple[str, str, str]:
    """(task, class, split), with "" for a missing level. The last folder is the class, even one called `train`."""
    *above, name = map(as_text, folders)
    splits = [SPLITS[folder.lower()] for folder in above if folder.lower() in SPLITS]
    tasks = [folder for folder in above if folder.lower() not in SPLITS]
    if len(splits) > 1 or len(tasks) > 1:
        raise InputError(f"{path} is too many folders deep. {_LAYOUTS}")
    return "".join(tasks), name, "".join(splits)


def _check_levels(examples: dict[tuple[str, str, str], str]) -> None:
    """All images have a task level or none has; within a task, the same holds for the split level."""
    first: dict[str | None, tuple[bool, str]] = {}
    for (task, _, split), path in examples.items():
        for scope, has_level in ((None, bool(task)), (task, bool(split))):
            expected, other = first.setdefault(scope, (has_level, path))
            if has_level != expected:
                raise InputError(f"{other} and {path} are not laid out alike. {_LAYOUTS}")
    if all(name.lower() in SPLITS for _, name, _ in examples):
        raise InputError(f"{next(iter(examples.values()))} is in a split's folder, not in a class's. {_LAYOUTS}")


def list_folder(root: Path, entries: list[Entry]) -> Listing:
    images = [(folders, path) for folders, path in entries if folders and is_image(path)]
    if not images:
        raise InputError(f"{root} holds no class folders with images, and no Parquet files of images. {_LAYOUTS}")
    if skipped := [path for folders, path in entries if not (folders and is_image(path))]:
        example = as_text(skipped[0])
        console.print(f"Passed over {len(skipped)} files that are not images in a class folder, such as {example}")
    examples = dict(images)
    places = {folders: _place(folders, path) for folders, path in examples.items()}
    _check_levels({places[folders]: path for folders, path in examples.items()})
    filled = {folders: (task, name, split or "train") for folders, (task, name, split) in places.items()}
    paths = [path for _, path in images]
    return Listing(paths, paths, [filled[folders] for folders, _ in images])
