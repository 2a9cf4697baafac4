import shutil

import pytest
from click.testing import CliRunner

from benchmarks import ledger
from benchmarks.synthetic_store import synthetic_plan, synthetic_store
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files


def test_the_page_shows_the_committed_table():
    page = ledger.PAGE.read_text(encoding="utf-8")
    assert ledger.read_ledger() and ledger.render(page, ledger.read_ledger()) == page


@pytest.mark.parametrize(
    ("seeding", "seeds", "cells"),
    [("position", 5, ["| 5 × 5 |", "| 45.09 |", "| 2.56 / 1.34 |"]), ("position", 1, ["| 45.09 |"]), ("task", 5, [])],
)
def test_only_figures_of_the_same_protocol_stand_together(tmp_path, monkeypatch, seeding, seeds, cells):
    for name in ("TABLE", "PAGE"):
        monkeypatch.setattr(ledger, name, shutil.copy(getattr(ledger, name), tmp_path / name))
    plan = synthetic_plan(["halrp"], 5, seeds, [0.05], benchmark="cifar100-split", seeding=seeding)
    files, tables = open_files(str(tmp_path)), evaluate(plan, synthetic_store(tmp_path / "store", plan))
    write_tables(files, tables | aggregate(tables))
    before = ledger.PAGE.read_text(encoding="utf-8").splitlines()
    assert CliRunner().invoke(ledger.main, [str(tmp_path), "--commit", "c0ffee"]).exit_code == 0
    line = "".join(
        line
        for line in ledger.PAGE.read_text(encoding="utf-8").splitlines()
        if line.startswith("| halrp |") and line not in before
    )
    assert bool(line) == bool(cells) and all(cell in line for cell in cells)
    assert ("2.56 / 1.34" in line) == (len(cells) == 3)
    steps = tables["resources"].to_pandas()
    times = [float(row["update_ms"]) for row in ledger.read_ledger() if row["commit"] == "c0ffee"]
    assert times == pytest.approx([1000 * (steps.train_seconds / steps.updates).median()] * bool(cells), abs=1e-3)
