"""`halrp store`: show what takes the space, and remove trials and left-overs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from halrp.errors import InputError
from pipeline.console import console, print_table, redact, size
from pipeline.store import selection
from pipeline.store.inventory import Inventory, remove_files, take_inventory
from pipeline.store.selection import Listing
from pipeline.store.trials import Store
from pipeline.tracking.sync import forget

LISTED_TRIALS = 20
NO_SWEEP = "(tuning)"


def _inventory(store: Store) -> Inventory:
    inventory = take_inventory(store)
    if not inventory.sizes:
        raise InputError(f"{store.files.location} holds no sweep and no trial. Name another store with --store.")
    return inventory


def _print_sizes(inventory: Inventory, listings: Collection[Listing]) -> None:
    keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for listing in listings:
        keys[listing.sweep or NO_SWEEP, listing.method].add(listing.key)
    users = Counter(path for paths in inventory.owned.values() for path in paths)
    rows = []
    for names, own in sorted(keys.items()):
        uses = Counter(path for key in own for path in inventory.owned[key])
        alone = [path for path, count in uses.items() if count == users[path]]
        rows.append([*names, str(len(own)), size(inventory.bytes(uses)), size(inventory.bytes(alone))])
    print_table(["sweep", "method", "trials", "size", "not shared"], rows, text_columns=2)


def show(store: Store) -> None:
    inventory = _inventory(store)
    _print_sizes(inventory, inventory.listings)
    total = size(inventory.bytes(inventory.sizes))
    cache = size(inventory.bytes(inventory.cache))
    console.print(f"{store.files.location}: {total} in all, for {len(inventory.owned)} trials. Cached work: {cache}.")
    if inventory.left_overs() and not store.live():
        left = size(inventory.bytes(inventory.left_overs()))
        console.print(f"Left-overs that nothing refers to: {left}. `halrp store clean` removes them.")


def select(inventory: Inventory, prefixes: Sequence[str], filters: Mapping[str, Sequence[Any]]) -> set[str]:
    """The keys of the trials that have files and meet the conditions."""
    return {listing.key for listing in selection.select(inventory.listings, prefixes, filters)}


def _refuse_if_live(store: Store) -> None:
    if store.live():
        raise InputError(f"A sweep is running on {store.files.location}. Let it end, or stop it, and try again.")


def _describe(inventory: Inventory, listings: Collection[Listing]) -> None:
    _print_sizes(inventory, listings)
    lines = sorted({(listing.sweep or NO_SWEEP, str(listing), listing.key) for listing in listings})
    for sweep, trial, key in lines[:LISTED_TRIALS]:
        console.print(f"{key[:8]}  {sweep}: {trial}")
    if lines[LISTED_TRIALS:]:
        console.print(f"... and {len(lines) - LISTED_TRIALS} more")


def remove(
    store: Store, choose: Callable[[Inventory], set[str]], agreed: Callable[[], bool], uri: str | None
) -> set[str]:
    """Remove the trials whose keys `choose` gives, their runs at `uri`, and all left-overs, once that is `agreed`.

    Returns the keys of the trials that were removed.
    """

    def survey() -> tuple[Inventory, set[str], set[str]]:
        _refuse_if_live(store)
        inventory = _inventory(store)
        keys = choose(inventory)
        return inventory, keys, inventory.freed_by(keys) | inventory.left_overs()

    inventory, keys, paths = survey()
    if not paths:
        console.print("There is nothing to remove.")
        return set()
    listings = {listing for listing in inventory.listings if listing.key in keys}
    if keys:
        _describe(inventory, listings)
        freed = size(inventory.bytes(inventory.freed_by(keys)))
        console.print(redact(f"To remove: {len(keys)} trials and the cached work ({freed}), and their runs in {uri}"))
    left = inventory.left_overs()
    if left:
        console.print(f"To remove: {len(left)} left-over files ({size(inventory.bytes(left))})")
    if not agreed():
        console.print("Nothing was removed.")
        return set()
    if survey()[1:] != (keys, paths):
        raise InputError("The store has changed meanwhile, so nothing was removed. Run the command again.")
    remove_files(store, paths)
    if uri and keys:
        forget(store, uri, keys)
    console.print(f"Removed {len(keys)} trials and freed {size(inventory.bytes(paths))}.")
    return keys
