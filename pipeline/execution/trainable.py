"""The Ray Tune actor. It is reused, runs one trial at a time and reports as tasks finish."""

import errno
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune

from halrp.errors import DivergenceError, InputError
from pipeline.execution.queue import Fault, Job, Request
from pipeline.execution.relay import StoreAccess
from pipeline.store.trials import Record, Store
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


def _fault(error: BaseException) -> Fault:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return "memory"
    return "disk" if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT) else "bug"


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], context: Context) -> None:  # type: ignore[override]
        self.context = context
        self.store: Store | None = None
        if context.home:
            os.environ["HOME"] = os.environ["USERPROFILE"] = context.home
        with suppress(OSError):
            os.chdir(context.folder)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.reports = self._run(new_config["job"], new_config["request"])
        return True

    def _placement(self, request: Request) -> Placement:
        """A GPU is used only if Ray gave one. Under `auto`, one that torch cannot see leaves the trial on the CPU."""
        gpus = ray.get_gpu_ids() if request.gpus else []
        on_gpu = gpus and (self.context.device == "cuda" or torch.cuda.is_available())
        return Placement("cuda" if on_gpu else "cpu", request.threads, str(gpus[0]) if gpus else None, request.gpus)

    def _run(self, job: Job, request: Request) -> Iterator[Record]:
        self.store = self.store or Store(self.context.store.open())
        run = TrialRun(self.context.inputs, job.trial, self.store, self._placement(request))
        for step in run.run(job.keep_model, job.until):
            yield {"steps": len(run.steps), "gpu_peak": step["peak_gpu_bytes"], "gpu_total": step["total_gpu_bytes"]}

    def step(self) -> Record:
        report: Record = {}
        start = time.monotonic()
        try:
            for report in self.reports:
                if time.monotonic() - start > REPORT_SECONDS:
                    return report
        except (Exception, SystemExit) as error:
            known = isinstance(error, InputError | DivergenceError)
            cause = str(error) if known else f"{type(error).__name__}: {error}"
            report = {"fault": _fault(error), "cause": cause, "details": "" if known else traceback.format_exc()}
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        return report | {"done": True}
