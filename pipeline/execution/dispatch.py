"""One pass over a list of jobs: hand them to Tune, and tell the store, the display and MLflow what becomes of them."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pipeline.console import console
from pipeline.errors import raise_if_signalled
from pipeline.execution import cluster
from pipeline.execution.faults import Failure
from pipeline.execution.progress import Display
from pipeline.execution.queue import Queue
from pipeline.execution.trainable import tune_config
from pipeline.plan import Plan, Trial
from pipeline.store.trials import HEARTBEAT_SECONDS, Store

TRIALS_PER_EXPERIMENT = 500  # Tune holds on to every trial of an experiment, so a long sweep is several
START_SECONDS = 0.5  # until a trial that has started is in the heartbeat


@dataclass
class Dispatch:
    plan: Plan
    queue: Queue
    store: Store
    driver: str
    display: Display
    on_step: Callable[[Trial], None]
    running: dict[str, int] = field(default_factory=dict)  # by key: the steps done
    failures: dict[Trial, str] = field(default_factory=dict)
    hosts_with_unusable_gpus: set[str] = field(default_factory=set)
    handed_out: int = 0  # to the present experiment
    next_beat: float = 0.0

    def _experiment_is_full(self) -> bool:
        return self.handed_out >= max(TRIALS_PER_EXPERIMENT, 20 * len(self.queue.live))

    def experiment_is_over(self) -> bool:
        return not self.queue.live and (self._experiment_is_full() or not self.queue.waiting)

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        taken = None if self._experiment_is_full() else self.queue.take(trial_id)
        if taken is None:
            return None
        self.handed_out += 1
        return tune_config(self.plan, *taken)

    def _trial(self, trial_id: str) -> Trial:
        job, _ = self.queue.live[trial_id]
        return job.trial

    def under_way(self) -> list[Trial]:
        """Those that are running, or else those that wait in Ray."""
        live = [job.trial for job, _ in self.queue.live.values()]
        return [trial for trial in live if trial.key in self.running] or live

    def started(self, trial_id: str) -> None:
        self.running[self._trial(trial_id).key] = 0
        self.next_beat = min(self.next_beat, time.monotonic() + START_SECONDS)
        self.on_step(self._trial(trial_id))  # a signal may come after it has stored a step, and before it reports one

    def reported(self, trial_id: str, report: Mapping[str, Any]) -> None:
        trial = self._trial(trial_id)
        if "steps" in report:
            self.running[trial.key] = report["steps"]
            self.queue.progressed(trial_id, report["steps"], report["gpu_peak"], report["gpu_total"])
        if "failure" in report:
            return self.failed(trial_id, Failure(**report["failure"]))
        host = report.get("unusable_gpu_on")
        if host and host not in self.hosts_with_unusable_gpus:
            self.hosts_with_unusable_gpus.add(host)
            console.print(f"torch cannot use the GPUs of {host}, so its trials run on the CPU.")
        if report["done"]:
            del self.queue.live[trial_id]
            del self.running[trial.key]
        self.display.update(trial, None if report["done"] else report["steps"])
        self.on_step(trial)

    def failed(self, trial_id: str, failure: Failure) -> None:
        raise_if_signalled()  # a signal to the whole process group kills the workers too
        trial = self._trial(trial_id)
        self.running.pop(trial.key, None)
        if self.queue.retry(trial_id, failure.fault):
            how = " with more memory" if failure.fault == "memory" else ""
            console.print(f"Retrying {trial}{how}: {failure.cause}")
            return
        console.print(f"Failed: {trial}: {failure.cause}")
        if failure.details and failure.cause not in self.failures.values():
            console.print(failure.details)
        self.failures[trial] = failure.cause
        with suppress(OSError):  # the disk may be full
            self.store.fail(trial.key, failure.cause, failure.details)
        self._beat()
        self.display.update(trial, None)
        self.on_step(trial)

    def _beat(self) -> None:
        with suppress(OSError):
            self.store.beat(self.driver, self.running)
        self.next_beat = time.monotonic() + HEARTBEAT_SECONDS

    def tick(self) -> None:
        raise_if_signalled()
        if time.monotonic() < self.next_beat:
            return
        self.queue.nodes = cluster.nodes()
        self._beat()
        for job, _ in self.queue.live.values():  # a quick step is not reported until the one after it ends
            if job.trial.key in self.running:
                self.on_step(job.trial)
