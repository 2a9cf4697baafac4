"""`halrp sync`, and what else brings MLflow up to the store outside a running sweep."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from halrp.errors import InputError
from pipeline.console import console, redact
from pipeline.store.sweeps import Sweep
from pipeline.store.trials import Store
from pipeline.tracking.experiments import open_client, our_experiments, pages
from pipeline.tracking.location import database_file
from pipeline.tracking.mirror import STORE_ID, Mirror, owner_of
from pipeline.tracking.runs import OWNER

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LISTED_PROBLEMS = 5


def mirror_experiment(
    client: MlflowClient, name: str, store: Store, sweeps: Sequence[Sweep], removed: Collection[str] = ()
) -> Mirror:
    mirror = Mirror(client, name, store, sweeps)
    mirror.update_all(removed)
    # A sweep that overlaps may have made a twin of one of our runs, or deleted ours as the twin of its own.
    if mirror.created_runs or mirror.problems:
        mirror.load_runs()
        mirror.update_all(removed)
    return mirror


def describe_problems(uri: str, mirrors: Iterable[Mirror]) -> str:
    """Empty if there are none."""
    problems = [problem for mirror in mirrors for problem in mirror.problems.values()]
    heading = redact(f"MLflow at {uri} has refused {len(problems)} runs, and has all others:")
    return "\n  ".join([heading, *problems[:_LISTED_PROBLEMS]]) if problems else ""


def _experiments_with(client: MlflowClient, query: str, keys: Collection[str] | None = None) -> list[str]:
    """The names of those that have a run which meets `query`, and is of one of `keys` if any are given."""
    names = []
    for experiment in our_experiments(client):
        runs = pages(client.search_runs, [experiment.experiment_id], query)
        if any(keys is None or run.data.tags.get("trial") in keys for run in runs):
            names.append(experiment.name)
    return names


def _wait_for_heartbeats(store: Store) -> None:
    """A driver that was killed on another host looks alive until its last heartbeat is old. A live one sends a new."""

    def heartbeats() -> set[bytes | None]:
        return {store.files.read(f"live/{name}") for name in store.files.names("live")}

    first = heartbeats()
    while any(store.live()) and len(heartbeats() - first) < len(store.live()):
        time.sleep(0.5)


def sync(store: Store, uri: str) -> None:
    sweeps = store.sweeps()
    if not sweeps and store.files.size(STORE_ID) is None:
        raise InputError(f"{store.files.location} holds no sweep. Name another store with --store.")
    _wait_for_heartbeats(store)
    mirrors = []
    try:
        client = open_client(uri)
        emptied = _experiments_with(client, f"tags.`{OWNER}` = '{owner_of(store)}'")
        for name in dict.fromkeys([*(sweep.plan.name for sweep in sweeps), *emptied]):
            mirrors.append(mirror_experiment(client, name, store, sweeps))
            console.print(redact(f"{name}: {sum(map(len, mirrors[-1].runs.values()))} runs in {uri}"))
    except InputError:
        raise
    except Exception as error:
        raise OSError(redact(f"MLflow at {uri} cannot be written: {error}")) from None
    if problems := describe_problems(uri, mirrors):
        raise OSError(problems)


def forget(store: Store, uri: str, keys: Collection[str]) -> None:
    """After these trials were removed from the store: their runs go, and so does the OPD that rested on them."""
    database = database_file(uri)
    if not keys or (database and not database.exists()):
        return
    keys = set(keys)
    sweeps = store.sweeps()
    try:
        client = open_client(uri)
        names = _experiments_with(client, "", keys)
        problems = describe_problems(uri, [mirror_experiment(client, name, store, sweeps, keys) for name in names])
    except Exception as error:
        problems = redact(f"MLflow at {uri} cannot be written. {error}")[:500]
    if problems:
        console.print(f"{problems}\nOnce that is mended, run: halrp sync")
