"""Choose trials by their keys and labels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from halrp.errors import InputError, suggestion
from pipeline.plan import Trial
from pipeline.store.sweeps import Sweep

_LEAST_ID_DIGITS = 4


@dataclass(frozen=True)
class Listing(Trial):
    """A trial as one sweep names it. Those of a tuning run have no sweep."""

    sweep: str | None = None  # its name
    sweep_id: str | None = None


def listings_of(sweeps: Iterable[Sweep]) -> list[Listing]:
    return [
        Listing(**vars(trial), sweep=sweep.plan.name, sweep_id=sweep.id)
        for sweep in sweeps
        for trial in sweep.plan.trials
    ]


def _with_label(listings: Collection[Listing], label: str, value: Any) -> set[Listing]:
    """Letter case counts only where it tells two values apart. A sweep goes by its name or the start of its id."""
    text = str(value).casefold()
    labelled = [listing for listing in listings if getattr(listing, label) is not None]
    alike = {listing for listing in labelled if str(getattr(listing, label)).casefold() == text}
    found = {listing for listing in alike if getattr(listing, label) == value} or alike
    if not found and label == "sweep" and len(text) >= _LEAST_ID_DIGITS:
        found = {listing for listing in labelled if str(listing.sweep_id).startswith(text)}
        if len({listing.sweep_id for listing in found}) > 1:
            raise InputError(f"--sweep: {value!r} starts the ids of several sweeps. `halrp status` lists them.")
    if not found:
        present = sorted({str(getattr(listing, label)) for listing in labelled})
        raise InputError(f"--{label}: no trial in the store has {value!r}. {suggestion(value, present)}")
    return found


def _with_key(listings: Collection[Listing], prefix: str) -> set[Listing]:
    found = {listing for listing in listings if listing.key.startswith(prefix.lower())}
    count = len({listing.key for listing in found})
    if count != 1:
        raise InputError(f"{prefix!r} starts the key of {count} trials. `halrp status --trials` lists the keys.")
    return found


def select(
    listings: Collection[Listing], prefixes: Sequence[str], filters: Mapping[str, Sequence[Any]]
) -> list[Listing]:
    """Those whose key starts with one of `prefixes`, and that have one of the values of each label in `filters`.

    Where no prefix or no value is given, any will do. The listings keep their order.
    """
    conditions = [[_with_label(listings, label, value) for value in values] for label, values in filters.items()]
    conditions.append([_with_key(listings, prefix) for prefix in prefixes])
    allowed = [set().union(*alternatives) for alternatives in conditions if alternatives]
    chosen = [listing for listing in listings if all(listing in each for each in allowed)]
    if not chosen:
        raise InputError("No trial in the store meets all of these conditions.")
    return chosen
