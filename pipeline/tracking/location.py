"""Where MLflow's runs are, and the settings under which it is imported."""

import os
from pathlib import Path

from pipeline import workspace

# MLflow reads these when it is imported. They stop its telemetry and its look-ups on GitHub, and make it give up fast.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
ARTIFACTS = "mlruns"  # beside a database file, under MLflow's usual name
_SQLITE = "sqlite:///"


def prepare_environment() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def tracking_uri(setting: str | None) -> str:
    uri = setting or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    return _SQLITE + workspace.output(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else uri


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)).absolute() if uri.startswith(_SQLITE) else None
