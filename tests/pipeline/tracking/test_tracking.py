"""The mirror on real MLflow, as SQLite and as the server that `halrp ui` starts, and that server in a browser."""

import re
import shutil
import socket
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pandas as pd
import psutil
import pytest

from benchmarks.synthetic_store import fill, synthetic_plan, synthetic_steps, synthetic_store
from pipeline.store.records import write_record
from pipeline.store.trials import Store
from pipeline.tracking import mirror as tracking
from pipeline.tracking.mirror import Mirror, Tracker
from tests.results import HOSTILE, browser_page, halrp
from tests.sweeps import BIN, finish, start, wait_for

pytestmark = pytest.mark.usefixtures("workspace")
DEMO = synthetic_plan(tasks=3, name="demo")


def plan(name, **grid):
    return synthetic_plan(**{"methods": 1, "orders": 2, "fractions": [1.0], "tasks": 3, "name": name} | grid)


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    Mirror(f"sqlite:///{path}", "Default", Store(str(path.parent)))
    return path


@pytest.fixture
def database(empty_database, workspace):
    return f"sqlite:///{shutil.copy(empty_database, workspace)}"


@pytest.fixture(scope="module")
def server(empty_database, tmp_path_factory):
    """`halrp ui` in a folder where a sweep of the default's shape has run."""
    folder = tmp_path_factory.mktemp("a project")
    Tracker(f"sqlite:///{shutil.copy(empty_database, folder)}", DEMO, synthetic_store(folder / ".store", DEMO)).close()
    process = start(folder, BIN / "halrp", "ui")
    try:
        page = next(line.split()[1] for line in process.stdout if line.startswith("Open "))
        family = psutil.Process(process.pid).children(recursive=True)
        yield SimpleNamespace(page=page, uri=page.partition("/#")[0], family=family)
    finally:
        process.terminate()
        finish(process)
    assert not [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(params=["database", "server"])
def uri(request):
    place = request.getfixturevalue(request.param)
    return getattr(place, "uri", place)


def runs(uri, name):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(name)
    return client.search_runs([experiment.experiment_id]) if experiment else []


def opd(plan, method="halrp", fraction=1.0):
    cells = [
        {"order": trial.order, "task": task, "accuracy": accuracy}
        for trial in plan.trials
        if (trial.method, trial.fraction) == (method, fraction)
        for task, accuracy in zip(plan.orders[trial.order], synthetic_steps(plan, trial)[-1]["accuracy"], strict=True)
    ]
    means = pd.DataFrame(cells).pivot_table("accuracy", "order", "task")
    return means.max() - means.min()


def assert_mirrors(uri, plan):
    found, expected = runs(uri, plan.name), opd(plan, plan.trials[0].method)
    assert sorted(run.data.tags["trial"] for run in found) == sorted(trial.key for trial in plan.trials)
    for run in found:
        values = run.data.metrics
        assert run.info.status == "FINISHED" and values["opd_orders"] * values["opd_seeds"] == len(plan.trials)
        assert (values["mopd"], values["aopd"]) == pytest.approx((expected.max(), expected.mean()))
        assert [values[f"opd/task_{task}"] for task in expected.index] == pytest.approx(expected.tolist())


def metric_rows(database):
    query = "select name, key, value, timestamp, step from metrics join runs using (run_uuid) order by 1, 2, 5"
    with closing(sqlite3.connect(tracking.database_file(database))) as connection:
        return connection.execute(query).fetchall()


def test_a_run_has_the_labels_the_matrix_and_the_ranks(uri, workspace):
    sweep = plan("one")
    mirror = Mirror(uri, "one", synthetic_store(workspace / ".store", sweep))
    mirror.write_all(sweep, sweep.trials)
    assert_mirrors(uri, sweep)
    query = "params.method = 'halrp' and params.`order` = 'B' and params.seed = '1' and params.fraction = '1.0'"
    (run,) = mirror.client.search_runs([mirror.experiment], query)
    assert run.info.run_name == "halrp order=B seed=1 fraction=1"

    def history(name):
        return sorted((point.step, point.value) for point in mirror.client.get_metric_history(run.info.run_id, name))

    steps = synthetic_steps(sweep, sweep.trials[-1])
    for position, task in enumerate(sweep.orders["B"]):
        assert history(f"accuracy/task_{task}") == [(t, steps[t]["accuracy"][position]) for t in range(position, 3)]
    assert history("rank/fc1") == [(t, steps[t]["ranks"]["fc1"][0]) for t in (1, 2)]


def test_names_stay_text(uri, workspace):
    sweep = plan(HOSTILE + "' or name like '%", methods=[HOSTILE], seeds=1)
    store = Store(str(workspace / ".store"))
    for trial in sweep.trials:
        steps = [step | {"ranks": {HOSTILE: [1, 2], "..": [1, 2]}} for step in synthetic_steps(sweep, trial)]
        store.finish({"key": trial.key, "steps": steps})
    for _ in range(2):
        Tracker(uri, sweep, store).close()
    assert_mirrors(uri, sweep)
    assert {run.data.params["method"] for run in runs(uri, sweep.name)} == {HOSTILE}


def test_opd_follows_a_growing_group_and_sync_rebuilds_it(database, empty_database, workspace):
    small, large = plan("grown", seeds=1), plan("grown", orders=3)
    for sweep, shown in ((small, small), (large, large), (small, large)):
        Tracker(database, sweep, synthetic_store(workspace / ".store", sweep)).close()
        assert_mirrors(database, shown)
    written = metric_rows(database)
    halrp("sync")
    assert metric_rows(database) == written
    rebuilt = f"sqlite:///{shutil.copy(empty_database, workspace / 'new.db')}"
    halrp("sync", "--tracking-uri", rebuilt)
    assert metric_rows(rebuilt) == written


def test_steps_arrive_as_they_finish_and_opd_once_the_group_is_whole(database, workspace):
    sweep, store = plan("live", seeds=1), Store(str(workspace / ".store"))
    (first, second), mirror = sweep.trials, Mirror(database, "live", store)
    fill(store, sweep, [first])
    write_record(store.files, store.checkpoint_path(second.key, 0), {"steps": synthetic_steps(sweep, second)[:1]})
    store.fail(second.key, "cannot reach s3://me:secret@bucket", "")
    mirror.write_all(sweep, sweep.trials)
    found = {run.info.status: run.data for run in runs(database, "live")}
    assert "mopd" not in found["FINISHED"].metrics and found["FAILED"].tags["error"].endswith("me:***@bucket")
    fill(store, sweep, [second])
    mirror.write_all(sweep, [second])
    assert_mirrors(database, sweep)
    assert not any("error" in run.data.tags for run in runs(database, "live"))
    assert [row[-1] for row in metric_rows(database) if row[1] == "acc"] == [0, 1, 2] * 2


def test_a_trial_of_many_tasks_survives_a_batch_that_arrives_in_part(database, workspace, monkeypatch):
    sweep = plan("long", orders=1, seeds=1, tasks=36)
    store = synthetic_store(workspace / ".store", sweep)
    mirror = Mirror(database, "long", store)
    log_batch = mirror.client.log_batch

    def cut(run, metrics, params, tags=()):
        log_batch(run, metrics[:500], params, tags)  # as MLflow splits it: the first request has the tags
        raise ConnectionError

    monkeypatch.setattr(mirror.client, "log_batch", cut)
    with pytest.raises(ConnectionError):
        mirror.write_all(sweep, sweep.trials)
    halrp("sync")
    assert sum(row[1].startswith("accuracy/") for row in metric_rows(database)) == 36 * 37 / 2


def test_overlapping_sweeps_leave_one_run_per_trial(database, workspace):
    sweep = plan("twins", seeds=1)
    store = synthetic_store(workspace / ".store", sweep)
    trackers = [Tracker(database, sweep, store) for _ in range(2)]
    for tracker in trackers:
        tracker.mirror = Mirror(database, "twins", store)
    for tracker in trackers:
        tracker.close()
    assert_mirrors(database, sweep)


def test_training_does_not_wait_for_a_silent_server_and_catches_up(server, workspace, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setattr(tracking, "RETRY_SECONDS", 0.1)
    sweep = plan("outage", seeds=1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}"
        tracker = Tracker(address, sweep, synthetic_store(workspace / ".store", sweep))
        tracker.notify(sweep.trials[0])
        with silent.accept()[0]:  # the thread now waits for an answer
            started = time.monotonic()
            tracker.notify(sweep.trials[1])
            assert time.monotonic() - started < 0.9
        wait_for(lambda: tracker.down)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    tracker.uri = server.uri
    wait_for(lambda: sum("mopd" in run.data.metrics for run in runs(server.uri, "outage")) == 2)
    tracker.close()
    assert_mirrors(server.uri, sweep)
    output = capsys.readouterr().out
    assert output.count("training goes on") == 1 and "secret" not in output


def test_a_sweep_ends_and_points_to_sync_if_mlflow_stays_down(workspace, capsys):
    sweep = plan("down", seeds=1)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        Tracker(address, sweep, synthetic_store(workspace / ".store", sweep)).close()
        assert "run: halrp sync" in capsys.readouterr().out
        assert "cannot be written" in halrp("sync", "--tracking-uri", address, status=1)


def test_a_removed_trial_loses_its_run_until_it_has_trained_again(database, workspace):
    sweep = plan("again")
    store = synthetic_store(workspace / ".store", sweep)
    halrp("sync")
    halrp("store", "remove", "--seed", 1, "--yes")
    assert [run.data.params["seed"] for run in runs(database, "again")] == ["0", "0"]
    fill(store, sweep)
    halrp("sync")
    assert_mirrors(database, sweep)


def test_ui_listens_on_loopback_only_with_telemetry_and_job_runners_off(server):
    listening = {each.laddr for member in server.family for each in member.net_connections() if each.status == "LISTEN"}
    assert listening == {("127.0.0.1", urlsplit(server.uri).port)}
    assert server.family[-1].environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert len(server.family[0].children(recursive=True)) == 1


def test_ui_says_why_it_starts_nothing(empty_database, workspace):
    assert "halrp sync" in halrp("ui", status=2)
    assert "http://me:***@127.0.0.1:9" in halrp("ui", "--tracking-uri", "http://me:secret@127.0.0.1:9")
    shutil.copy(empty_database, workspace)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is taken" in halrp("ui", "--port", taken.getsockname()[1], status=2)


def test_the_browser_groups_and_compares_runs(server):
    with browser_page() as page:
        hosts = set()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.goto(server.page)
        group = page.locator(".ag-row", has_text="Group: method: stl, fraction: 1.0").first
        cell = page.locator(f".ag-row[row-index='{group.get_attribute('row-index')}'] [col-id*='mopd']")
        assert float(cell.inner_text().split()[0].split("(")[0]) == pytest.approx(opd(DEMO, "stl").max())

        for name in ("stl order=A seed=0 fraction=1", "stl order=B seed=0 fraction=1"):
            page.locator(".ag-row", has_text=name).first.locator("input[type=checkbox]").first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        orders = page.locator("tr", has=page.locator("th", has_text=re.compile("^order$"))).locator("td")
        orders.first.wait_for()
        assert sorted(orders.all_inner_texts()) == ["A", "B"]
        assert hosts - {None} == {"127.0.0.1"}
