"""Result folders from synthetic stores, the command line in this process, and a browser to look at pages."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.synthetic_store import synthetic_store
from halrp.errors import DivergenceError
from pipeline.cli import main
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files
from tests.sweeps import HANG_SECONDS

HOSTILE = '=1+1 <b id="x">&amp; $\\frac{$ 50%_#|[a](b)\'`/../\x07名'
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]


def results(folder, plan):
    """Write the per-trial tables of `plan` into `folder`, and return them."""
    tables = evaluate(plan, synthetic_store(folder / "store", plan))
    write_tables(open_files(str(folder)), tables)
    return tables


def halrp(*arguments, status=0, answer=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=answer, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def train_here(experiment):
    """`Experiment.train`, in this process and without MLflow."""
    from pipeline.experiment import recorded_settings
    from pipeline.worker.trial import Placement, TrialRun

    backlog, unfinished = experiment.backlog(), {}
    experiment.describe(backlog.trials)
    experiment.store.add_sweep(experiment.plan, recorded_settings(experiment.config))
    backlog.keep_reused()
    for trial in backlog.trials:
        try:
            list(TrialRun(experiment.inputs(), trial, experiment.store, Placement()).run(experiment.keeps_model(trial)))
        except DivergenceError as error:
            unfinished[trial] = str(error)
    return unfinished


def contents(folder):
    """The visible files under `folder`, by name."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@contextmanager
def browser_page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        page = browser.new_page(viewport={"width": 1800, "height": 1100})
        page.set_default_timeout(1000 * HANG_SECONDS)
        yield page
