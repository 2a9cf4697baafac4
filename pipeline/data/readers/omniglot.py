"""Read Omniglot's two archives as Omniglot-Rotation: every drawing in four rotations, split by drawing."""

import re
from pathlib import Path

import numpy as np

from halrp.data.layouts.archives import open_zip
from halrp.data.pixels import Reading
from halrp.errors import InputError
from pipeline.data.decoding import decode_images
from pipeline.data.source import Arrays, Decoded

CHARACTERS = 1200
DRAWINGS = 20
TRAIN_DRAWINGS = 15
ROTATIONS = 4
MAX_UNPACKED_BYTES = 256 << 20
_MEMBER = re.compile(r"images_\w+/([^/]+)/(character\d+)/\d+_\d+\.png")


def decode_omniglot(background: Path, evaluation: Path, reading: Reading) -> Decoded:
    """The first 1,200 characters by alphabet and name. `train_groups` numbers the drawings."""
    characters: dict[tuple[str, ...], dict[str, bytes]] = {}
    for path in (background, evaluation):
        with open_zip(path, MAX_UNPACKED_BYTES) as archive:
            matches = list(filter(None, map(_MEMBER.fullmatch, sorted(archive.namelist()))))
            if not matches:
                raise ValueError("it has no member like images_<set>/<alphabet>/character01/0001_01.png")
            for match in matches:
                characters.setdefault(match.groups(), {})[f"{path}, {match[0]}"] = archive.read(match[0])
    chosen = sorted(characters)[:CHARACTERS]
    for character in chosen:
        count = len(characters[character])
        if count != DRAWINGS:
            raise InputError(f"{background.parent}: {'/'.join(character)} has {count} drawings, not {DRAWINGS}.")
    files = {name: data for character in chosen for name, data in characters[character].items()}
    drawings = decode_images(files.values(), list(files), reading).reshape(len(chosen), DRAWINGS, *reading.shape)
    arrays: Arrays = {}
    for split, part in (("train", drawings[:, :TRAIN_DRAWINGS]), ("test", drawings[:, TRAIN_DRAWINGS:])):
        rotated = np.stack([np.rot90(part, turns, axes=(2, 3)) for turns in range(ROTATIONS)], axis=2)
        arrays[f"{split}_images"] = rotated.reshape(-1, *reading.shape)
        arrays[f"{split}_labels"] = np.arange(len(chosen)).repeat(part.shape[1] * ROTATIONS)
    arrays["train_groups"] = np.arange(len(chosen) * TRAIN_DRAWINGS).repeat(ROTATIONS)
    return ["/".join(character) for character in chosen], arrays
