"""The Ray Tune actor. It is reused, runs one trial at a time and reports as tasks finish."""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import ray
import torch
from ray import tune

from pipeline.execution.faults import Failure, failure_of
from pipeline.execution.private import hear_signals
from pipeline.execution.queue import Job, Request
from pipeline.execution.relay import StoreAccess
from pipeline.plan import Plan, Trial
from pipeline.results.records import val_acc
from pipeline.store.records import Record
from pipeline.store.results import Step
from pipeline.store.trials import Store
from pipeline.worker.trial import Inputs, Placement, TrialRun

REPORT_SECONDS = 0.5  # faster steps are reported together, since the worker waits for each report's answer


@dataclass(frozen=True)
class Context:
    """Put in Ray's object store once, from where it reaches each node once."""

    inputs: Inputs
    store: StoreAccess
    device: str
    folder: str  # the driver's, which a user's code may read files from
    home: str | None  # the user's own, where a private Ray has replaced it


def tune_config(plan: Plan, job: Job, request: Request) -> dict[str, Any]:
    """What Tune shows of a trial, and hands to its worker."""
    setup = plan.setups[job.trial.method]
    return asdict(job.trial) | {
        "settings": setup.recipe | setup.settings,
        "keep_model": job.keep_model,
        "until": job.until,
        "resources": asdict(request),
    }


def trial_of(config: dict[str, Any]) -> Trial:
    return Trial(config["key"], config["method"], config["order"], config["seed"], config["fraction"])


def _scores(step: Step) -> dict[str, float]:
    """Over the tasks so far. Tuning has no test data, and some recipes hold out no validation data."""
    scores = {"acc": None if None in step.accuracy else fmean(step.accuracy), "val_acc": val_acc(step)}
    return {name: value for name, value in scores.items() if value is not None}


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], context: Context) -> None:  # type: ignore[override]
        self.context = context
        self.store: Store | None = None
        # Ray turns SIGTERM into a SystemExit, which would count as a bug of the trial. A death is retried.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        hear_signals()
        if context.home:
            os.environ["HOME"] = os.environ["USERPROFILE"] = context.home
        with suppress(OSError):
            os.chdir(context.folder)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.reports = self._run(new_config)
        self.latest: Record = {}
        self.failure: Failure | None = None
        return True

    def _placement(self, request: Request) -> Placement:
        """A GPU is used only if Ray gave one. Under `auto`, one that torch cannot use leaves the trial on the CPU."""
        gpus = ray.get_gpu_ids() if request.gpus else []
        if not gpus:
            return Placement("cpu", request.threads)
        device = "cuda" if self.context.device == "cuda" or torch.cuda.is_available() else "cpu"
        return Placement(device, request.threads, str(gpus[0]), request.gpus)

    def _run(self, config: dict[str, Any]) -> Iterator[Record]:
        self.store = self.store or Store(self.context.store.open())
        placement = self._placement(Request(**config["resources"]))
        run = TrialRun(self.context.inputs, trial_of(config), self.store, placement)
        for step in run.run(config["keep_model"], config["until"]):
            report: Record = {"steps": len(run.steps)}
            report |= {"gpu_peak": step.peak_gpu_bytes, "gpu_total": step.total_gpu_bytes}
            if placement.gpu is not None and placement.device == "cpu":
                report["unusable_gpu_on"] = socket.gethostname()
            yield report | _scores(step)

    def step(self) -> Record:
        """A failure is first reported, so that its cause arrives whole, and then raised.

        Tune then ends the trial as an error and drops this process, whose CUDA context may be broken for good.
        """
        if self.failure:
            raise RuntimeError(self.failure.cause)
        start = time.monotonic()
        try:
            for report in self.reports:
                self.latest = report
                if time.monotonic() - start > REPORT_SECONDS:
                    return dict(report)
        except (Exception, SystemExit) as error:
            self.failure = failure_of(error)
            return self.latest | {"failure": asdict(self.failure)}
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        return self.latest | {"done": True}
