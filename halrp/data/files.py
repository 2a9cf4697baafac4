"""Read the image files and PIL images that a `Learner` is given. Importing this needs Pillow."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from halrp.data.decoding import check_decoded_size, decode_into
from halrp.data.layouts.finding import list_labelled
from halrp.data.layouts.listing import Hints, Listing
from halrp.data.layouts.names import TEST, TRAIN, VAL
from halrp.data.layouts.tree import open_tree
from halrp.data.pixels import ImageSource, Reading
from halrp.errors import InputError


def decode(
    sources: Iterable[ImageSource], names: Sequence[str], fields: Mapping[str, Any]
) -> tuple[np.ndarray, dict[str, Any]]:
    """uint8 (N, H, W, C), and the reading's `fields` with the bit depth that the images turned out to have."""
    reading = Reading(**fields)
    if reading.bit_depth is not None and reading.bit_depth not in range(1, 17):
        raise InputError(f"bit_depth: {reading.bit_depth!r} must be a whole number from 1 to 16.")
    check_decoded_size(len(names), reading.shape)
    images = np.empty((len(names), *reading.shape), np.uint8)
    return images, decode_into(images, sources, names, reading).fields()


def images_under(paths: Iterable[str | os.PathLike[str]]) -> tuple[Iterator[ImageSource], list[str]]:
    """Sources and names of image files. A folder or a zip file stands for the images in it, in order of name."""
    groups: list[Iterable[ImageSource]] = []
    names: list[str] = []
    for path in map(Path, paths):
        if path.is_dir() or path.suffix.lower() == ".zip":
            tree = open_tree(path)
            found = [file for _, file in tree.images()]
            if not found:
                raise InputError(f"{path} holds no images.")
            groups.append(tree.sources(found))
            names += found
        else:
            groups.append([path])
            names.append(str(path))
    return (source for group in groups for source in group), names


def one_split(path: Path, split: str) -> Listing:
    """The labelled images of one task: those of `split`, or all of them if the data names no splits.

    Validation images stand in for test images where there are none.
    """
    listing = list_labelled(path, Hints())
    if not listing.places:
        raise InputError(f"{path} holds no labelled images.")
    tasks = sorted({place.task for place in listing.places})
    if len(tasks) > 1:
        raise InputError(
            f"{path} has {len(tasks)} folders that each hold folders, such as {tasks[0]!r}. If those are tasks, name "
            "one of them. If they are classes, give the images' paths and their labels."
        )
    found = {place.split for place in listing.places}
    choices = [{TRAIN, ""}] if split == TRAIN else [{TEST}, {VAL}, {""}]
    wanted = next((choice for choice in choices if choice & found), None)
    if wanted is None:
        raise InputError(f"{path} has no labelled {split} images, only {' and '.join(sorted(found))} images.")
    listing.keep([place.split in wanted for place in listing.places])
    return listing


def held_out(path: Path) -> Listing:
    """The labelled test and validation images, if any."""
    listing = list_labelled(path, Hints())
    listing.keep([place.split in (TEST, VAL) for place in listing.places])
    return listing
