"""What a store holds, which trials own its files, and what can go. Needs no torch."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.store.files import Files, LocalFiles, ObjectFiles, each
from pipeline.store.records import read_record
from pipeline.store.trials import MODELS, SHARED, Record, Store

TRIAL_FOLDERS = ("results", "work", "failures")
FOLDERS = (SHARED, *TRIAL_FOLDERS, MODELS, "sweeps", "live")  # in the order in which it is safe to remove from them
_OURS = re.compile(r"/\.?[0-9a-f]{32}[./]")  # the store's folder may also hold a user's files


@dataclass(frozen=True)
class Listing:
    """A trial as one sweep names it. Those of a tuning run have no sweep."""

    key: str
    sweep: str | None
    method: str
    order: str
    seed: int
    fraction: float


@dataclass
class Inventory:
    sizes: dict[str, int]  # by path
    listings: set[Listing] = field(default_factory=set)  # of the trials that have files
    owned: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by key: paths, tensors included
    sweeps: dict[str, set[str]] = field(default_factory=dict)  # by path: keys
    cache: set[str] = field(default_factory=set)  # the paths under `shared` that a later trial could use

    def bytes(self, paths: Iterable[str]) -> int:
        return sum(self.sizes[path] for path in paths)

    def files_of(self, keys: Iterable[str]) -> set[str]:
        return {path for key in keys for path in self.owned.get(key, ())}

    def left_overs(self) -> set[str]:
        return set(self.sizes) - self.files_of(self.owned) - self.cache - set(self.sweeps)

    def freed_by(self, keys: Collection[str]) -> set[str]:
        """The trials' files, less those that others share, and the record of any sweep that is left with no trial.

        All of the cache goes too: it does not say whose work it holds, and a removed trial must not come back from it.
        """
        if not keys:
            return set()
        staying = set(self.owned).difference(keys)
        emptied = {path for path, own in self.sweeps.items() if not own.isdisjoint(keys) and own.isdisjoint(staying)}
        return (self.files_of(keys) - self.files_of(staying)) | self.cache | emptied


def _walk(files: Files, folder: str) -> Iterator[tuple[str, int]]:
    """Every file of the store with its size, half-written ones included."""
    from pyarrow import fs

    assert isinstance(files, LocalFiles | ObjectFiles)
    system = fs.LocalFileSystem() if isinstance(files, LocalFiles) else files.fs
    root = Path(files.root).absolute().as_posix() if isinstance(files, LocalFiles) else files.root
    for info in system.get_file_info(fs.FileSelector(f"{root}/{folder}", allow_not_found=True, recursive=True)):
        if info.is_file and _OURS.search(path := info.path.removeprefix(f"{root}/")):
            yield path, info.size


def _tensor_paths(folder: str, references: Iterable[dict[str, str]]) -> set[str]:
    return {f"{folder}/{name}.safetensors" for reference in references for name in reference.values()}


def _records(store: Store, paths: Iterable[str], folder: str) -> Iterator[tuple[str, Any]]:
    wanted = [path for path in paths if path.rpartition("/")[0] == folder and path.endswith(".json")]
    records = each(store.files, lambda path: read_record(store.files, path), wanted)
    return ((path, record) for path, record in zip(wanted, records, strict=True) if record)


def _listing(key: str, sweep: str | None, labels: Record) -> Listing:
    return Listing(key, sweep, *(labels[name] for name in ("method", "order", "seed", "fraction")))


def take_inventory(store: Store) -> Inventory:
    found = Inventory({path: size for folder in FOLDERS for path, size in _walk(store.files, folder)})
    by_key: dict[str, set[str]] = defaultdict(set)
    for path in found.sizes:
        if path.partition("/")[0] in TRIAL_FOLDERS and not path.endswith(".partial"):
            by_key[path.split("/")[1].partition(".")[0]].add(path)
    for path, record in _records(store, found.sizes, "sweeps"):
        name, trials = record["plan"]["name"], record["plan"]["trials"]
        found.sweeps[path] = {trial["key"] for trial in trials}
        found.listings |= {_listing(trial["key"], name, trial) for trial in trials}
    planned = {listing.key for listing in found.listings}
    for (key, paths), result in zip(by_key.items(), store.results(by_key), strict=True):
        if result:
            tensors = _tensor_paths(MODELS, (result["model"] or {}).values()) & found.sizes.keys()
            found.owned[key] = {path for path in paths if path.startswith("results/")} | tensors
            if key not in planned:
                found.listings.add(_listing(key, None, result["labels"]))
        elif key in planned and (unfinished := {path for path in paths if not path.startswith("results/")}):
            found.owned[key] = unfinished
    found.listings = {listing for listing in found.listings if listing.key in found.owned}
    models = found.files_of(found.owned)
    for path, record in _records(store, found.sizes, SHARED):
        lacking = {f"{SHARED}/{name}" for name in _tensor_paths(MODELS, [record["tensors"]]) - models}
        if lacking <= found.sizes.keys():
            found.cache |= {path, *lacking}
    return found


def remove_files(store: Store, paths: Collection[str]) -> None:
    """Records go before their tensors, so that a stop half way leaves only left-overs."""
    for folder in FOLDERS:
        for _ in each(store.files, store.files.remove, [path for path in paths if path.startswith(f"{folder}/")]):
            pass
    for folder in {path.rpartition("/")[0] for path in paths if path.startswith("work/") and path.count("/") > 1}:
        if not store.files.names(folder):
            store.files.remove(folder)
