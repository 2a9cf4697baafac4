"""One trial against the store, without Ray."""

import errno
import itertools
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from halrp import InputError, Trainer
from pipeline.store.files import LocalFiles
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from pipeline.worker.scoring import KnownTask
from pipeline.worker.tasks import build_method
from tests.pipeline.worker.running import experiment, outcome, train, watch, write_module

pytestmark = pytest.mark.usefixtures("workspace")


class Failing(LocalFiles):
    """Its n-th write leaves half a file under the final name, which is worse than any real fault does."""

    def __init__(self, location, writes):
        super().__init__(location)
        self.writes = writes

    def write(self, path, data, durable=False):
        self.writes -= 1
        super().write(path, data if self.writes >= 0 else data[: len(data) // 2])
        if self.writes < 0:
            raise OSError(errno.ENOSPC, "No space left on device")


def test_a_trial_cut_off_at_any_write_ends_as_an_unbroken_one():
    sweep = experiment()
    expected = outcome(train(sweep, "unbroken"))
    for writes in itertools.count():
        try:
            train(sweep, Failing(f"cut{writes}", writes))
            break
        except OSError:
            assert outcome(train(sweep, f"cut{writes}")) == expected
            store = Store(f"cut{writes}")
            assert load_model(store, store.result(sweep.plan.trials[0].key))
    assert writes > 20


@pytest.mark.parametrize("method", ["halrp", "finetune"])
def test_a_resumed_trial_trains_only_what_is_left_with_its_old_thread_count(method):
    sweep = experiment(method)
    expected = train(sweep, "unbroken")
    first = train(sweep, "store", until=2)
    result = train(sweep, "store", threads=2)
    assert outcome(result) == outcome(expected)
    assert [step.time for step in result.steps[:2]] == [step.time for step in first]
    assert {step.threads for step in result.steps} == {1}


def test_no_damaged_file_is_read_as_a_result_or_loses_one(workspace):
    sweep = experiment()
    result = train(sweep, "store")
    for path in [*(workspace / "store/results").iterdir(), *(workspace / "store/tensors").iterdir()]:
        whole = path.read_bytes()
        for damaged in (b"", whole[:-9], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
            path.write_bytes(damaged)
            assert Store("store").result(result.key) == result
            if path.suffix == ".safetensors":
                with pytest.raises(InputError, match="missing or damaged"):
                    load_model(Store("store"), result)
        path.write_bytes(whole)


def test_a_record_from_a_newer_release_is_refused_not_retrained(workspace):
    key = train(experiment(), "store").key
    path = workspace / f"store/results/{key}.json"
    assert json.loads(path.read_bytes())["format"] == 2
    path.write_bytes(path.read_bytes().replace(b'"format": 2', b'"format": 3'))
    with pytest.raises(InputError, match="newer halrp"):
        Store("store").result(key)


def test_shared_work_is_done_once_and_changes_no_result(monkeypatch):
    sweep = experiment(["halrp", "stl", "finetune"], [[0, 1, 2], [0, 2, 1], [1, 2, 0]])
    separate = [train(sweep, f"own{index}", trial) for index, trial in enumerate(sweep.plan.trials)]
    fits = watch(monkeypatch, Trainer, "fit")
    monkeypatch.setattr(time, "perf_counter", lambda: 1001.0 * len(fits))
    together = [train(sweep, "one", trial) for trial in sweep.plan.trials]
    phases = [arguments[2] for arguments in fits]
    assert list(map(outcome, together)) == list(map(outcome, separate))
    assert phases.count("fine-tune") == 4  # two later tasks on each of two bases
    assert phases.count("whole") == 3 + 3 * 2  # each task from scratch, and fine-tuning's later tasks
    first_steps = [result.steps[0].train_seconds for result in together if result.steps[0].task == 0]
    assert min(first_steps) > 1000  # each is charged what the first one paid


def test_seeding_by_position_makes_even_stl_differ_between_orders():
    for seeding, models in (("task", 1), ("position", 2)):
        sweep = experiment("stl", ["A", "B"], seeding)
        results = [train(sweep, "store", trial) for trial in sweep.plan.trials]
        assert len({str(sorted(result.model["task/2"].items())) for result in results}) == models


@pytest.mark.parametrize(("method", "scorings"), [("stl", 3), ("finetune", 6)])
def test_an_old_task_is_scored_again_only_if_its_tensors_changed(monkeypatch, method, scorings):
    sweep = experiment(method)
    scored = watch(monkeypatch, KnownTask, "score")
    result = train(sweep, "store")
    assert len(scored) == scorings
    saved = build_method(sweep.plan.setups[method], sweep.plan.model, 0, "cpu")
    saved.restore(load_model(Store("store"), result))
    fresh = [KnownTask().score(saved, data, []).accuracy for data in sweep.inputs().tasks(sweep.plan.trials[0])]
    assert fresh == result.steps[-1].accuracy


def test_a_finished_trial_keeps_each_tensor_once_and_no_state_for_resuming(workspace):
    sweep = experiment("finetune")
    result = train(sweep, "store")
    shutil.rmtree(workspace / "store/shared")
    stored = sum(path.stat().st_size for path in (workspace / "store").rglob("*.safetensors"))
    assert stored == pytest.approx(result.steps[-1].stored_bytes, rel=0.01)
    assert train(sweep, "bare", keep=False).model is None and not (workspace / "bare/tensors").exists()


LEAKY = """
from halrp.methods.stl import STL

class Leaky(STL):
    bias = 0.0

    def learn(self, task):
        self.bias += len(self.tasks) == {step}
        super().learn(task)

    def assemble(self, own):
        return super().assemble(own | {{"head.bias": own["head.bias"] + self.bias}})
"""


@pytest.mark.parametrize("step", [0, 1, 2])
def test_a_method_that_keeps_state_outside_its_tensors_is_caught_in_every_run(step):
    write_module("leaky", LEAKY.format(step=step))
    sweep = experiment("leaky:Leaky")
    for _ in range(2):
        with pytest.raises(InputError, match="saved model gives other logits"):
            train(sweep, "store")
        assert Store("store").steps(sweep.plan.trials[0].key) == []


@pytest.mark.parametrize("place", ["self.trainer", "self.trainer.template"])
def test_state_that_is_left_on_the_trainer_or_its_model_is_caught(place):
    source = LEAKY.format(step=2).replace("self.bias +=", f"{place}.leak =")
    write_module("leaky", source.replace("self.bias", f"getattr({place}, 'leak', 0)"))
    with pytest.raises(InputError, match="saved model gives other logits"):
        train(experiment("leaky:Leaky"), "store")


def test_a_write_that_torch_does_not_count_is_still_stored_and_scored():
    write_module(
        "sneaky",
        """
from halrp.methods.bn import BN

class Sneaky(BN):
    forgets = True

    def learn(self, task):
        super().learn(task)
        if len(self.tasks) == 3:
            self.shared["body.fc1.weight"].data.zero_()
""",
    )
    result = train(experiment("sneaky:Sneaky"), "store")
    assert not load_model(Store("store"), result)["shared"]["body.fc1.weight"].any()
    assert result.steps[1].accuracy[0] > 30 and result.steps[2].accuracy[0] == 10  # one answer for all digits


def test_losses_are_kept_by_phase():
    first, second, _ = train(experiment(), "store").steps
    assert [(phase, len(losses)) for phase, losses in first.history] == [("whole", 3)]
    assert [(phase, len(losses)) for phase, losses in second.history] == [("warm-up", 1), ("fine-tune", 2)]


def test_a_worker_and_the_store_import_neither_pydantic_nor_pillow_and_the_records_no_torch():
    script = """
import sys
import pipeline.store.backlog, pipeline.store.inventory
assert "torch" not in sys.modules
import pipeline.worker.predictions
assert not {"pydantic", "PIL", "ray", "mlflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])
