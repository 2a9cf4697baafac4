"""Choose the readers for a path that holds image files: a folder, a zip file or a table of labels."""

from collections.abc import Sequence
from pathlib import Path

from halrp.data.layouts import tables
from halrp.data.layouts.folders import list_folders
from halrp.data.layouts.labelling import list_beside_folders, list_tables
from halrp.data.layouts.listing import Hints, Listing
from halrp.data.layouts.locating import Locator
from halrp.data.layouts.names import plain_split, words_of
from halrp.data.layouts.tables import Table, read_csv
from halrp.data.layouts.tree import Tree, open_tree
from halrp.errors import InputError


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def is_table(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() in tables.SUFFIXES


def may_label(path: str) -> bool:
    """Whether a file that lies among images may be a table of their labels or splits."""
    file = Path(path)
    if file.suffix.lower() == ".txt":
        return bool(plain_split(file.stem.removesuffix("_list"))) or file.stem.lower() == "labels"
    return file.suffix.lower() in tables.SUFFIXES and not {"submission", "submit"} & set(words_of(file.stem))


def _read_tables(tree: Tree, locator: Locator) -> tuple[list[Table], InputError | None]:
    """Those among the images. One that cannot be read matters only if no folders give the classes."""
    found = []
    failure = None
    for _, path in tree.with_suffix(*tables.SUFFIXES) if tree.images() else ():
        try:
            if may_label(path):
                found.append(read_csv(path, tree.content(path), locator))
        except InputError as error:
            failure = error
    return found, failure


def list_tree(tree: Tree, hints: Hints, more_tables: Sequence[Table] = ()) -> Listing:
    locator = Locator(tree.root, tree)
    found, unreadable = _read_tables(tree, locator)
    found += more_tables
    if hints.label_column and not found:
        raise unreadable or InputError(f"data.label_column: {tree.root} has no table of labels.")
    try:
        folders = list_folders(tree, hints)
    except InputError:
        if unreadable:
            raise unreadable from None
        if listing := list_tables(found, locator, hints):
            return listing
        raise
    if len(folders.classes()) > 1:
        return list_beside_folders(found, locator, hints, folders) if found else folders
    return list_tables(found, locator, hints) or folders


def list_table(table: Table, locator: Locator, hints: Hints) -> Listing:
    listing = list_tables([table], locator, hints)
    if listing is None:
        raise InputError(
            f"{table.path} names no image in or under {locator.folder}. It needs a column with each image's path or "
            "name, and one called `label`."
        )
    return listing


def list_labelled(path: Path, hints: Hints) -> Listing:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if is_tree(path):
        listing = list_tree(open_tree(path), hints)
    elif is_table(path):
        locator = Locator(path.parent)
        listing = list_table(read_csv(str(path), None, locator), locator, hints)
    else:
        raise InputError(f"{path} is not a folder of classes, a zip file or a CSV file, so it gives no labels.")
    listing.tidy()
    return listing
