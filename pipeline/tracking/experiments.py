"""Open MLflow, and find or make a sweep's experiment. Importing MLflow takes over a second, so it waits until here."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from pipeline.tracking.location import ARTIFACTS, database_file, prepare_environment
from pipeline.tracking.view import VIEW_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment


def open_client(uri: str) -> MlflowClient:
    prepare_environment()
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    database = database_file(uri)
    if database is None:
        return MlflowClient(uri)
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{database}.lock"):  # two processes that create one database at once break each other's migration
        return MlflowClient(uri)


def pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """All that one of the client's searches finds."""
    token = None
    while True:
        page = search(*arguments, max_results=500, page_token=token)
        yield from page
        token = page.token
        if not token:
            return


def our_experiments(client: MlflowClient) -> list[Experiment]:
    return [experiment for experiment in pages(client.search_experiments) if VIEW_TAG in experiment.tags]


def keep_artifacts_beside(database: Path, experiment: Experiment) -> None:
    """MLflow fixes an experiment's artifact folder for good, from the current folder, and has no call to change it.

    A project that was moved or copied would go on using the old one. A folder that the user chose stays.
    """
    old = experiment.artifact_location
    new = (database.parent / ARTIFACTS / experiment.experiment_id).as_uri()
    is_local = old.startswith("file:") or "://" not in old
    if old == new or not is_local or PurePath(old).parts[-2:] != (ARTIFACTS, experiment.experiment_id):
        return
    values = {"new": new, "id": experiment.experiment_id}
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        connection.execute("update experiments set artifact_location = :new where experiment_id = :id", values)
        connection.execute(
            "update runs set artifact_uri = :new || '/' || run_uuid || '/artifacts' "
            "where experiment_id = :id and run_uuid in (select run_uuid from tags where key = 'trial')",
            values,
        )


def _find_or_create(client: MlflowClient, name: str, tags: dict[str, str]) -> Experiment:
    from mlflow import MlflowException

    if experiment := client.get_experiment_by_name(name):
        return experiment
    try:
        return client.get_experiment(client.create_experiment(name, tags=tags))
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # another sweep was faster
            return experiment
        raise


def open_experiment(client: MlflowClient, name: str, tags: dict[str, str]) -> str:
    """Returns its id."""
    experiment = _find_or_create(client, name, tags)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    for key, value in tags.items():
        if experiment.tags.get(key) != value:
            client.set_experiment_tag(experiment.experiment_id, key, value)
    if database := database_file(client.tracking_uri):
        keep_artifacts_beside(database, experiment)
    return str(experiment.experiment_id)
