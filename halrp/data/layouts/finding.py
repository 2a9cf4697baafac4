"""Choose the reader for a path that holds image files."""

from pathlib import Path

from halrp.data.layouts.folders import list_folders
from halrp.data.layouts.listing import Hints, Listing
from halrp.data.layouts.tree import Tree, open_tree
from halrp.errors import InputError


def holds_files(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def list_tree(tree: Tree, hints: Hints) -> Listing:
    return list_folders(tree, hints)


def list_labelled(path: Path, hints: Hints) -> Listing:
    """Of a folder, a zip file or a table of labels."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not holds_files(path):
        raise InputError(f"{path} is not a folder of classes, a zip file or a CSV file, so it gives no labels.")
    listing = list_tree(open_tree(path), hints)
    listing.match_spellings()
    return listing
