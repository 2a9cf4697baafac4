"""Result folders from synthetic stores, the command line in this process, and a browser to look at pages."""

import shutil
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from benchmarks.synthetic_store import synthetic_store
from pipeline.cli import main
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files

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


@contextmanager
def browser_page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        page = browser.new_page(viewport={"width": 1800, "height": 1100})
        page.set_default_timeout(180_000)
        yield page
