"""Sweeps, heartbeats and manifests."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic_store import fill_steps, synthetic_plan, synthetic_steps
from halrp import InputError
from pipeline.plan import Plan
from pipeline.store.manifests import Manifest, changes_between, state_after
from pipeline.store.records import read_record, write_record
from pipeline.store.trials import Store

pytestmark = pytest.mark.usefixtures("workspace")
PLAN = synthetic_plan(tasks=4)


def test_a_plan_comes_back_from_json_with_its_id():
    read = Plan.from_json(json.loads(json.dumps(PLAN.to_json())))
    assert read == PLAN and read.id == PLAN.id != synthetic_plan(tasks=3).id


def test_a_sweep_has_its_settings_commit_and_times(workspace):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    store = Store("store")
    git("init")
    assert store.add_sweep(synthetic_plan(name="before any commit")).commit is None
    (workspace / "notes").write_text("1")
    git("add", "notes")
    git("commit", "-m", "first")
    first = store.add_sweep(PLAN, {"train": {"epochs": 2}})
    assert first.commit == git("rev-parse", "HEAD")[:12]
    (workspace / "notes").write_text("2")
    other = store.add_sweep(synthetic_plan(tasks=3))
    assert other.commit == f"{first.commit}-dirty"

    store.add_sweep(PLAN)
    again = store.sweep(PLAN.id[:6].upper())
    assert (again.started, again.commit, again.settings) == (first.started, first.commit, {"train": {"epochs": 2}})
    assert again.last_run >= other.last_run and len(store.sweeps()) == 3
    with pytest.raises(InputError, match=PLAN.id):
        store.sweep("nothing")


def test_a_driver_that_has_died_on_this_machine_is_not_live():
    store = Store("store")
    store.beat("a" * 32, {"key": 1})
    assert store.live() == [{"key": 1}]
    process = subprocess.Popen([sys.executable, "-S", "-c", ""])
    process.wait()
    path = store.heartbeat_path("a" * 32)
    heartbeat = read_record(store.files, path) | {"pid": process.pid}
    write_record(store.files, path, heartbeat)
    assert not store.live()
    write_record(store.files, path, heartbeat | {"machine": "another"})
    assert store.live()


def test_steps_are_read_up_to_the_first_damaged_manifest_and_from_the_first_format():
    store = Store("store")
    steps = synthetic_steps(PLAN, PLAN.trials[0])
    fill_steps(store, "key", steps)
    assert store.steps("key") == steps
    for index in (2, 0):
        store.files.write(f"work/key/step-{index:05}.json", b"")
        assert store.steps("key") == steps[:index]

    old = [{k: v for k, v in vars(step).items() if k not in ("history", "scalars")} | {"losses": [1]} for step in steps]
    for count in (2, 3):
        write_record(store.files, f"work/old/step-{count - 1:05}.json", {"steps": old[:count], "model": {}})
    assert [(step.accuracy, step.losses) for step in store.steps("old")] == [(s.accuracy, [1]) for s in steps[:3]]


REFERENCES = st.dictionaries(st.sampled_from(["", "a", "b"]), st.sampled_from("xyz"))


@given(st.lists(st.tuples(REFERENCES, REFERENCES), min_size=1, max_size=5))
def test_the_changes_of_all_steps_add_up_to_the_last_state(steps):
    state = {}
    manifests = []
    for index, (shared, own) in enumerate(steps):
        new = state | {"shared": shared, f"task/{index}": own}
        manifests.append(Manifest(None, changes_between(state, new), ""))
        assert set(manifests[-1].changes) <= {"shared", f"task/{index}"}
        state = new
    assert list(state_after(manifests).items()) == list(state.items())
