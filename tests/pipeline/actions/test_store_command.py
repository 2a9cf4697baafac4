"""`halrp store`, on synthetic records and on trials that really trained."""

import pytest
import torch
from safetensors.torch import save

from benchmarks.synthetic_store import synthetic_plan, synthetic_store
from halrp import Trainer
from pipeline.config.loading import validate
from pipeline.experiment import Experiment
from pipeline.store.files import ObjectFiles
from pipeline.store.inventory import remove_files, take_inventory
from pipeline.store.models import load_model
from pipeline.store.records import write_record
from pipeline.store.tensors import Packer
from pipeline.store.trials import Store
from pipeline.worker.trial import Placement, TrialRun
from tests.results import HOSTILE, halrp

pytestmark = pytest.mark.usefixtures("workspace")
FIRST = synthetic_plan(tasks=3, name="first")
SECOND = synthetic_plan(["stl", HOSTILE], seeds=[1, 2], tasks=3, name=HOSTILE)
KEYS = {trial.key for trial in FIRST.trials + SECOND.trials}


@pytest.fixture
def store(workspace):
    synthetic_store(workspace / ".store", FIRST)
    return synthetic_store(workspace / ".store", SECOND)


def contents(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def keys(plan, **labels):
    return {trial.key for trial in plan.trials if labels.items() <= plan.labels(trial).items()}


def train(sweep, trial, until=None):
    list(TrialRun(sweep.inputs(), trial, sweep.store, Placement()).run(True, until))


@pytest.fixture
def trained(workspace):
    """Two orders with the same first task, and so with the same base."""
    grid = {"methods": "halrp", "orders": [[0, 1, 2], [0, 2, 1]], "seeds": 0, "fractions": 0.02}
    sweep = Experiment.create(validate({"data": {"tasks": 3}, "sweep": grid}))
    sweep.store.add_sweep(sweep.plan)
    for trial in sweep.plan.trials:
        train(sweep, trial)
    return sweep


@pytest.mark.parametrize(
    ("arguments", "removed"),
    [
        ([FIRST.trials[0].key[:8].upper(), FIRST.trials[5].key], {FIRST.trials[0].key, FIRST.trials[5].key}),
        (["--method", HOSTILE, "--fraction", "1"], keys(SECOND, method=HOSTILE, fraction=1.0)),
        (["--sweep", "first", "--order", "b", "--order", "C"], keys(FIRST) - keys(FIRST, order="A")),
        (["--sweep", HOSTILE, "--seed", 2], keys(SECOND, seed=2)),
    ],
)
def test_exactly_the_named_trials_go(store, arguments, removed):
    output = halrp("store", "remove", *arguments, "--yes")
    assert KEYS - store.finished(KEYS) == removed and f"To remove: {len(removed)} trials" in output


def test_it_shows_what_would_go_and_asks(store, workspace):
    before = contents(workspace)
    output = halrp("store", "remove", "--sweep", "first", "--method", "stl", answer="n\n")
    assert all(key[:8] in output for key in keys(FIRST, method="stl"))
    assert "=1+1" in output  # the other sweep that would lose trials
    halrp("store", "remove", "--sweep", "first", answer="", status=1)
    assert contents(workspace) == before
    halrp("store", "remove", "--sweep", "first", answer="y\n")
    assert [sweep.plan.name for sweep in store.sweeps()] == [HOSTILE]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Name the trials"),
        (["--method", "halpr"], "Did you mean 'halrp'"),
        (["--method", "halrp", "--seed", 2], "meets all"),
        ([""], "of 42 trials"),
        (["xyz"], "of 0 trials"),
        (["--seed", 0, "--store", "elsewhere"], "holds no sweep"),
    ],
)
def test_a_wrong_choice_removes_nothing(store, arguments, cause):
    assert cause in halrp("store", "remove", *arguments, "--yes", status=2)
    assert store.finished(KEYS) == KEYS


def test_it_refuses_while_a_sweep_is_live_or_starts_during_the_question(store, monkeypatch):
    monkeypatch.setattr("click.confirm", lambda question: store.beat("d" * 32, {}) or True)
    assert "A sweep is running" in halrp("store", "remove", "--seed", 0, status=2)
    assert "A sweep is running" in halrp("store", "clean", "--yes", status=2)
    assert store.finished(KEYS) == KEYS


def test_shared_tensors_stay_and_a_removed_trial_trains_again(trained, workspace, monkeypatch):
    (gone, kept), store = trained.plan.trials, trained.store
    before, model = contents(workspace / ".store"), store.result(gone.key).model
    assert f"{sum(before.values()) / 1e6:.1f} MB in all, for 2 trials" in halrp("store")
    output = halrp("store", "remove", gone.key[:8], "--yes")
    assert f"freed {(sum(before.values()) - sum(contents(workspace / '.store').values())) / 1e6:.1f} MB" in output
    assert trained.left() == [gone] and load_model(store, store.result(kept.key))["shared"]

    fitted, fit = [], Trainer.fit
    monkeypatch.setattr(
        Trainer, "fit", lambda self, task, *a, **k: fitted.append(task.name) or fit(self, task, *a, **k)
    )
    train(trained, gone)
    assert fitted == ["0", "1", "1", "2", "2"] and store.result(gone.key).model == model

    halrp("store", "remove", "--sweep", "demo", "--yes")
    assert not contents(workspace / ".store")


def test_clean_takes_left_overs_and_leaves_unfinished_work(trained, workspace):
    (unfinished, done), store, root = trained.plan.trials, trained.store, workspace / ".store"
    halrp("store", "remove", unfinished.key, "--yes")
    train(trained, unfinished, until=2)
    store.files.write("results/notes.txt", b"a user's own file")
    halrp("store", "clean", "--yes")  # the cache's copies of tensors that a finished model has too
    wanted, stray = contents(root), "f" * 32
    unused = Packer().pack({"": {"weight": torch.ones(50_000)}})
    unused.write(store.files, "tensors", unused.contents)
    store.files.write(f"results/.{stray}.partial", b"x" * 100_000)
    store.files.write(f"results/{stray}.json", store.files.read(f"results/{done.key}.json")[:100])
    for key in (stray, done.key):
        write_record(store.files, f"work/{key}/step-00000.json", {})
    write_record(store.files, f"live/{stray}.json", {"time": 0, "running": {}})
    write_record(store.files, f"shared/{stray}.json", {"tensors": {"": "e" * 32}})
    assert "nothing refers to: 0.3 MB" in halrp("store")
    assert "7 left-over files" in halrp("store", "clean", "--yes")
    assert contents(root) == wanted and store.files.read("results/notes.txt")
    assert len(TrialRun(trained.inputs(), unfinished, store, Placement()).steps) == 2
    assert load_model(store, store.result(done.key))["shared"]
    assert "nothing to remove" in halrp("store", "clean")


def test_a_store_behind_a_uri_is_listed_and_cleared_alike(store, workspace):
    remote = Store(ObjectFiles((workspace / ".store").as_uri()))  # pyarrow's file systems, as for S3
    inventory = take_inventory(remote)
    assert inventory.bytes(inventory.sizes) == sum(contents(workspace / ".store").values())
    remove_files(remote, inventory.freed_by(keys(FIRST)))
    assert store.finished(KEYS) == KEYS - keys(FIRST)


def test_no_file_of_a_user_is_removed_from_a_folder_that_the_store_shares(trained, workspace):
    store, name = trained.store, "d41d8cd98f00b204e9800998ecf8427e"  # users name files by their hashes too
    paths = [f"results/{name}.png", f"results/{name}/notes.txt", f"work/{name}/draft.txt", "sweeps/old/a.json"]
    paths += [f"{folder}/{name}.json" for folder in ("results", "sweeps", "shared", "live", "failures")]
    for folder in ("tensors", "shared/tensors", f"work/{name}"):
        paths += [f"{folder}/{name}.safetensors", f"{folder}/mine.safetensors"]
    contents_by_kind = {"json": b'{"sha256": "1", "content": [1]}', "safetensors": save({"w": torch.ones(3)})}
    for path in paths:
        store.files.write(path, contents_by_kind.get(path.rpartition(".")[2], b"mine"))
    store.leave("e" * 32, complete=True)
    assert len(store.files.names("shared/tensors")) == 2 and len(store.sweeps()) == 1 and not store.failures()
    halrp("store", "clean", "--yes")
    halrp("store", "remove", "--sweep", trained.plan.id, "--yes")
    assert set(contents(workspace / ".store")) == {workspace / ".store" / path for path in paths}
