"""What a store holds, which trials own its files, and what can go."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pipeline.store.files import Files, LocalFiles, ObjectFiles, each
from pipeline.store.manifests import MANIFEST
from pipeline.store.records import DIGEST, is_record, read_record
from pipeline.store.selection import Listing, listings_of
from pipeline.store.sweeps import Sweep
from pipeline.store.trials import MODELS, SHARED, SHARED_TENSORS, Store, tensor_path

_RECORD = rf"{DIGEST}\.json"
_TENSORS = rf"{DIGEST}\.safetensors"
_PARTIAL = rf"\.{DIGEST}\.partial"
# The paths that the store writes under each of its folders, in the order in which it is safe to remove from them.
# The folders may also hold a user's files.
_PATHS = {
    SHARED: rf"{_RECORD}|{_PARTIAL}|{MODELS}/({_TENSORS}|{_PARTIAL})",
    "results": rf"{DIGEST}(\.copy)?\.json|{_PARTIAL}",
    "work": rf"{DIGEST}/({MANIFEST}|{_TENSORS}|{_PARTIAL})",
    "failures": rf"{_RECORD}|{_PARTIAL}",
    MODELS: rf"{_TENSORS}|{_PARTIAL}",
    "sweeps": rf"{_RECORD}|{_PARTIAL}",
    "live": rf"{_RECORD}|{_PARTIAL}",
}
_TRIAL_FOLDERS = ("results", "work", "failures")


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


def _sizes(files: Files) -> dict[str, int]:
    """Of the files that are named as the store's are, half-written ones included."""
    assert isinstance(files, LocalFiles | ObjectFiles)
    return {
        f"{folder}/{path}": size
        for folder, pattern in _PATHS.items()
        for path, size in files.walk(folder).items()
        if re.fullmatch(pattern, path)
    }


def _is_ours(files: Files, path: str) -> bool:
    """For a file that nothing refers to, the name is not enough: users name files by their hashes too."""
    if path.endswith(".json"):
        return is_record(files, path)
    if path.endswith(".safetensors"):
        from pipeline.store.tensors import read_content  # torch takes seconds to import, and is seldom needed here

        folder, _, name = path.removesuffix(".safetensors").rpartition("/")
        return read_content(files, folder, name) is not None
    return True


def _records(store: Store, paths: Iterable[str], folder: str) -> Iterator[tuple[str, Any]]:
    wanted = [path for path in paths if path.rpartition("/")[0] == folder and path.endswith(".json")]
    records = each(store.files, lambda path: read_record(store.files, path), wanted)
    return ((path, record) for path, record in zip(wanted, records, strict=True) if record)


def _add_sweeps(found: Inventory, store: Store) -> None:
    for path, record in _records(store, found.sizes, "sweeps"):
        listings = listings_of([Sweep.from_json(record)])
        found.sweeps[path] = {listing.key for listing in listings}
        found.listings.update(listings)


def _add_trials(found: Inventory, store: Store) -> None:
    by_key: dict[str, set[str]] = defaultdict(set)
    for path in found.sizes:
        if path.partition("/")[0] in _TRIAL_FOLDERS and not path.endswith(".partial"):
            by_key[path.split("/")[1].partition(".")[0]].add(path)
    planned = {listing.key for listing in found.listings}
    for (key, paths), result in zip(by_key.items(), store.results(by_key), strict=True):
        records = {path for path in paths if path.startswith("results/")}
        if result:
            tensors = {tensor_path(MODELS, name) for name in result.model_files()}
            found.owned[key] = records | (tensors & found.sizes.keys())
            if key not in planned:
                labels = {name: result.labels[name] for name in ("method", "order", "seed", "fraction")}
                found.listings.add(Listing(key, **labels))
        elif key in planned and paths != records:
            found.owned[key] = paths - records
    found.listings = {listing for listing in found.listings if listing.key in found.owned}


def _add_cache(found: Inventory, store: Store) -> None:
    models = found.files_of(found.owned)
    for path, record in _records(store, found.sizes, SHARED):
        names = [name for name in record["tensors"].values() if tensor_path(MODELS, name) not in models]
        own = {tensor_path(SHARED_TENSORS, name) for name in names}
        if own <= found.sizes.keys():
            found.cache |= {path, *own}


def take_inventory(store: Store) -> Inventory:
    found = Inventory(_sizes(store.files))
    _add_sweeps(found, store)
    _add_trials(found, store)
    _add_cache(found, store)
    unclaimed = list(found.left_overs())
    verdicts = each(store.files, lambda path: _is_ours(store.files, path), unclaimed)
    for path, is_ours in zip(unclaimed, verdicts, strict=True):
        if not is_ours:
            del found.sizes[path]
    return found


def remove_files(store: Store, paths: Collection[str]) -> None:
    """Records go before their tensors, so that a stop half way leaves only left-overs."""
    assert isinstance(store.files, LocalFiles | ObjectFiles)
    for folder in _PATHS:
        store.remove(path for path in paths if path.startswith(f"{folder}/"))
    for folder in {path.rpartition("/")[0] for path in paths if path.startswith("work/")}:
        if not store.files.walk(folder):
            store.files.remove(folder)
