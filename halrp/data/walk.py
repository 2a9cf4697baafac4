"""List the files under a user's folder, without the litter that systems and tools leave there."""

import os
from collections.abc import Iterator
from pathlib import Path

from halrp.errors import InputError

IMAGE_SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".jfif",
    ".jp2",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".pnm",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}

Folders = tuple[str, ...]
Entry = tuple[Folders, str]  # the folders between the root and a file, and its path


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def walk(root: Path, folders: Folders = (), above: tuple[Path, ...] = ()) -> Iterator[Entry]:
    """In order of name. Links are followed, and a broken one counts as a file."""
    real = root.resolve()
    if real in above:
        raise InputError(f"{root} links to a folder that holds it.")
    with os.scandir(root) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from walk(Path(entry.path), (*folders, entry.name), (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield folders, entry.path
