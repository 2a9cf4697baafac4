"""`halrp ui`: as a server that a sweep writes to, and in a browser."""

import re
import shutil
import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from benchmarks.synthetic_store import fill, synthetic_plan
from pipeline.store.trials import Store
from pipeline.tracking import tracker as tracking
from pipeline.tracking.experiments import open_client
from pipeline.tracking.sync import sync
from tests.pipeline.tracking.mirrors import assert_mirrors, final_accuracies, plan, runs, track, with_settings
from tests.results import HOSTILE, browser_page, halrp
from tests.sweeps import BIN, finish, start, wait_for

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("workspace")]

DEMO = synthetic_plan(tasks=3, orders=2, seeds=1, fractions=[1.0], name="demo")
SWEEPS = {
    "benchmark=custom epochs=3": with_settings(DEMO, epochs=3),
    "benchmark=custom epochs=9": with_settings(DEMO, epochs=9),
    "benchmark=pmnist": synthetic_plan(tasks=3, orders=2, seeds=1, fractions=[1.0], name="demo", benchmark="pmnist"),
}


@pytest.fixture(scope="module")
def server(empty_database, tmp_path_factory):
    """In a folder where three sweeps have run under one name."""
    folder = tmp_path_factory.mktemp("a project")
    store = Store(str(folder / ".store"))
    for sweep in SWEEPS.values():
        fill(store, sweep)
    sync(store, f"sqlite:///{shutil.copy(empty_database, folder)}")
    process = start(folder, BIN / "halrp", "ui")
    try:
        page = next(line.split()[1] for line in process.stdout if line.startswith("Open "))
        yield SimpleNamespace(page=page, uri=page.partition("/#")[0], process=psutil.Process(process.pid), store=store)
    finally:
        process.terminate()
        assert "Traceback" not in finish(process)


def test_a_sweep_writes_to_a_server_as_to_a_database(server, store):
    sweep = plan(HOSTILE + "' or name like '%", methods=[HOSTILE], seeds=1)
    fill(store, sweep)
    for _ in range(2):
        track(server.uri, sweep, store)
    assert_mirrors(server.uri, sweep, store)
    files = open_client(server.uri).list_artifacts(runs(server.uri, sweep.name)[0].info.run_id)
    assert [file.path for file in files] == ["accuracy-matrix.png"]


def test_training_does_not_wait_for_a_silent_server_and_catches_up(server, store, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    monkeypatch.setattr(tracking, "RETRY_SECONDS", 0.1)
    sweep = plan("outage", seeds=1)
    fill(store, sweep)
    silent = socket.create_server(("127.0.0.1", 0))
    with tracking.Tracker(f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}", sweep, store) as tracker:
        tracker.notify(sweep.trials[0])
        with silent.accept()[0], silent:  # the thread now waits for an answer
            tracker.notify(sweep.trials[1])
            assert not tracker.down
        wait_for(lambda: tracker.down)
        tracker.uri = server.uri
        wait_for(lambda: sum("mopd" in run.data.metrics for run in runs(server.uri, "outage")) == 2)
    assert_mirrors(server.uri, sweep, store)
    output = capsys.readouterr().out
    assert output.count("training goes on") == 1 and "secret" not in output


def test_ui_is_one_process_on_loopback(server):
    listening = {each.laddr for each in server.process.net_connections() if each.status == "LISTEN"}
    assert listening == {("127.0.0.1", urlsplit(server.uri).port)} and not server.process.children()


def test_ui_says_why_it_starts_nothing(server, empty_database, workspace):
    assert "halrp sync" in halrp("ui", status=2)
    shutil.copy(empty_database, workspace)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is taken" in halrp("ui", "--port", taken.getsockname()[1], status=2)
    (workspace / "params.yaml").write_text("name: demo")
    output = halrp("ui", "--tracking-uri", server.uri.replace("//", "//me:secret@"))
    assert "me:***@" in output and "secret" not in output and "viewStateShareKey=halrp" in output


def assert_compares_the_groups(page, expected):
    """The list has each group, the best first, and the first chart has their accuracies."""
    bars = page.locator(".js-plotly-plot").first.locator(".bartext")
    bars.nth(len(expected) - 1).wait_for()
    best_first = sorted(expected, key=expected.get, reverse=True)
    assert sorted(bars.all_text_contents()) == sorted(f"{value:.2f}" for value in expected.values())
    for index, label in enumerate(best_first):
        page.locator(f".ag-row[row-index='{index}']", has_text=f"Group: {label}").wait_for()


def test_the_view_compares_the_methods_also_after_a_reload_and_after_back(server):
    expected = {
        f"{method} fraction=1.0 {difference}": final_accuracies(sweep, server.store, method).mean().mean()
        for difference, sweep in SWEEPS.items()
        for method in sweep.setups
    }
    with browser_page() as page:
        hosts = set()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.goto(server.page)
        assert_compares_the_groups(page, expected)
        page.reload()
        assert_compares_the_groups(page, expected)

        page.locator(".ag-row", has_text="Group: ").first.locator("span[role=button]").first.click()
        page.get_by_role("link", name=re.compile("order=A seed=0 fraction=1.0")).first.click()
        page.get_by_role("tab", name="Artifacts").click()
        assert page.get_by_role("link", name="Model registry").is_visible()  # the pages for language models have none
        page.get_by_text("accuracy-matrix.png").first.click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth === 440)")
        while "compareRunsMode" not in page.url:
            page.go_back()
        page.get_by_role("link", name=re.compile("order=A")).first.wait_for()  # the group that was opened
        page.locator(".ag-row", has_text="Group: ").first.locator("span[role=button]").first.click()
        assert_compares_the_groups(page, expected)
        assert hosts - {None} == {"127.0.0.1"}
