"""MLflow agrees with the store, whatever is done to that. On real MLflow, as SQLite."""

import random
import shutil
import socket
import time
from collections import OrderedDict
from dataclasses import replace

import pytest

from benchmarks.synthetic_store import fill, fill_steps, synthetic_steps
from pipeline.errors import Interrupted
from pipeline.store.records import write_record
from pipeline.store.trials import HEARTBEAT_SECONDS, Store
from pipeline.tracking.experiments import open_client
from pipeline.tracking.mirror import Mirror
from pipeline.tracking.sync import sync
from pipeline.tracking.tracker import Tracker
from tests.pipeline.tracking.mirrors import assert_mirrors, contents, plan, runs, track, with_settings
from tests.results import halrp
from tests.sweeps import wait_for


def retrain(store, key, shift=-1.0):
    """As on another processor: later, and with other figures."""
    old = store.result(key)
    steps = [replace(step, time=step.time + 99, accuracy=[a + shift for a in step.accuracy]) for step in old.steps]
    store.finish(replace(old, steps=steps), replacing=old)


def renamed(sweep, name):
    (setup,) = sweep.setups.values()
    return replace(sweep, setups={name: setup}, trials=[replace(trial, method=name) for trial in sweep.trials])


def statuses(uri, name):
    return sorted(run.info.status for run in runs(uri, name))


def test_opd_follows_a_growing_group_in_the_same_runs(database, store):
    small = plan("grown", seeds=1)
    large = plan("grown", orders=3)
    ids = []
    for sweep, shown in ((small, small), (large, large), (small, large)):
        fill(store, sweep)
        track(database, sweep, store)
        assert_mirrors(database, shown, store)
        ids.append({run.info.run_id for run in runs(database, "grown")})
    assert ids[0] < ids[1] == ids[2]
    tags = {(run.data.tags["sweep"], run.data.tags["sweeps"]) for run in runs(database, "grown")}
    assert tags == {(small.id, f"{small.id} {large.id}"), (large.id, large.id)}


def test_steps_arrive_as_they_finish_and_opd_once_the_group_is_whole(database, store):
    sweep = plan("live", seeds=1)
    first, second = sweep.trials
    fill(store, sweep, [first])
    fill_steps(store, second.key, synthetic_steps(sweep, second)[:1])
    store.fail(second.key, "cannot reach s3://me:secret@bucket", "")
    mirror = Mirror(open_client(database), "live", store, store.sweeps())
    mirror.update_all()
    found = {run.info.status: run for run in runs(database, "live")}
    assert "mopd" not in found["FINISHED"].data.metrics
    assert found["FAILED"].data.tags["error"].endswith("me:***@bucket")
    fill(store, sweep, [second])
    mirror.update([second.key])
    assert_mirrors(database, sweep, store)
    assert {run.info.run_id for run in runs(database, "live")} == {run.info.run_id for run in found.values()}
    assert sorted(row[-1] for row in contents(database)["metrics"] if row[2] == "acc") == [0, 0, 1, 1, 2, 2]


def test_a_removed_trial_takes_its_run_and_its_groups_opd_until_it_has_trained_again(database, store):
    sweep = plan("again")
    fill(store, sweep)
    halrp("sync")
    client = open_client(database)
    for run in runs(database, "again"):
        client.set_tag(run.info.run_id, "mlflow.note.content", "mine")
    halrp("store", "remove", "--seed", 1, "--yes")
    left = runs(database, "again")
    assert [run.data.params["seed"] for run in left] == ["0", "0"]
    assert not any("opd" in name or "group" in name for run in left for name in run.data.metrics)
    assert [run.data.tags["mlflow.note.content"] for run in left] == ["mine", "mine"]
    fill(store, sweep)
    retrain(store, sweep.trials[1].key)
    track(database, sweep, store)
    assert_mirrors(database, sweep, store)


def test_sync_deletes_the_runs_that_were_removed_behind_mlflows_back(database, store):
    fill(store, plan("gone"))
    halrp("sync")
    halrp("store", "remove", "--sweep", "gone", "--yes", "--tracking-uri", "sqlite:///elsewhere.db")
    assert len(runs(database, "gone")) == 4
    halrp("sync")
    assert runs(database, "gone") == []


def test_another_stores_runs_stay_even_if_that_was_at_the_same_path(database, store):
    fill(store, plan("shared", seeds=[0]))
    sync(store, database)
    shutil.rmtree(store.files.location)
    fill(store, plan("shared", seeds=[1]))
    sync(store, database)
    assert sorted(run.data.params["seed"] for run in runs(database, "shared")) == ["0", "0", "1", "1"]


def test_a_retrained_trial_is_rewritten_in_every_experiment_that_shows_it(database, store):
    sweeps = [plan("one", seeds=1), plan("other", seeds=1)]
    for sweep in sweeps:
        fill(store, sweep)
    sync(store, database)
    with Tracker(database, sweeps[0], store) as tracker:
        retrain(store, sweeps[0].trials[0].key, shift=-9.0)
        tracker.notify(sweeps[0].trials[0])
    for sweep in sweeps:
        assert_mirrors(database, sweep, store)


def test_a_trial_that_failed_in_its_first_task_can_get_another_label(database, store):
    sweep = plan("relabelled", seeds=1)
    store.add_sweep(sweep)
    store.fail(sweep.trials[0].key, "KeyError", "")
    track(database, sweep, store)
    assert statuses(database, "relabelled") == ["FAILED"]
    fill(store, renamed(sweep, "better"))
    track(database, renamed(sweep, "better"), store)
    assert_mirrors(database, renamed(sweep, "better"), store)


def test_a_run_that_mlflow_refuses_stops_no_other(database, store):
    sweep = plan("bad", methods=2, seeds=1)
    setups = sweep.setups | {"halrp": replace(sweep.setups["halrp"], settings={"no (such) name": 1})}
    fill(store, replace(sweep, setups=setups))
    with pytest.raises(OSError, match=r"refused 2 runs.*\n  halrp order=A seed=0"):
        sync(store, database)
    good = [run for run in runs(database, "bad") if run.data.params.get("method") == "stl"]
    assert [(run.info.status, "mopd" in run.data.metrics) for run in good] == [("FINISHED", True)] * 2


def test_an_interrupted_sweep_leaves_no_run_running(database, store):
    sweep = plan("stopped", seeds=1)
    trial = sweep.trials[0]
    store.add_sweep(sweep)
    with pytest.raises(Interrupted), Tracker(database, sweep, store) as tracker:
        fill_steps(store, trial.key, synthetic_steps(sweep, trial)[:2])
        tracker.notify(trial)
        wait_for(lambda: [run for run in runs(database, "stopped") if run.data.tags.get("steps") == "2"])
        assert statuses(database, "stopped") == ["RUNNING"]
        raise Interrupted("Interrupted by SIGTERM.")
    assert statuses(database, "stopped") == ["KILLED"]


def test_sync_waits_to_tell_a_live_driver_on_another_host_from_a_dead_one(database, store, monkeypatch):
    sweep = plan("remote", seeds=1)
    trial = sweep.trials[0]
    store.add_sweep(sweep)
    fill_steps(store, trial.key, synthetic_steps(sweep, trial)[:1])

    def beat(age):
        heartbeat = {"time": time.time() - age, "running": {trial.key: 1}, "machine": "head", "pid": 1}
        write_record(store.files, store.heartbeat_path("0" * 32), heartbeat)

    for age_of_next, status in ((0, "RUNNING"), (6 * HEARTBEAT_SECONDS, "KILLED")):
        beat(1)
        monkeypatch.setattr(time, "sleep", lambda _, age=age_of_next: beat(age))
        sync(store, database)
        assert statuses(database, "remote") == [status]


def test_a_trial_of_many_tasks_survives_a_batch_that_arrives_in_part(database, store, monkeypatch):
    sweep = plan("long", orders=1, seeds=1, tasks=36)
    fill(store, sweep)
    mirror = Mirror(open_client(database), "long", store, store.sweeps())
    log_batch = mirror.client.log_batch

    def cut(run, metrics, params, tags=()):
        log_batch(run, metrics[:500], params, tags)  # as MLflow splits it: the first request has the tags
        raise ConnectionError

    monkeypatch.setattr(mirror.client, "log_batch", cut)
    mirror.update_all()
    assert mirror.problems
    halrp("sync")
    assert sum(row[2].startswith("accuracy/") for row in contents(database)["metrics"]) == 36 * 37 / 2


def test_overlapping_sweeps_leave_one_run_per_trial(database, store):
    sweep = plan("twins", seeds=1)
    fill(store, sweep)
    mirrors = [Mirror(open_client(database), "twins", store, store.sweeps()) for _ in range(2)]
    for mirror in mirrors:
        mirror.update_all()
    assert len(runs(database, "twins")) == 4
    track(database, sweep, store)
    assert_mirrors(database, sweep, store)


def test_a_sweep_ends_and_points_to_sync_if_mlflow_stays_down(store, capsys):
    sweep = plan("down", seeds=1)
    fill(store, sweep)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        track(address, sweep, store)
        assert "run: halrp sync" in capsys.readouterr().out
        assert "cannot be written" in halrp("sync", "--tracking-uri", address, status=1)


def test_a_moved_project_takes_its_artifacts_along(database, store, workspace, monkeypatch):
    fill(store, plan("moved", orders=1, seeds=1))
    sync(store, database)
    new = workspace / "new place"
    new.mkdir()
    for name in ("mlflow.db", ".store"):
        shutil.move(workspace / name, new)
    shutil.rmtree(workspace / "mlruns")
    # A new process would not remember where each run's artifacts were.
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", OrderedDict())
    sync(Store(str(new / ".store")), f"sqlite:///{new}/mlflow.db")
    (run,) = runs(f"sqlite:///{new}/mlflow.db", "moved")
    files = open_client(f"sqlite:///{new}/mlflow.db").list_artifacts(run.info.run_id)
    assert [file.path for file in files] == ["accuracy-matrix.png"] and not (workspace / "mlruns").exists()


@pytest.mark.parametrize("seed", range(2))
def test_any_history_leaves_what_a_fresh_database_gets(database, empty_database, store, workspace, seed):
    draw = random.Random(seed)
    small = plan("month", seeds=1, tasks=2)
    sweeps = [small, plan("month", tasks=2), renamed(small, "variant"), with_settings(small, epochs=3)]
    for _ in range(10):
        sweep = draw.choice(sweeps)
        trial = draw.choice(sweep.trials)
        store.add_sweep(sweep)
        if store.result(trial.key) is None:
            action = draw.choice(["finish", "finish", "stop", "fail"])
        else:
            action = draw.choice(["retrain", "remove"])
        if action == "finish":
            fill(store, sweep)
        elif action == "stop":
            fill_steps(store, trial.key, [replace(synthetic_steps(sweep, trial)[0], seconds=draw.random())])
        elif action == "fail":
            store.fail(trial.key, f"cause {draw.random()}", "")
        elif action == "retrain":
            retrain(store, trial.key)
        else:
            halrp("store", "remove", trial.key, "--yes")
        if draw.random() < 0.7:
            track(database, sweep, store)
    sync(store, database)
    fresh = f"sqlite:///{shutil.copy(empty_database, workspace / 'fresh.db')}"
    sync(store, fresh)
    assert contents(database) == contents(fresh) and contents(fresh)["metrics"]
