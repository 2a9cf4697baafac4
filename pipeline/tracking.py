"""Mirror the store into MLflow: one run per experiment and trial key, written by the driver alone."""

import logging
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from halrp import metrics
from pipeline import workspace
from pipeline.console import console, redact
from pipeline.plan import Plan, Trial
from pipeline.results.records import accuracy_matrix, val_acc
from pipeline.store.trials import Record, Store

# MLflow reads these when it is imported. They stop its telemetry and its look-ups on GitHub, and make it give up fast.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
RETRY_SECONDS = 10
_STEP_METRICS = (
    *("seconds", "train_seconds", "updates", "peak_memory_bytes", "peak_gpu_bytes"),
    *("parameters", "stored_bytes", "increment"),
)


def tracking_uri(setting: str | None) -> str:
    uri = setting or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    return f"sqlite:///{workspace.output(uri.removeprefix('sqlite:///'))}" if uri.startswith("sqlite:///") else uri


def _step_values(steps: list[Record]) -> Iterator[tuple[str, float | None]]:
    """The metrics of the last of `steps`."""
    step = steps[-1]
    yield from ((name, step[name]) for name in _STEP_METRICS)
    for name in ("accuracy", "val_accuracy"):
        yield from ((f"{name}/task_{old['task']}", value) for old, value in zip(steps, step[name], strict=True))
    matrix = accuracy_matrix(steps)
    yield from (("acc", metrics.acc(matrix)), ("bwt", metrics.bwt(matrix)), ("val_acc", val_acc(step)))
    for layer, (rank, _) in step["ranks"].items():
        yield "rank/" + re.sub(r"[^\w.\-]", "_", layer)[:200], rank


@dataclass
class _Run:
    id: str
    steps: int
    status: str


class Mirror:
    """One experiment. Every write can be repeated, so after any fault it is enough to open it again."""

    def __init__(self, uri: str, name: str, store: Store) -> None:
        for key, value in ENVIRONMENT.items():
            os.environ.setdefault(key, value)
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self.store = store
        with self._creation_lock(uri):
            self.client = MlflowClient(uri)
            self.experiment = self._open_experiment(name)
        self.load()

    @staticmethod
    def _creation_lock(uri: str) -> AbstractContextManager[Any]:
        """Two processes that create one SQLite store at once break each other's migration."""
        if not uri.startswith("sqlite:///"):
            return nullcontext()
        path = Path(uri.removeprefix("sqlite:///"))
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{path}.lock")

    def _open_experiment(self, name: str) -> str:
        from mlflow import MlflowException

        if (experiment := self.client.get_experiment_by_name(name)) is None:
            try:
                return str(self.client.create_experiment(name))
            except MlflowException:  # another sweep may have been faster
                if (experiment := self.client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def load(self) -> None:
        """Index the runs by trial key. Where two sweeps each made one, both keep the same and delete the other."""
        found: defaultdict[str, list[_Run]] = defaultdict(list)
        token = None
        while True:
            page = self.client.search_runs([self.experiment], max_results=200, page_token=token)
            for run in page:
                if key := run.data.tags.get("trial"):
                    found[key].append(_Run(run.info.run_id, int(run.data.tags.get("steps", 0)), run.info.status))
            if not (token := page.token):
                break
        self.runs = {key: min(runs, key=lambda run: run.id) for key, runs in found.items()}
        for extra in {run.id for runs in found.values() for run in runs} - {run.id for run in self.runs.values()}:
            self.client.delete_run(extra)

    def write(self, plan: Plan, trial: Trial, failure: str | None = None) -> None:
        """Bring a trial's run up to the store's state."""
        from mlflow.entities import Metric, Param, RunTag

        run = self.runs.get(trial.key)
        if run and run.status == "FINISHED":
            return
        result = self.store.result(trial.key)
        steps = result["steps"] if result else self.store.steps(trial.key)
        status = "FINISHED" if result else "FAILED" if failure else "RUNNING"
        if not steps and not failure:
            return
        if run is None:
            start = int(1000 * (steps[0]["time"] - steps[0]["seconds"])) if steps else None
            created = self.client.create_run(self.experiment, start, {"trial": trial.key}, str(trial))
            run = self.runs[trial.key] = _Run(created.info.run_id, 0, "RUNNING")
        if len(steps) > run.steps or failure:
            setup = plan.setups[trial.method]
            params = plan.labels(trial) | setup.recipe | setup.settings if not run.steps else {}
            params |= {"implementation": setup.method, "tasks": list(plan.orders[trial.order])} if params else {}
            values = [
                Metric(name, value, int(1000 * steps[index]["time"]), index)
                for index in range(run.steps, len(steps))
                for name, value in _step_values(steps[: index + 1])
                if value is not None
            ]
            self.client.log_batch(run.id, values, [Param(key, str(value)) for key, value in params.items()])
            # Only now that the metrics are in: a large batch is split, and may arrive in part.
            tags = {"steps": len(steps)} | ({"error": failure[:4000]} if failure else {})
            self.client.log_batch(run.id, tags=[RunTag(key, str(value)) for key, value in tags.items()])
            run.steps = len(steps)
        if status != run.status:
            self.client.set_terminated(run.id, status, int(1000 * steps[-1]["time"]) if result else None)
            run.status = status

    def write_all(self, plan: Plan, trials: Iterable[Trial]) -> None:
        failures = self.store.failures()
        for trial in trials:
            self.write(plan, trial, failures.get(trial.key))


class Tracker:
    """Mirrors a running sweep from a thread, so that training waits neither for MLflow nor for its return."""

    def __init__(self, uri: str, plan: Plan, store: Store) -> None:
        self.uri, self.plan, self.store = uri, plan, store
        self.changed: dict[Trial, None] = {}
        self.mirror: Mirror | None = None
        self.down = False
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def notify(self, trial: Trial) -> None:
        self.changed[trial] = None
        if self.thread.ident is None:
            self.thread.start()

    def _follow(self) -> None:
        while not self.closing.wait(RETRY_SECONDS if self.down else 1):
            trials = list(self.changed)
            for trial in trials:
                del self.changed[trial]
            if trials and not self._write(trials):
                self.changed |= dict.fromkeys(trials)

    def _write(self, trials: list[Trial], reload: bool = False) -> bool:
        try:
            if self.mirror and reload:
                self.mirror.load()
            self.mirror = self.mirror or Mirror(self.uri, self.plan.name, self.store)
            self.mirror.write_all(self.plan, trials)
        except Exception as error:  # whatever goes wrong with MLflow, the sweep goes on
            if not self.down:
                console.print(redact(f"MLflow at {self.uri} cannot be written; training goes on. {error}")[:500])
            self.mirror, self.down = None, True
        else:
            self.down = False
        return not self.down

    def close(self) -> None:
        """Mirror all of the plan, trials of earlier runs included."""
        self.closing.set()
        if self.thread.ident is not None:
            self.thread.join()
        # The second pass removes the twins that an overlapping sweep made during the first.
        self._write(self.plan.trials)
        if not self._write(self.plan.trials, reload=True):
            console.print("MLflow is not up to date. Once it is back, run: halrp sync")
