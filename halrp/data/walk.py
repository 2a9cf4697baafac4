"""List the files under a user's folder, without the litter that systems and tools leave there."""

import os
from collections.abc import Iterator
from pathlib import Path

from halrp.errors import InputError

# HEIC cannot be read. It is listed so that such photos are reported, and not passed over as litter.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}

Entry = tuple[tuple[str, ...], str]  # the folders between the root and a file, and its path


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def walk(root: Path, folders: tuple[str, ...] = (), above: tuple[Path, ...] = ()) -> Iterator[Entry]:
    """In order of name. Links are followed, and a broken one counts as a file."""
    if (real := root.resolve()) in above:
        raise InputError(f"{root} links to a folder that holds it.")
    with os.scandir(root) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _LITTER:
            continue
        if entry.is_dir():
            yield from walk(Path(entry.path), (*folders, entry.name), (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield folders, entry.path
