"""`halrp ui`, `sync` and `store remove`: keep MLflow, the results and DVC in step with the store."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from halrp.errors import InputError
from pipeline import stage_files
from pipeline.actions import housekeeping
from pipeline.actions.context import announced_config, chosen_store, local_config
from pipeline.tracking import server
from pipeline.tracking.location import tracking_uri
from pipeline.tracking.sync import sync


def _chosen_uri(given: str | None) -> str:
    return tracking_uri(given or local_config().run.tracking_uri)


def open_ui(params: Path | None, uri: str | None, port: int | None, browser: bool | None) -> None:
    config = announced_config(params)
    browser = sys.stdout.isatty() if browser is None else browser
    server.serve(tracking_uri(uri or config.run.tracking_uri), config.name, port, browser)


def sync_mlflow(location: str | None, uri: str | None) -> None:
    sync(chosen_store(location), _chosen_uri(uri))


def remove_trials(
    location: str | None,
    keys: Sequence[str],
    filters: Mapping[str, Sequence[Any]],
    agreed: Callable[[], bool],
    uri: str | None,
) -> None:
    if not keys and not any(filters.values()):
        raise InputError("Name the trials: by key, or with --sweep, --method, --order, --seed or --fraction.")
    store = chosen_store(location)
    choose = partial(housekeeping.select, prefixes=keys, filters=filters)
    removed = housekeeping.remove(store, choose, agreed, _chosen_uri(uri))
    if removed:
        from pipeline.actions import rebuild  # drawing takes half a second to import

        stage_files.forget_outdated()
        rebuild.refresh(store, removed)


def clean_store(location: str | None, agreed: Callable[[], bool]) -> None:
    housekeeping.remove(chosen_store(location), lambda _: set(), agreed, None)
