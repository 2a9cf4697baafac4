"""Mirror the store into MLflow: one run per experiment and trial key, written by the driver alone."""

import json
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline import workspace
from pipeline.console import console, redact
from pipeline.plan import Plan, Trial
from pipeline.store.trials import Store
from pipeline.tracking.points import milliseconds, opd_points, step_points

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
VIEW = "halrp"  # a saved view of the runs' table, whose default shows neither parameters nor metrics
_NAME = "attributes.`Run Name`"
_VIEW_COLUMNS = [
    *(f"metrics.`{name}`" for name in ("acc", "bwt", "mopd", "aopd", "increment")),
    *(f"params.`{name}`" for name in ("method", "fraction", "order", "seed")),
]
_VIEW_STATE = {
    "selectedColumns": _VIEW_COLUMNS,
    "columnOrder": [_NAME, *_VIEW_COLUMNS],
    "columnWidths": {_NAME: 380},
    "groupBy": {
        "aggregateFunction": "average",
        "groupByKeys": [{"mode": "param", "groupByData": name} for name in ("method", "fraction")],
    },
    "runsHiddenMode": "SHOW_ALL",
}
_EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # else the interface opens on its pages for language models
    f"mlflow.sharedViewState.{VIEW}": json.dumps(_VIEW_STATE),
}
_MAX_NAME = 250  # of a run, in MLflow's database
_WHOLE_BATCH = 800  # metrics that fit in one request beside 100 parameters and 100 tags


def tracking_uri(setting: str | None) -> str:
    uri = setting or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    return f"sqlite:///{workspace.output(uri.removeprefix('sqlite:///'))}" if uri.startswith("sqlite:///") else uri


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def _params(plan: Plan, trial: Trial) -> dict[str, Any]:
    setup, tasks = plan.setups[trial.method], list(plan.orders[trial.order])
    return setup.recipe | setup.settings | plan.labels(trial) | {"implementation": setup.method, "tasks": tasks}


@dataclass
class _Run:
    id: str
    steps: int = 0
    status: str = "RUNNING"
    has_error: bool = False
    group_size: int = 0  # the trials that its OPD is of

    @staticmethod
    def of(run: Any) -> "_Run":
        tags, values = run.data.tags, run.data.metrics
        size = int(values.get("opd_orders", 0) * values.get("opd_seeds", 0))
        return _Run(run.info.run_id, int(tags.get("steps", 0)), run.info.status, "error" in tags, size)


class Mirror:
    """One experiment. Every write can be repeated, so after any fault it is enough to open it again."""

    def __init__(self, uri: str, name: str, store: Store) -> None:
        for key, value in ENVIRONMENT.items():
            os.environ.setdefault(key, value)
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self.store, self.created_runs = store, False
        with self._creation_lock(uri):
            self.client = MlflowClient(uri)
            self.experiment = self._open_experiment(name)
        self.load()

    @staticmethod
    def _creation_lock(uri: str) -> AbstractContextManager[Any]:
        """Two processes that create one SQLite store at once break each other's migration."""
        if (path := database_file(uri)) is None:
            return nullcontext()
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{path}.lock")

    def _open_experiment(self, name: str) -> str:
        from mlflow import MlflowException

        if (experiment := self.client.get_experiment_by_name(name)) is None:
            try:
                return str(self.client.create_experiment(name, tags=_EXPERIMENT_TAGS))
            except MlflowException:  # another sweep may have been faster
                if (experiment := self.client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            self.client.restore_experiment(experiment.experiment_id)
        for key in _EXPERIMENT_TAGS.keys() - experiment.tags.keys():
            self.client.set_experiment_tag(experiment.experiment_id, key, _EXPERIMENT_TAGS[key])
        return str(experiment.experiment_id)

    def load(self) -> None:
        """Index the runs by trial key. Where two sweeps each made one, both keep the same and delete the other."""
        found: defaultdict[str, list[_Run]] = defaultdict(list)
        token = None
        while True:
            page = self.client.search_runs([self.experiment], max_results=200, page_token=token)
            for run in page:
                if key := run.data.tags.get("trial"):
                    found[key].append(_Run.of(run))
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
            created = self.client.create_run(self.experiment, start, {"trial": trial.key}, str(trial)[:_MAX_NAME])
            run = self.runs[trial.key] = _Run(created.info.run_id)
            self.created_runs = True
        if len(steps) > run.steps or failure:
            values = [Metric(*point) for point in step_points(steps, run.steps)]
            params = [] if run.steps else [Param(key, str(value)) for key, value in _params(plan, trial).items()]
            tags = {"steps": str(len(steps))} | ({"error": redact(failure)[:4000]} if failure else {})
            if len(values) > _WHOLE_BATCH or len(params) > 100:  # it may arrive in part, so `steps` has to wait
                self.client.log_batch(run.id, values, params)
                values, params = [], []
            self.client.log_batch(run.id, values, params, [RunTag(*tag) for tag in tags.items()])
            run.steps, run.has_error = len(steps), run.has_error or bool(failure)
        if result and run.has_error:
            self.client.delete_tag(run.id, "error")
        if status != run.status:
            self.client.set_terminated(run.id, status, milliseconds(steps[-1]) if result else None)
            run.status = status

    def _write_opd(self, members: list[Trial]) -> None:
        """Once all of a group is finished, put its OPD on each of its runs that is not part of a larger one."""
        from mlflow.entities import Metric

        runs = [run for trial in members if (run := self.runs.get(trial.key)) and run.status == "FINISHED"]
        if len(runs) < len(members) or min(run.group_size for run in runs) >= len(members):
            return
        results = (self.store.result(trial.key) for trial in sorted(members, key=lambda each: (each.order, each.seed)))
        steps = [result["steps"] for result in results if result]
        if len(steps) < len(members):  # the runs came from another store
            return
        values = [Metric(*point) for point in opd_points(steps, len({trial.order for trial in members}))]
        for run in runs:
            if run.group_size <= len(members):
                self.client.log_batch(run.id, values)
                run.group_size = len(members)

    def write_all(self, plan: Plan, trials: Iterable[Trial]) -> None:
        failures = self.store.failures()
        groups: dict[tuple[str, float], list[Trial]] = {}
        for trial in trials:
            self.write(plan, trial, failures.get(trial.key))
            if len(plan.orders) > 1 and (run := self.runs.get(trial.key)) and run.status == "FINISHED":
                groups[trial.method, trial.fraction] = []
        for trial in plan.trials if groups else ():
            if (members := groups.get((trial.method, trial.fraction))) is not None:
                members.append(trial)
        for members in groups.values():
            self._write_opd(members)

    def delete(self, keys: Iterable[str]) -> None:
        for key in self.runs.keys() & keys:
            self.client.delete_run(self.runs.pop(key).id)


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
        was_open = self.mirror is not None
        done = self._write(self.plan.trials)
        # An overlapping sweep may have made a twin of one of our runs, or deleted ours as the twin of its own.
        if self.mirror.created_runs if self.mirror else was_open:
            done = self._write(self.plan.trials, reload=True)
        if not done:
            console.print("MLflow is not up to date. Once it is back, run: halrp sync")
