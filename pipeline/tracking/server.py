"""`halrp ui`: MLflow's web interface on the database that sweeps write to."""

import logging
import os
import socket
import warnings
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from halrp.errors import InputError
from pipeline import workspace
from pipeline.console import console, redact
from pipeline.errors import stopped_by_signals
from pipeline.tracking import view
from pipeline.tracking.experiments import keep_artifacts_beside, open_client, our_experiments
from pipeline.tracking.location import ARTIFACTS, database_file

if TYPE_CHECKING:
    from mlflow import MlflowClient

HOST = "127.0.0.1"
PORT = 5000


def _listen(wanted: int | None) -> socket.socket:
    """Without a wish, on the usual port or else any."""
    for port in [wanted] if wanted else [PORT, 0]:
        with suppress(OSError):
            return socket.create_server((HOST, port))
    raise InputError(f"--port: {wanted} is taken, or not allowed.")


def _application(client: MlflowClient, artifacts: Path) -> Any:
    """MLflow's own, with a page that sets the view."""
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = client.tracking_uri  # as `mlflow server` tells its workers
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = artifacts.as_uri()
    with warnings.catch_warnings(action="ignore"):  # MLflow's own use of its libraries
        from flask import Response
        from mlflow.server import app as pages
        from mlflow.server.fastapi_app import app

    index = (Path(str(pages.static_folder)) / "index.html").read_text(encoding="utf-8")
    additions = f'<script src="halrp.js"></script><style>{view.STYLE}</style>'

    def defaults() -> Response:
        views = {experiment.experiment_id: experiment.tags[view.VIEW_TAG] for experiment in our_experiments(client)}
        return Response(view.defaults_script(views), mimetype="text/javascript")

    pages.add_url_rule("/halrp.js", view_func=defaults)
    pages.view_functions["serve"] = lambda: index.replace("</title>", f"</title>{additions}")
    return app


def _show_own_server(uri: str, name: str) -> None:
    console.print(redact(f"The runs are on a server of their own, in experiment {name!r}: {uri}"))
    if uri.startswith("databricks"):
        return
    with suppress(Exception):  # it need not be in reach of this machine
        if experiment := open_client(uri).get_experiment_by_name(name):
            console.print(redact(f"Open {uri.rstrip('/')}/{view.page(experiment.experiment_id, shared=True)}"))


def _open(uri: str) -> MlflowClient:
    try:
        client = open_client(uri)
        if database := database_file(uri):
            for experiment in our_experiments(client):
                keep_artifacts_beside(database, experiment)
    except Exception as error:  # each kind of database has errors of its own
        raise OSError(redact(f"MLflow at {uri} cannot be read: {error}")) from None
    return client


def _first_page(client: MlflowClient, name: str) -> str:
    """That of the experiment of this name, or else of the only one, or else the list of all."""
    ours = our_experiments(client)
    found = [experiment for experiment in ours if experiment.name == name] or ours
    return view.page(found[0].experiment_id) if len(found) == 1 else "#/experiments"


def serve(uri: str, experiment: str, port: int | None, browser: bool) -> None:
    if uri.startswith(("http://", "https://", "databricks")):
        return _show_own_server(uri, experiment)
    database = database_file(uri)
    if database and not database.is_file():
        raise InputError(f"{database} does not exist. `halrp run` writes it, and `halrp sync` rebuilds it.")
    import uvicorn

    with stopped_by_signals(), suppress(KeyboardInterrupt), _listen(port) as listener:
        console.print(redact(f"Starting MLflow on {uri}"))
        client = _open(uri)
        application = _application(client, (database.parent if database else workspace.home()) / ARTIFACTS)
        logging.disable(logging.ERROR)  # a sound server also logs tracebacks
        address = f"http://{HOST}:{listener.getsockname()[1]}/{_first_page(client, experiment)}"
        console.print(f"Open {address}\nCtrl-C stops it.")
        if browser:
            webbrowser.open(address)
        uvicorn.Server(uvicorn.Config(application, log_config=None, timeout_graceful_shutdown=2)).run([listener])
