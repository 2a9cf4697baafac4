"""What a reader of a user's data finds, before any image is decoded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

from halrp.data.layouts.names import TRAIN, as_text, folded, natural

if TYPE_CHECKING:
    from halrp.data.pixels import ImageSource

NO_LABEL = "images that have no label"


@dataclass(frozen=True)
class Hints:
    """The user's word on what the files leave open: the settings of the same names."""

    task_folders: bool | None = None
    label_column: str | None = None


class Place(NamedTuple):
    task: str  # or ""
    label: str
    split: str  # or "", where the data names none


@dataclass
class Listing:
    """`images`, `names` and `places` have an entry per image."""

    images: Iterable["ImageSource"] = ()
    names: list[str] = field(default_factory=list)  # a file's path, or a file and a row
    places: list[Place] = field(default_factory=list)
    declared: list[str] = field(default_factory=list)  # the classes, where the data gives them an order
    notes: list[str] = field(default_factory=list)  # for the user, on what was passed over

    def classes(self) -> list[tuple[str, str]]:
        """(task, class): as declared, else by name, with 2 before 10."""
        rank = {name: index for index, name in enumerate(self.declared)}
        found = {(place.task, place.label) for place in set(self.places)}
        return sorted(found, key=lambda pair: (natural(pair[0]), rank.get(pair[1], 0), natural(pair[1])))

    def note(self, what: str, names: Sequence[str]) -> None:
        if names:
            self.notes.append(f"Passed over {len(names):,} {what}, such as {as_text(names[0])}")

    def keep(self, kept: Sequence[bool]) -> None:
        self.images = compress(self.images, kept)
        self.names = list(compress(self.names, kept))
        self.places = list(compress(self.places, kept))

    def tidy(self) -> None:
        """Mend what the splits disagree on, whichever reader found them."""
        self._match_spellings()
        self._drop_placeholders()

    def _drop_placeholders(self) -> None:
        """A split whose only label is no class, as in `test/unknown/`, has no labels."""
        distinct = set(self.places)
        trained = {(place.task, place.label) for place in distinct if place.split in (TRAIN, "")}
        labels = defaultdict(set)
        for task, label, split in distinct:
            labels[task, split].add((task, label))
        blank = {key for key, found in labels.items() if trained and len(found) == 1 and not found & trained}
        if blank:
            kept = [(place.task, place.split) not in blank for place in self.places]
            self.note(NO_LABEL, [name for name, keep in zip(self.names, kept, strict=True) if not keep])
            self.keep(kept)

    def _match_spellings(self) -> None:
        """Where another split spells a task or class a little differently, take the training split's spelling."""
        distinct = set(self.places)
        trained = {(place.task, place.label) for place in distinct if place.split in (TRAIN, "")}
        spellings = defaultdict(list)
        for task, label in trained:
            spellings[folded(task), folded(label)].append((task, label))
        renamed = {}
        for place in distinct:
            matches = spellings.get((folded(place.task), folded(place.label)), [])
            if len(matches) == 1:
                task, label = matches[0]
                renamed[place] = Place(task, label, place.split)
        self.places = [renamed.get(place, place) for place in self.places]
