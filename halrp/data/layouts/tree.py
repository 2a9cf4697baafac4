"""The files under a folder or in a zip file, as one kind of thing."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from zipfile import ZipInfo

from halrp.data.layouts.archives import open_zip
from halrp.data.layouts.names import decoded
from halrp.data.walk import Entry, Folders, is_image, is_litter, walk

MAX_ZIP_BYTES = 256 << 30  # members are unpacked one at a time
MAX_MEMBER_BYTES = 1 << 30
_UTF8_FLAG = 0x800


def _parts(member: ZipInfo) -> list[str]:
    name = member.filename
    if not name.isascii() and not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so
        name = decoded(name.encode("cp437"), ["utf_8", "cp437"]) or name
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


@dataclass
class Tree:
    root: Path
    entries: list[Entry] = field(default_factory=list)  # a zip's member has the path that it would have in a folder
    members: dict[str, tuple[Path, str]] = field(default_factory=dict)  # by that path: the zip, and the name in it

    def with_suffix(self, *suffixes: str) -> list[Entry]:
        return [entry for entry in self.entries if entry[1].lower().endswith(suffixes)]

    def images(self) -> list[Entry]:
        return [entry for entry in self.entries if is_image(entry[1])]

    def sources(self, paths: Iterable[str]) -> Iterator[str | bytes]:
        """Each file's path, or its content if it is in a zip."""
        for archive_path, group in groupby(paths, self._archive_of):
            if archive_path is None:
                yield from group
                continue
            with open_zip(archive_path, MAX_ZIP_BYTES) as archive:
                for path in group:
                    member = archive.getinfo(self.members[path][1])
                    if member.file_size > MAX_MEMBER_BYTES:
                        raise ValueError(f"{member.filename} is above the limit of {MAX_MEMBER_BYTES >> 30} GiB")
                    yield archive.read(member)

    def content(self, path: str) -> bytes | None:
        """Of a zip's member; None for a file on disk."""
        (source,) = self.sources([path])
        return source if isinstance(source, bytes) else None

    def _archive_of(self, path: str) -> Path | None:
        return self.members[path][0] if path in self.members else None

    def add_zip(self, path: Path, above: Folders = ()) -> None:
        with open_zip(path, MAX_ZIP_BYTES) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        parts = {member.filename: _parts(member) for member in members}
        for name in sorted(parts, key=parts.__getitem__):
            if parts[name] and not any(map(is_litter, parts[name])):
                virtual = os.path.join(path, *parts[name])
                self.entries.append(((*above, *parts[name][:-1]), virtual))
                self.members[virtual] = (path, name)


def open_tree(path: Path) -> Tree:
    """Of a folder or a zip file. In a folder without images, zip files count as folders."""
    tree = Tree(path)
    if not path.is_dir():
        tree.add_zip(path)
        return tree
    tree.entries = list(walk(path))
    archives = tree.with_suffix(".zip")
    if archives and not tree.images() and not tree.with_suffix(".parquet", ".npz"):
        tree.entries = [entry for entry in tree.entries if entry not in archives]
        for folders, archive in archives:
            tree.add_zip(Path(archive), (*folders, Path(archive).stem))
    return tree
