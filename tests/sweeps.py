"""Run small sweeps as users do, and read what they leave."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from pipeline.tracking.experiments import open_client, our_experiments

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
# After so long a wait counts as a hang. It is no measure of speed: a slow, shared machine must stay far below it.
HANG_SECONDS = 1800

# HALRP that leaves a mark, named by host and process, whenever it starts a task. It then waits while a file
# named `hold-<task count>` lies among the marks, and so lets a test stop a sweep at a known point.
WATCHED = """
import os, signal, socket, time, uuid
from pathlib import Path
from halrp.methods.halrp import HALRP

class Watched(HALRP):
    def learn(self, task):
        assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
        marks, deadline = Path({marks!r}), time.monotonic() + {seconds}
        (marks / f"{{len(self.tasks)}} {{socket.gethostname()}} {{os.getpid()}} {{uuid.uuid4().hex}}").touch()
        while (marks / f"hold-{{len(self.tasks)}}").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        super().learn(task)
"""
PARAMS = """
data: {tasks: 4}
sweep: {methods: [watched, stl], orders: [A, B], seeds: [0], fractions: [0.1, 0.25]}
methods:
  watched: {method: "watched:Watched", max_increment: 0.2}
"""


class Marks:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def project(self, folder):
        """Write a user's params file and method into `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "watched.py").write_text(WATCHED.format(marks=str(self.folder), seconds=2 * HANG_SECONDS))
        (folder / "params.yaml").write_text(PARAMS)
        return folder

    def reset(self, hold=None):
        for path in self.folder.iterdir():
            path.unlink()
        if hold is not None:
            (self.folder / f"hold-{hold}").touch()

    def started(self, step):
        """(host, process id) for each time that a trial began this step."""
        return [tuple(path.name.split()[1:3]) for path in self.folder.glob(f"{step} *")]


def environment(**extra):
    """A user's: without the variables by which libraries notice a test run and turn their telemetry off."""
    hidden = ("PYTEST", "CI", "RAY_", "MLFLOW_", "DVC_", "AWS_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(hidden)}
    return kept | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"} | extra


def start(folder, *command, **extra):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores Ctrl-C
    return subprocess.Popen(command, cwd=folder, env=environment(**extra), **options)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=HANG_SECONDS)
    except BaseException as error:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        if isinstance(error, subprocess.TimeoutExpired):
            error.add_note((error.output or b"").decode(errors="replace"))
        raise
    assert status is None or process.returncode == status, output
    return output


def run(folder, *command, status=0, **extra):
    return finish(start(folder, *command, **extra), status)


def wait_for(condition, process=None):
    deadline = time.monotonic() + HANG_SECONDS
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def table(results, name):
    return pq.read_table(Path(results) / f"{name}.parquet").to_pandas()


def assert_same_results(results, expected):
    for name in ("accuracy", "ranks"):
        assert len(table(expected, name))
        pd.testing.assert_frame_equal(table(results, name), table(expected, name), check_exact=True)


def mlflow_runs(database):
    """Of its one experiment."""
    client = open_client(f"sqlite:///{database}")
    experiments = [experiment.experiment_id for experiment in our_experiments(client)]
    assert len(experiments) <= 1
    return client.search_runs(experiments)


def assert_one_finished_run_per_trial(database, results):
    runs = mlflow_runs(database)
    trials = table(results, "trials")
    assert {run.info.status for run in runs} == {"FINISHED"}
    found = sorted((run.data.tags["trial"], run.data.metrics["acc"]) for run in runs)
    assert found == sorted(zip(trials["trial"], trials["acc"], strict=True))
