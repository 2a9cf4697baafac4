"""Read what MLflow holds, and say what it should."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.synthetic_store import synthetic_plan
from pipeline.tracking.experiments import open_client
from pipeline.tracking.location import database_file
from pipeline.tracking.tracker import Tracker


def plan(name, **grid):
    return synthetic_plan(**{"methods": 1, "orders": 2, "fractions": [1.0], "tasks": 3, "name": name} | grid)


def with_settings(sweep, **settings):
    """The same grid under other settings, and so with other keys."""
    setups = {
        name: replace(setup, recipe=setup.recipe | settings, changed=settings) for name, setup in sweep.setups.items()
    }
    salt = int.from_bytes(repr(settings).encode()[-12:])
    trials = [replace(trial, key=f"{int(trial.key, 16) ^ salt:032x}") for trial in sweep.trials]
    return replace(sweep, setups=setups, trials=trials)


def track(uri, sweep, store):
    """As a sweep does that has nothing left to train."""
    with Tracker(uri, sweep, store):
        pass


def runs(uri, name):
    client = open_client(uri)
    experiment = client.get_experiment_by_name(name)
    return client.search_runs([experiment.experiment_id]) if experiment else []


def final_accuracies(sweep, store, method, fraction=1.0):
    cells = [
        {"order": trial.order, "task": task, "accuracy": accuracy}
        for trial in sweep.trials
        if (trial.method, trial.fraction) == (method, fraction)
        for task, accuracy in zip(sweep.orders[trial.order], store.steps(trial.key)[-1].accuracy, strict=True)
    ]
    return pd.DataFrame(cells).pivot_table("accuracy", "order", "task")


def assert_mirrors(uri, sweep, store):
    """For a sweep of one group."""
    found = runs(uri, sweep.name)
    means = final_accuracies(sweep, store, sweep.trials[0].method)
    opd = means.max() - means.min()
    assert sorted(run.data.tags["trial"] for run in found) == sorted(trial.key for trial in sweep.trials)
    for run in found:
        values = run.data.metrics
        last = store.steps(run.data.tags["trial"])[-1]
        assert run.info.status == "FINISHED" and "error" not in run.data.tags
        assert run.data.params["method"] == sweep.trials[0].method
        assert values["acc"] == pytest.approx(sum(last.accuracy) / len(last.accuracy))
        assert values["opd_orders"] * values["opd_seeds"] == len(sweep.trials)
        assert (values["mopd"], values["aopd"]) == pytest.approx((opd.max(), opd.mean()))
        assert values["group_acc"] == pytest.approx(means.mean().mean())
        assert [values[f"opd/task_{task}"] for task in opd.index] == pytest.approx(opd.tolist())


def contents(database):
    """All that the runs which are not deleted hold, but for their ids."""
    columns = {"metrics": "key, value, timestamp, step", "params": "key, value", "tags": "key, value"}
    with closing(sqlite3.connect(database_file(database))) as connection:
        return {
            table: sorted(
                connection.execute(
                    f"select name, status, {names} from {table} join runs using (run_uuid) "
                    "where lifecycle_stage = 'active'"
                )
            )
            for table, names in columns.items()
        }
