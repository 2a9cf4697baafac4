"""`halrp run` on a real Ray and a real MLflow."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from signal import SIGHUP, SIGINT

import psutil
import pytest
from ruamel.yaml import YAML

from benchmarks.checkout import copy_stages
from pipeline.store.trials import Store
from tests.sweeps import (
    HANG_SECONDS,
    Marks,
    assert_one_finished_run_per_trial,
    assert_same_results,
    finish,
    mlflow_runs,
    run,
    start,
    table,
    wait_for,
)

pytestmark = pytest.mark.stack

CAN_UNSHARE = shutil.which("ip") and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
OFFLINE = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
TRACED = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", "trace"]
CAN_TRACE = CAN_UNSHARE and shutil.which("strace")


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return Marks(tmp_path_factory.mktemp("marks"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, marks):
    folder = marks.project(tmp_path_factory.mktemp("unbroken"))
    output = run(folder, *(OFFLINE + TRACED if CAN_TRACE else []), "halrp", "run")
    (folder / "output").write_text(output)
    return folder


@pytest.fixture
def project(tmp_path, marks, unbroken):
    marks.reset()
    return marks.project(tmp_path)


def test_a_sweep_learns_and_reports(unbroken):
    summary = table(unbroken / "results", "summary").set_index(["method", "fraction"])
    assert summary["acc"].min() > 70 and (summary["n_orders"] == 2).all()
    assert summary.loc["stl", ["bwt", "mopd"]].abs().max().max() == 0
    assert summary.loc["stl", "increment"].tolist() == [3, 3]
    assert re.search(r"ACC +BWT +MOPD +AOPD +increment", (unbroken / "output").read_text())
    assert_one_finished_run_per_trial(unbroken / "mlflow.db", unbroken / "results")
    logged = next(run.data for run in mlflow_runs(unbroken / "mlflow.db") if run.data.params["method"] == "watched")
    assert logged.params["alpha"] == "0.9" and logged.metrics["peak_memory_bytes"] > 1e8
    assert any(name.startswith("rank/") for name in logged.metrics)
    assert not list((unbroken / ".store").glob("work/*")) and not list((unbroken / ".store").glob("shared/tensors/*"))


@pytest.mark.skipif(not CAN_TRACE, reason="needs strace and the right to make a network namespace")
def test_every_socket_is_on_loopback(unbroken):
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (unbroken / "trace").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_one_more_seed_trains_only_that_seed(project, marks, unbroken):
    shutil.copytree(unbroken / ".store", project / ".store")
    assert "0 left to train" in run(project, "python", "-m", "pipeline.sweep") and not marks.started(0)
    assert_same_results(project / "results", unbroken / "results")
    more = "--set", "sweep.seeds=[0, 1]"
    estimate = run(project, "halrp", "run", *more, "--dry-run")
    assert (
        estimate.count("seed=1") == 8 and "seed=0" not in estimate and re.search(r"About \d+ s .* [\d.]+ MB", estimate)
    )
    marks.reset()
    assert "8 left to train" in run(project, "halrp", "run", *more)
    assert len(marks.started(0)) == 4
    assert_one_finished_run_per_trial(project / "mlflow.db", project / "results")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != "zombie"
    return False


def statuses(project):
    return sorted(run.info.status for run in mlflow_runs(project / "mlflow.db"))


def stop(project, marks, step, command, send, status):
    """Start `command`, call `send` with its process and all its others once it is in `step`, and see nothing left."""
    marks.reset(hold=step)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        sweep = start(project, *command, RAY_TMPDIR=scratch)
        wait_for(lambda: marks.started(step), sweep)
        others = psutil.Process(sweep.pid).children(recursive=True)
        send(sweep, others)
        output = finish(sweep, status)
        assert not os.listdir(scratch)
    assert not any(map(is_alive, others))
    assert not list(project.glob(".store/live/*"))
    message = output.partition("each on 1 CPU.\n")[2].splitlines()[-3:]
    assert message[0].startswith("Error: Interrupted by") and "order=A seed=0 fraction=0.25" in message[1]
    assert not re.search(r"Traceback|\*\*\*|Retrying|Failed|absl", output), output
    return message[0]


def as_slurm_does(sweep, others):
    """To every process of the job, whatever its process group. Ray's servers have time to die of it first."""
    raylet, gcs = (process for process in others if is_alive(process) and process.name() in ("raylet", "gcs_server"))
    raylet.terminate()
    gcs.terminate()
    psutil.wait_procs([raylet, gcs], timeout=3)
    for process in (sweep, *others):
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def test_a_sweep_goes_on_after_a_kill_and_after_signals(project, marks, unbroken):
    (project / "params.yaml").write_text((project / "params.yaml").read_text() + "run: {max_concurrent: 1}\n")
    marks.reset(hold=1)
    sweep = start(project, "halrp", "run")
    wait_for(lambda: marks.started(1), sweep)
    wait_for(lambda: re.search(r"running +\w{8} .*watched order=A", run(project, "halrp", "status")), sweep)
    wait_for(lambda: (project / "mlflow.db.lock").exists() and statuses(project) == ["RUNNING"], sweep)
    children = psutil.Process(sweep.pid).children(recursive=True)
    sweep.kill()
    sweep.wait()
    (worker,) = (child for child in children if str(child.pid) == marks.started(1)[0][1])
    wait_for(lambda: not is_alive(worker))
    for child in children:  # Ray's agents take another minute to notice
        with suppress(psutil.NoSuchProcess):
            child.kill()
    run(project, "halrp", "sync")
    assert statuses(project) == ["KILLED"]
    shutil.rmtree(project / ".store/live")

    assert "SIGTERM" in stop(project, marks, 2, ["halrp", "run"], as_slurm_does, 143)
    assert (len(marks.started(0)), len(marks.started(1))) == (0, 1)
    assert [(run.info.status, run.data.tags["steps"]) for run in mlflow_runs(project / "mlflow.db")] == [
        ("KILLED", "2")
    ]

    assert "Ctrl-C" in stop(project, marks, 3, ["halrp", "run"], lambda sweep, _: os.killpg(sweep.pid, SIGINT), 130)
    assert statuses(project) == ["KILLED"]

    marks.reset()
    run(project, "halrp", "run", "--set", "run.max_concurrent=2")
    assert (len(marks.started(2)), len(marks.started(3))) == (3, 4)
    assert_same_results(project / "results", unbroken / "results")
    assert_one_finished_run_per_trial(project / "mlflow.db", project / "results")


WAITING_STAGE = f"""
import pathlib, time
from pipeline.errors import reported
from pipeline.execution.stage import ending_with_dvc

with reported(), ending_with_dvc():
    pathlib.Path("started").touch()
    time.sleep({HANG_SECONDS})
"""


def test_a_stage_ends_when_dvc_alone_gets_a_signal(tmp_path):
    copy_stages(tmp_path)
    (tmp_path / "dvc.yaml").write_text("stages: {wait: {cmd: python wait.py}}")
    (tmp_path / "wait.py").write_text(WAITING_STAGE)
    dvc = start(tmp_path, "dvc", "repro")
    wait_for((tmp_path / "started").exists, dvc)
    dvc.send_signal(SIGHUP)
    assert finish(dvc, -SIGHUP).endswith("Interrupted by SIGTERM.\n")


FAULTY = """
import os, ray
from pathlib import Path
from halrp.methods.stl import STL

class Buggy(STL):
    def learn(self, task):
        if self.tasks:
            with open("bug-tries", "a") as file:
                file.write("x")
            raise KeyError("a typo")
        super().learn(task)

class Hungry(STL):
    def learn(self, task):
        if ray.get_runtime_context().get_assigned_resources()["CPU"] < 1:
            raise MemoryError
        super().learn(task)

class Crashing(STL):
    def learn(self, task):
        if self.tasks and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        super().learn(task)
"""


def test_failures_are_named_and_only_those_that_can_pass_are_retried(project):
    (project / "faulty.py").write_text(FAULTY)
    (project / "params.yaml").write_text("""
        data: {tasks: 2}
        sweep:
          methods: ["faulty:Buggy", wild, "faulty:Hungry", "faulty:Crashing", stl]
          orders: A
          seeds: 0
          fractions: 0.1
        methods: {wild: {method: stl, optimizer: sgd, lr: 1e30}}
        run: {cpus_per_trial: 0.5, max_concurrent: 1}
    """)
    output = run(project, "halrp", "run", status=1)
    assert "2 of 5 trials did not finish" in output
    scored = table(project / "results", "summary").dropna(subset="acc")
    assert sorted(scored["method"]) == ["faulty:Crashing", "faulty:Hungry", "stl"]
    assert re.search(r"faulty:Buggy order=A seed=0 fraction=0.1 \[\w+\]: KeyError: 'a typo'", output)
    assert re.search(r"wild order=A seed=0 fraction=0.1 \[\w+\]: The loss is not finite", output)
    assert (project / "bug-tries").read_text() == "x"
    assert re.search(r"Retrying faulty:Hungry .* with more memory", output) and "Retrying faulty:Crashing" in output
    assert re.search(r"demo +pmnist-5k +\S+ \S+ +3 +0 +2 +0", run(project, "halrp", "status"))
    assert statuses(project) == ["FAILED"] * 2 + ["FINISHED"] * 3


def test_two_sweeps_on_one_store_at_once(project, marks, unbroken):
    marks.reset(hold=1)
    sweeps = [start(project, "halrp", "run", "--set", "run.max_concurrent=1", "--out", out) for out in "ab"]
    wait_for(lambda: len(marks.started(1)) == 2, sweeps[0])  # both are inside the same trial
    marks.reset()
    for sweep, out in zip(sweeps, "ab", strict=True):
        finish(sweep)
        assert_same_results(project / out, unbroken / "results")
    assert_one_finished_run_per_trial(project / "mlflow.db", project / "a")


@pytest.mark.skipif(not CAN_UNSHARE, reason="needs the right to mount a small disk")
def test_a_full_disk_loses_nothing(project, unbroken):
    script = "mkdir disk && mount -t tmpfs -o size=10m none disk && "
    # One at a time, so that the first trial ends before the disk is full.
    script += "halrp run --set run.store=disk --set run.max_concurrent=1; s=$?; "
    output = run(project, "unshare", "--mount", "sh", "-c", script + "cp -r disk .store; exit $s", status=1)
    assert "No space left on device" in output
    store = Store(str(project / ".store"))
    finished = store.finished(table(unbroken / "results", "trials")["trial"])
    assert 0 < len(finished) < 8
    assert f"{8 - len(finished)} left to train" in run(project, "halrp", "run")
    assert_same_results(project / "results", unbroken / "results")


def test_tuning_stops_poor_settings_early_and_writes_a_params_file(project):
    output = run(project, "halrp", "tune", "--method", "STL", "--space", "lr=[1e-7, 2e-3, 1e-6]")
    assert "Round 1 of 2: 3 candidates" in output and "Round 2 of 2: 1 candidates" in output
    tuned = YAML(typ="safe").load(project / "tuned.yaml")
    assert tuned["methods"]["stl"] == {"lr": 2e-3} and tuned["data"] == {"tasks": 4} and "watched" in tuned["methods"]
    store = Store(str(project / ".store"))
    results = list(store.results({name.partition(".")[0] for name in store.files.names("results")}))
    assert sorted(result.setup["recipe"]["lr"] for result in results) == [1e-7, 1e-6] + [2e-3] * 4
    assert {value for result in results for step in result.steps for value in step.accuracy} == {None}
