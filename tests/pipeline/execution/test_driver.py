"""What Tune and the workers see, on one start of a private Ray."""

import pickle
import sys
from types import SimpleNamespace

import pytest

from pipeline.execution import driver
from pipeline.execution.faults import failure_of_worker
from tests.sweeps import run

pytestmark = pytest.mark.stack

METHODS = """
import os, sys
from pathlib import Path
import torch
from halrp.methods.stl import STL
from pipeline.store.files import StoreUnavailable

def note(name):
    with open(name, "a") as file:
        print(os.getpid(), file=file)

class Sticky(STL):
    def learn(self, task):
        note("broken")
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

class Flaky(STL):
    def learn(self, task):
        if not Path("death").exists():
            note("death")
            os._exit(1)
        if self.tasks and not Path("outage").exists():
            note("outage")
            raise StoreUnavailable("s3://lab/store: 503 Slow Down")
        note("sound")
        import huggingface_hub.constants
        Path("caches").write_text(f"{huggingface_hub.constants.HF_HUB_CACHE} {torch.hub.get_dir()} {Path.home()}")
        super().learn(task)
"""
DRIVER = """
import pickle
from pipeline.execution import cluster, driver
from pipeline.execution.queue import Job
from pipeline.config.loading import validate
from pipeline.experiment import Experiment
import ray
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

seen, fit = {"tune": []}, ray.tune.Tuner.fit
def watched(tuner):
    grid = fit(tuner)
    seen["tune"] += [(str(t), t.status, t.config, t.last_result) for t in grid._experiment_analysis.trials]
ray.tune.Tuner.fit = watched
explain = driver.failure_of_worker
driver.failure_of_worker = lambda text: explain(seen.setdefault("death", text))

grid = {"methods": ["methods:Sticky", "methods:Flaky"], "orders": "A", "seeds": 0, "fractions": 0.1}
sweep = Experiment.create(validate({"data": {"tasks": 2}, "sweep": grid, "run": {"max_concurrent": 1}}))
with driver.start(sweep.inputs(), sweep.config.run, sweep.store, sweep.user_files()) as connection:
    seen["failures"] = [trial.method for trial in connection.train([Job(trial) for trial in sweep.plan.trials])]
    seen["fixed"] = cluster.node_types()
    groups = [NodeGroupConfig(resources={"CPU": 8, "GPU": 1}, max_count=8), NodeGroupConfig(resources={"CPU": 2})]
    ray._private.worker.global_worker.gcs_client.report_cluster_config(
        ClusterConfig(node_group_configs=groups).SerializeToString()
    )
    seen["autoscaled"] = [(node.cpus, node.gpus) for node in cluster.node_types()]
    cluster.wait_for_a_node()
last = sweep.store.steps(sweep.plan.trials[1].key)[-1]
seen["accuracy"] = last.accuracy, last.val_accuracy
pickle.dump(seen, open("seen", "wb"))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "methods.py").write_text(METHODS)
    unset = [f"--unset={name}" for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")]
    (folder / "output").write_text(run(folder, "env", *unset, sys.executable, "-c", DRIVER, HOME=str(folder)))
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    return pickle.loads((folder / "seen").read_bytes())


def test_tunes_trials_have_names_settings_and_accuracies_and_fail_when_they_fail(seen):
    assert [(name, status) for name, status, _, _ in seen["tune"]] == [
        ("methods:Sticky order=A seed=0 fraction=0.1", "ERROR"),
        ("methods:Flaky order=A seed=0 fraction=0.1", "ERROR"),
        ("methods:Flaky order=A seed=0 fraction=0.1", "ERROR"),
        ("methods:Flaky order=A seed=0 fraction=0.1", "TERMINATED"),
    ]
    _, _, config, result = seen["tune"][-1]
    assert (config["method"], config["order"], config["settings"]["batch_size"]) == ("methods:Flaky", "A", 128)
    assert [result["acc"], result["val_acc"]] == pytest.approx([sum(values) / 2 for values in seen["accuracy"]])


def test_an_outage_of_the_store_is_retried_and_a_bug_is_not(seen, folder):
    assert seen["failures"] == ["methods:Sticky"] and len((folder / "broken").read_text().split()) == 1
    assert "Retrying methods:Flaky order=A seed=0 fraction=0.1: StoreUnavailable" in (folder / "output").read_text()


def test_a_worker_whose_trial_failed_gets_no_other(folder):
    assert (folder / "broken").read_text().strip() not in (folder / "sound").read_text().split()


def test_what_ray_says_of_a_dead_worker_reaches_the_driver(seen, folder):
    assert f"pid: {(folder / 'death').read_text().strip()}" in seen["death"]


def test_workers_find_the_users_caches(folder):
    assert (folder / "caches").read_text() == f"{folder}/.cache/huggingface/hub {folder}/.cache/torch/hub {folder}"


def test_the_node_types_of_an_autoscaler_are_read_from_ray(seen):
    assert seen["fixed"] == [] and seen["autoscaled"] == [(8, 1)]


def test_a_worker_that_ray_kills_for_memory_ends_its_trial_and_not_the_experiment():
    from ray.exceptions import OutOfMemoryError

    errors = []
    actor = SimpleNamespace(actor_id=1, _on_error=None)
    task = SimpleNamespace(_tracked_actor=actor, _on_error=lambda _, error: errors.append(error))
    manager = SimpleNamespace(_failed_actor_ids=set(), _cleanup_actor=lambda tracked_actor: None)
    driver._task_failed_alone(manager, task, OutOfMemoryError("1 worker(s) were killed"))
    assert [failure_of_worker(str(error)).fault for error in errors] == ["memory"]
