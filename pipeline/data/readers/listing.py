"""What a reader of a user's data finds, before any image is decoded."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

from halrp.data.pixels import ImageSource

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Listing:
    """`images`, `names` and `places` have an entry per image."""

    images: Iterable[ImageSource] = ()
    names: list[str] = field(default_factory=list)  # for messages
    places: list[tuple[str, str, str]] = field(default_factory=list)  # (task or "", class, split)
    declared: list[str] = field(default_factory=list)  # the classes, where the data gives them an order

    def classes(self) -> list[tuple[str, str]]:
        """(task, class): as declared, else by name, with 2 before 10."""
        rank = {name: index for index, name in enumerate(self.declared)}
        found = {(task, name) for task, name, _ in set(self.places)}
        return sorted(found, key=lambda pair: (_natural(pair[0]), rank.get(pair[1], 0), _natural(pair[1])))


def _natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name


def as_text(name: str) -> str:
    """One spelling on every system, as macOS stores accents apart from letters, and always valid Unicode."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def split_in(name: str) -> str | None:
    """The split that a word of `name` stands for, the last such word counting."""
    return next((SPLITS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in SPLITS), None)
