"""Find the image that a table's cell names: by its path, the end of its path, or its name without the extension."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from halrp.data.layouts.names import as_text, split_and_subject
from halrp.data.layouts.tree import Tree, open_tree
from halrp.data.walk import is_image

_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:[.,]0*)?")


def _parts(path: str) -> list[str]:
    return [part for part in as_text(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _key(name: str) -> str:
    """Without extension and letter case. A spreadsheet saves the id 007 as 7, or as 7.0."""
    stem = name.rpartition(".")[0] if is_image(name) else name
    number = _WHOLE_NUMBER.fullmatch(stem)
    return number[1] if number else stem.casefold()


def _shared(first: list[str], second: list[str]) -> int:
    """How many leading parts they have in common."""
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


class Locator:
    """Looks among the files of a tree. Without one it looks on disk, and under `folder` for what is not there."""

    def __init__(self, folder: Path, tree: Tree | None = None) -> None:
        self.folder = folder
        self.on_disk = tree is None
        self.tree = tree or Tree(folder)

    @cached_property
    def _by_key(self) -> dict[str, list[tuple[list[str], str]]]:
        if self.on_disk:
            self.tree = open_tree(self.folder)
        found = defaultdict(list)
        for _, path in self.tree.images():
            parts = _parts(path)
            found[_key(parts[-1])].append((parts, path))
        return found

    @cached_property
    def _paths(self) -> set[str]:
        return {path for _, path in self.tree.images()}

    def exactly(self, cell: str, table: str) -> str | None:
        """The image whose path the cell is, from the table's folder."""
        if not is_image(cell):
            return None
        path = os.path.normpath(os.path.join(os.path.dirname(table), cell.replace("\\", "/")))
        exists = os.path.isfile(path) if self.on_disk else path in self._paths
        return path if exists else None

    def candidates(self, cell: str, table: str, split: str = "") -> list[str]:
        """The images that fit it best. Among equal names, those of the row's `split` and near the table do."""
        if path := self.exactly(cell, table):
            return [path]
        wanted = _parts(cell)
        found = self._by_key.get(_key(wanted[-1]), []) if wanted else []
        if not found:
            return []
        folders = [part.casefold() for part in reversed(wanted[:-1])]
        home = _parts(os.path.dirname(table))
        root_depth = len(_parts(str(self.folder)))

        def fit(parts: list[str]) -> tuple[int, ...]:
            splits = {split_and_subject(part)[0] for part in parts[root_depth:-1]} - {None}
            return (
                _shared(folders, [part.casefold() for part in reversed(parts[:-1])]),
                _shared(home, parts),
                split in splits,
                not splits,
                parts[-1] == wanted[-1],
                parts[-1].rpartition(".")[0] == wanted[-1],
            )

        fits = [fit(parts) for parts, _ in found] if len(found) > 1 else [()]
        best = max(fits)
        return [path for each, (_, path) in zip(fits, found, strict=True) if each == best]
