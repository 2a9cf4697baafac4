"""`halrp store`: show what takes the space, and remove trials and left-overs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from halrp.errors import InputError, suggestion
from pipeline.console import console, print_table, redact, size
from pipeline.store.inventory import Inventory, Listing, remove_files, take_inventory
from pipeline.store.trials import Store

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
    total, cache, left = (
        size(inventory.bytes(each)) for each in (inventory.sizes, inventory.cache, inventory.left_overs())
    )
    console.print(f"{store.files.location}: {total} in all, for {len(inventory.owned)} trials. Cached work: {cache}.")
    if inventory.left_overs() and not store.live():
        console.print(f"Left-overs that nothing refers to: {left}. `halrp store clean` removes them.")


def select(inventory: Inventory, prefixes: Sequence[str], filters: Mapping[str, Sequence[Any]]) -> set[str]:
    """The keys of the trials that have one of `prefixes`, and one of the values of each filter."""
    listings = inventory.listings
    for name, values in filters.items():
        present = {getattr(listing, name) for listing in inventory.listings} - {None}
        wanted = set()
        for value in values:
            alike = {each for each in present if str(each).casefold() == str(value).casefold()}
            if not alike:
                raise InputError(
                    f"--{name}: no trial in the store has {value!r}. {suggestion(value, map(str, present))}"
                )
            wanted |= {value} & alike or alike
        listings = {listing for listing in listings if not values or getattr(listing, name) in wanted}
    named = set()
    for prefix in prefixes:
        keys = {key for key in inventory.owned if key.startswith(prefix.lower())}
        if len(keys) != 1:
            raise InputError(
                f"{prefix!r} starts the key of {len(keys)} trials. `halrp status --trials` lists the keys."
            )
        named |= keys
    if not (keys := {listing.key for listing in listings if not prefixes or listing.key in named}):
        raise InputError("No trial in the store meets all of these conditions.")
    return keys


def _refuse_if_live(store: Store) -> None:
    if store.live():
        raise InputError(f"A sweep is running on {store.files.location}. Let it end, or stop it, and try again.")


def _describe(inventory: Inventory, listings: Collection[Listing]) -> None:
    _print_sizes(inventory, listings)
    lines = sorted(
        (
            each.sweep or NO_SWEEP,
            f"{each.method} order={each.order} seed={each.seed} fraction={each.fraction:g}",
            each.key,
        )
        for each in listings
    )
    for sweep, trial, key in lines[:LISTED_TRIALS]:
        console.print(f"{key[:8]}  {sweep}: {trial}")
    if lines[LISTED_TRIALS:]:
        console.print(f"... and {len(lines) - LISTED_TRIALS} more")


def _delete_runs(store: Store, uri: str, listings: Collection[Listing]) -> None:
    """A finished run is never written again, so it would keep the old figures of a trial that trains anew."""
    from pipeline.tracking.mirror import Mirror, database_file

    if (path := database_file(uri)) and not path.exists():
        return
    try:
        for sweep in {listing.sweep for listing in listings if listing.sweep}:
            Mirror(uri, sweep, store).delete(listing.key for listing in listings if listing.sweep == sweep)
    except Exception as error:
        console.print(redact(f"MLflow at {uri} cannot be written, so it keeps their runs. {error}")[:500])


def remove(store: Store, choose: Callable[[Inventory], set[str]], agreed: Callable[[], bool], uri: str | None) -> None:
    """Remove the trials whose keys `choose` gives, their runs at `uri`, and all left-overs, once that is `agreed`."""

    def survey() -> tuple[Inventory, set[str], set[str]]:
        _refuse_if_live(store)
        inventory = _inventory(store)
        keys = choose(inventory)
        return inventory, keys, inventory.freed_by(keys) | inventory.left_overs()

    inventory, keys, paths = survey()
    if not paths:
        return console.print("There is nothing to remove.")
    listings = {listing for listing in inventory.listings if listing.key in keys}
    if keys:
        _describe(inventory, listings)
        freed = size(inventory.bytes(inventory.freed_by(keys)))
        console.print(redact(f"To remove: {len(keys)} trials and the cached work ({freed}), and their runs in {uri}"))
    if left := inventory.left_overs():
        console.print(f"To remove: {len(left)} left-over files ({size(inventory.bytes(left))})")
    if not agreed():
        return console.print("Nothing was removed.")
    if survey()[1:] != (keys, paths):
        raise InputError("The store has changed meanwhile, so nothing was removed. Run the command again.")
    remove_files(store, paths)
    if uri:
        _delete_runs(store, uri, listings)
    console.print(f"Removed {len(keys)} trials and freed {size(inventory.bytes(paths))}.")
