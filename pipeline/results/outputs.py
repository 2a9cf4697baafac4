"""Write into a folder that may hold a user's files, and never replace or remove one of those.

A hidden record in the folder lists what halrp has written there, by digest. So a file that was edited is the user's.
"""

import json
import random
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from halrp.errors import InputError
from pipeline import workspace
from pipeline.digests.content import digest_bytes
from pipeline.store.files import LocalFiles, open_files

RECORD = ".halrp-written"
_VERSIONS = 20  # of each file, since DVC or git may bring an earlier one back
_ATTEMPTS = 8
_LISTED = 5

Record = dict[str, list[str]]  # by name: the digests that the file has had, the latest first
Recognise = Callable[[str, bytes], bool]


class Output:
    """A folder or a URI. `recognise` tells halrp's files by name and content, where the record does not list them."""

    def __init__(self, location: str | Path, force: bool = False, recognise: Recognise | None = None) -> None:
        self.files = open_files(workspace.output(str(location)))
        self.location = self.files.location
        self.force = force
        self.recognise = recognise

    def record(self) -> Record:
        try:
            return dict(json.loads(self.files.read(RECORD) or b"{}"))
        except ValueError, TypeError:  # a damaged record vouches for no file
            return {}

    def _is_file(self, name: str) -> bool:
        if isinstance(self.files, LocalFiles):
            return (self.files.root / name).is_file()
        return self.files.size(name) is not None

    def _is_in_the_way(self, name: str, record: Record) -> bool:
        if isinstance(self.files, LocalFiles) and (self.files.root / name).is_dir():
            raise InputError(f"{self.location}/{name} is a folder. Move it, or name another place with --out.")
        return not self.force and self._is_file(name) and not self._is_ours(name, record)

    def _is_ours(self, name: str, record: Record) -> bool:
        if name in record:
            return digest_bytes(self.files.read(name) or b"") in record[name]
        return self.recognise is not None and self.recognise(name, self.files.read(name) or b"")

    def _refuse_foreign(self, names: Iterable[str], record: Record) -> None:
        foreign = [name for name in names if self._is_in_the_way(name, record)]
        if foreign:
            more = f" and {len(foreign) - _LISTED} more" if len(foreign) > _LISTED else ""
            raise InputError(
                f"{self.location} has {', '.join(foreign[:_LISTED])}{more}, which halrp did not write as it is now. "
                "Nothing was replaced. Move it, or name another place with --out, or add --force to replace it."
            )

    def claim(self, names: Iterable[str]) -> None:
        """Refuse, before the work, what `write` would refuse after it."""
        try:
            self._refuse_foreign(names, self.record())
            self._probe()
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.location}: {error}") from error

    def _probe(self) -> None:
        """Leaves nothing behind, not even the folder."""
        files = self.files
        if isinstance(files, LocalFiles):
            files = LocalFiles(str(next(each for each in (files.root, *files.root.parents) if each.exists())))
        name = f".{uuid.uuid4().hex}.writable"
        files.write(name, b"")
        files.remove(name)

    def holds(self, contents: Mapping[str, bytes]) -> bool:
        return all(self.files.read(name) == data for name, data in contents.items())

    def write(self, contents: Mapping[str, bytes], outdated: Iterable[str] = ()) -> None:
        """Write `contents` by name, and remove those of `outdated` that are halrp's."""
        record = self.record()
        self._refuse_foreign(contents, record)
        present = [name for name in outdated if name not in contents and self._is_file(name)]
        stale = [name for name in present if self._is_ours(name, record)]
        for attempt in range(_ATTEMPTS):  # where there are no locks, the last command to write leaves its whole set
            self._replace(contents, stale)
            if self.holds(contents):
                return
            time.sleep(random.SystemRandom().uniform(0, 2**attempt))
        raise OSError(f"Another command keeps writing to {self.location}. Give each a place of its own with --out.")

    def _replace(self, contents: Mapping[str, bytes], stale: list[str]) -> None:
        """The old files go first, so that a stop half way leaves a part of one set, and never a mix of two."""
        record = self.record()
        for name, data in contents.items():
            record[name] = list(dict.fromkeys([digest_bytes(data), *record.get(name, [])]))[:_VERSIONS]
        changed = {name: data for name, data in contents.items() if not self.holds({name: data})}
        going = [*stale, *changed] if len(contents) > 1 else stale
        for name in going:
            self.files.remove(name)
        self.files.write(RECORD, json.dumps(record, indent=0).encode(), durable=True)
        for name, data in changed.items():
            self.files.write(name, data, durable=True)
        if isinstance(self.files, LocalFiles):
            for folder in {name.rpartition("/")[0] for name in stale} - {""}:
                with suppress(OSError):  # it still holds something
                    (self.files.root / folder).rmdir()


class OutputFile:
    """One file, which is claimed at once."""

    def __init__(self, location: str | Path, force: bool = False) -> None:
        self.location = workspace.output(str(location))
        folder, _, self.name = self.location.rpartition("/")
        self.folder = Output(folder or "/", force)
        self.folder.claim([self.name])

    def write(self, data: bytes) -> None:
        self.folder.write({self.name: data})


class ModelFile:
    """It may be the only copy of its tasks. So one that exists gives way only to what is made from it, as `source`."""

    def __init__(self, path: Path, source: Path | None = None, force: bool = False) -> None:
        self.path = path
        self.force = force
        is_source = source is not None and path.exists() and source.exists() and path.samefile(source)
        if path.exists() and not is_source and not force:
            raise InputError(
                f"--out: {path} exists already, and was left as it is. Name another file, or add --force to replace it."
            )
        Output(path.absolute().parent, force=True).claim([path.name])
        self.claimed = self._version()

    def _version(self) -> tuple[int, ...] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def write(self, save: Callable[[Path], None]) -> None:
        """If another command has written the file since it was claimed, the work of both is kept."""
        if self.force or self._version() == self.claimed:
            return save(self.path)
        beside = self.path.with_stem(f"{self.path.stem}-{uuid.uuid4().hex[:8]}")
        save(beside)
        raise OSError(f"{self.path} was changed meanwhile, and was left as it is. This model is in {beside}.")
