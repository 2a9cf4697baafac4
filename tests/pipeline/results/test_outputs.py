"""No command replaces a file that it did not write, and a results folder holds one sweep at a time."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic_store import synthetic_plan, synthetic_store
from halrp.errors import InputError
from pipeline.experiment import Experiment
from pipeline.results.folder import METRICS, REPORT, TABLE_FILES, ResultsFolder
from pipeline.results.outputs import RECORD, ModelFile, Output
from tests.results import contents, halrp
from tests.sweeps import ROOT, table

pytestmark = pytest.mark.usefixtures("workspace")
NAMES = st.sampled_from(["a", "b", "sub/c"])


@given(st.lists(st.tuples(st.sampled_from(["user", "halrp", "force"]), st.sets(NAMES, min_size=1)), max_size=8))
def test_after_any_history_the_users_files_are_as_they_left_them(tmp_path_factory, history):
    folder = tmp_path_factory.mktemp("out")
    users, ours = {}, {}
    for turn, (writer, names) in enumerate(history):
        written = dict.fromkeys(names, f"{writer} {turn}".encode())
        if writer == "user":
            for name, data in written.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(data)
            users |= written
        elif writer == "halrp" and names & users.keys():
            with pytest.raises(InputError, match="--force"):
                Output(folder).write(written, outdated=["a", "b", "sub/c"])
        else:
            Output(folder, force=writer == "force").write(written, outdated=["a", "b", "sub/c"])
            users, ours = {name: data for name, data in users.items() if name not in names}, written
        assert contents(folder) == ours | users


def test_writers_at_once_leave_one_whole_set():
    def write(number):
        ResultsFolder("results").write_sweep(dict.fromkeys([*TABLE_FILES, REPORT], b"%d" % number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert len(contents("results")) == len(TABLE_FILES) + 1 and len(set(contents("results").values())) == 1


def test_a_model_file_that_another_command_wrote_meanwhile_is_kept():
    target = ModelFile(Path("model.safetensors"))
    target.path.write_text("theirs")
    with pytest.raises(OSError, match="This model is in model-"):
        target.write(lambda path: path.write_text("ours"))
    assert target.path.read_text() == "theirs" and sorted(contents(".").values()) == [b"ours", b"theirs"]


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("run", "results/metrics.json", '{"accuracy": {"top1": 0.9}}'),
        ("run", "results/metrics.json", "{}"),
        ("run --out .", "report.html", "<!doctype html><h1>Mine</h1>"),
        ("run", "results/summary.parquet", "PAR1"),
        ("tune --method stl --space lr=[1,2] --out params.yaml", "params.yaml", "name: mine"),
        ("compare --out paper.tex", "paper.tex", "% mine"),
        ("fetch file:///elsewhere", "results/trials.parquet", ""),
    ],
)
def test_a_users_file_stops_a_command_before_its_work(monkeypatch, command, name, text):
    monkeypatch.setattr(Experiment, "create", pytest.fail)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    refusal = halrp(*command.split(), status=2)
    assert Path(name).name in refusal and "--force" in refusal
    assert contents(".") == {name: text.encode()}


def test_a_place_that_cannot_be_written_is_refused_and_a_refusal_leaves_no_folder():
    Path("file").touch()
    assert "cannot write to" in halrp("run", "--out", "file/results", status=2)
    halrp("run", "--set", "methods.halrp.alhpa=1", status=2)
    assert not Path("results").exists()


def sweep(**grid):
    plan = synthetic_plan(**{"methods": 2, "orders": 1, "seeds": 2, "fractions": [1.0], "tasks": 2} | grid)
    synthetic_store(Path(".store").absolute(), plan)
    return plan.id


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("pipeline.report.contents.MAX_DRAWN_METHODS", 0)


def test_another_sweep_takes_the_place_of_all_that_was_made_of_the_first(no_figures):
    halrp("report", sweep(), "--out", "results")
    Path("results/tables/scores-100.tex").write_text("edited for the paper")
    Path("results/tables/mine.csv").write_text("method,mine")
    assert "scores-100.tex" in halrp("report", status=2)
    other = sweep(fractions=[0.5])
    halrp("report", other, "--out", "results")
    left = {name: data for name, data in contents("results/tables").items() if "-50." not in name}
    assert left == {"scores-100.tex": b"edited for the paper", "mine.csv": b"method,mine"}
    assert set(table("results", "trials").sweep) == {other}

    halrp("report", sweep(), "--out", "first")
    assert "tables of another sweep" in halrp("report", "first", "--out", "results", status=2)
    halrp("fetch", Path("first").absolute().as_uri())
    assert set(table("results", "trials").fraction) == {1.0} and contents("results/tables") == left
    for _ in range(2):
        halrp("compare", "--out", "d.csv")


def test_the_results_of_the_first_release_count_as_ours(no_figures):
    shutil.copytree(ROOT / "tests/formats/1/tables", "results")
    halrp("report")
    Path("results", RECORD).unlink()
    assert {METRICS, REPORT} < contents("results").keys() and contents("results/tables")
    halrp("report", sweep(fractions=[0.5]), "--out", "results")
    assert not [
        name for name in contents("results/tables") if name.startswith(("scores", "costs")) and "-50." not in name
    ]
    assert set(table("results", "summary").fraction) == {0.5}
