"""Feed a queue of trials to Ray Tune, and follow them to their end."""

import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.tune.search import Searcher

from halrp.errors import InputError
from pipeline.config.schema import Run
from pipeline.console import console
from pipeline.errors import Interrupted, SweepError
from pipeline.execution import cluster
from pipeline.execution.progress import Display
from pipeline.execution.queue import Fault, Job, Queue
from pipeline.execution.relay import StoreAccess, share_store
from pipeline.execution.shipping import for_workers
from pipeline.execution.trainable import Context, Worker
from pipeline.plan import Trial
from pipeline.store.trials import HEARTBEAT_SECONDS, Store
from pipeline.worker.trial import Inputs

TRIALS_PER_EXPERIMENT = 500  # Tune holds on to every trial of an experiment, so a long sweep is several
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the trial store is what a sweep resumes from
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the queue decides
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass
class _Dispatch:
    """One pass over a list of jobs."""

    queue: Queue
    store: Store
    driver: str
    display: Display
    on_step: Callable[[Trial], None]
    running: dict[str, int] = field(default_factory=dict)
    failures: dict[Trial, str] = field(default_factory=dict)
    handed_out: int = 0
    last_beat: float = 0.0

    def suggest(self, ticket: str) -> dict[str, Any] | str | None:
        full = self.handed_out >= max(TRIALS_PER_EXPERIMENT, 20 * len(self.queue.live))
        if not self.queue.live and (full or not self.queue.waiting):
            return Searcher.FINISHED
        if full or not (taken := self.queue.take(ticket)):
            return None
        self.handed_out += 1
        return {"job": taken[0], "request": taken[1]}

    def trial(self, ticket: str) -> Trial:
        return self.queue.live[ticket][0].trial

    def started(self, ticket: str) -> None:
        self.running[self.trial(ticket).key] = 0
        self.last_beat = min(self.last_beat, time.monotonic() - HEARTBEAT_SECONDS + 0.5)

    def reported(self, ticket: str, report: Mapping[str, Any]) -> None:
        trial = self.trial(ticket)
        if "fault" in report:
            return self.failed(ticket, report["fault"], report["cause"], report["details"])
        if "steps" in report:
            self.running[trial.key] = report["steps"]
            self.queue.progressed(ticket, report["steps"], report["gpu_peak"], report["gpu_total"])
        if report["done"]:
            del self.queue.live[ticket], self.running[trial.key]
        self.display.update(trial, None if report["done"] else report["steps"])
        self.on_step(trial)

    def failed(self, ticket: str, fault: Fault, cause: str, details: str = "") -> None:
        trial = self.trial(ticket)
        self.running.pop(trial.key, None)
        if self.queue.retry(ticket, fault):
            console.print(f"Retrying {trial}{' with more room' if fault == 'memory' else ''}: {cause}")
            return
        first_of_its_kind = cause not in self.failures.values()
        console.print(f"Failed: {trial}: {cause}" + (f"\n{details}" if details and first_of_its_kind else ""))
        self.failures[trial] = cause
        with suppress(OSError):  # the disk may be full
            self.store.fail(trial.key, cause, details)
        self.display.update(trial, None)
        self.on_step(trial)

    def tick(self) -> None:
        if time.monotonic() - self.last_beat > HEARTBEAT_SECONDS:
            self.last_beat, self.queue.nodes = time.monotonic(), cluster.nodes()
            with suppress(OSError):
                self.store.beat(self.driver, self.running)
            for job, _ in self.queue.live.values():  # a quick step is not reported until the one after it ends
                if job.trial.key in self.running:
                    self.on_step(job.trial)


class _Link:
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings, for a restore that is never used


class _Source(_Link, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.dispatch.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The listener hears of it, with the cause."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Listener(_Link, tune.Callback):
    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.dispatch.started(trial.trial_id)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        self.dispatch.reported(trial.trial_id, result)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.trial_id in self.dispatch.queue.live:
            text = str(trial.get_error())
            if "low on memory" in text or "OutOfMemoryError" in text:
                self.dispatch.failed(trial.trial_id, "memory", "its node ran out of memory", text)
            else:
                self.dispatch.failed(trial.trial_id, "crash", "its worker or node died", text)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self.dispatch.tick()


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["request"].cpus, "GPU": config["request"].gpus}])


@dataclass(frozen=True)
class Driver:
    """A connection to Ray, with the sweep's data in place. Get one from `start`."""

    inputs: Inputs
    run: Run
    store: Store
    name: str
    scratch: Path
    trainable: Any

    def train(self, jobs: list[Job], on_step: Callable[[Trial], None] = lambda trial: None) -> dict[Trial, str]:
        """Returns the trials that failed, each with its cause."""
        queue = Queue(self.inputs.plan, jobs, self.run, cluster.nodes())
        self._announce(queue)
        with Display(self.inputs.plan, (job.trial for job in jobs)) as display:
            dispatch = _Dispatch(queue, self.store, self.name, display, on_step)
            try:
                while queue.waiting:
                    self._experiment(dispatch)
            except KeyboardInterrupt:
                live = [job.trial for job, _ in queue.live.values()]
                running = [trial for trial in live if trial.key in dispatch.running] or live
                stopped = "".join(f"\n  {trial} [{trial.key[:8]}]" for trial in running)
                raise Interrupted(f"Interrupted by Ctrl-C, during:{stopped}" if stopped else "Interrupted.") from None
        return dispatch.failures

    def _announce(self, queue: Queue) -> None:
        request = queue.request(queue.waiting[0])
        wants = f"{request.cpus:g} CPU" + (f" and {request.gpus:g} GPU" if request.gpus else "")
        if slots := queue.slots(request):
            console.print(f"Running up to {min(slots, self.run.max_concurrent or slots)} at once, each on {wants}.")
        elif cluster.cluster_address():
            console.print(f"Waiting for a node with {wants}.")
        else:
            have = queue.nodes[0]
            raise InputError(f"run: a trial asks for {wants}, but this machine has {have.cpus:g} and {have.gpus:g}.")

    def _experiment(self, dispatch: _Dispatch) -> None:
        dispatch.handed_out, name = 0, uuid.uuid4().hex
        tune.Tuner(
            self.trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Source(dispatch),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=str(self.scratch / "tune"),
                callbacks=[_Listener(dispatch)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
        shutil.rmtree(self.scratch / "tune", ignore_errors=True)
        if dispatch.queue.live:
            raise SweepError("Ray Tune stopped with trials under way.")


@contextmanager
def start(inputs: Inputs, run: Run, store: Store, user_files: Mapping[Path, Path]) -> Iterator[Driver]:
    os.environ.update(_TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failures are reported here, once
    name, complete = uuid.uuid4().hex, False
    private = cluster.cluster_address() is None
    sources = {name: for_workers(arrays, private) for name, arrays in inputs.sources.items()}
    sent = replace(inputs, sources=sources)
    arrays = [array for each in (sent.rows, *sources.values()) for array in each.values()]
    gpus = 0 if run.device == "cpu" else torch.cuda.device_count()
    store.beat(name, {})
    try:
        with cluster.connect(user_files, sum(array.nbytes for array in arrays), gpus) as scratch:
            probe = store.heartbeat_path(name)
            access = StoreAccess(store.files.location, probe) if private else share_store(store.files, probe)
            context = Context(sent, access, run.device, os.getcwd(), str(Path.home()) if private else None)
            trainable = tune.with_resources(tune.with_parameters(Worker, context=context), _resources)
            yield Driver(inputs, run, store, name, scratch, trainable)
        complete = True
    finally:
        with suppress(OSError):
            store.leave(name, complete)
