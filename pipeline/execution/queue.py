"""Which trial runs next, on what share of the cluster, and whether a failed one runs again."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pipeline.config.schema import Run
from pipeline.execution.cluster import Node
from pipeline.plan import Plan, Trial

MAX_CRASHES = 3  # in a row, without a finished step between them
MAX_PER_GPU = 8
GPU_HEADROOM = 1.5  # on a trial's measured peak, which grows with its tasks
GPU_CONTEXT_BYTES = 600 << 20  # what a process takes on a GPU beside its tensors

Fault = Literal["memory", "crash", "disk", "bug"]


@dataclass(frozen=True)
class Job:
    trial: Trial
    keep_model: bool = True
    until: int | None = None  # stop after this many steps
    room: int = 1  # doubled after each time that it ran out of memory
    crashes: int = 0


@dataclass(frozen=True)
class Request:
    cpus: float
    gpus: float
    threads: int


class Queue:
    """Long trials first. Trials next to each other differ in seed, so they seldom compute the same thing at once."""

    def __init__(self, plan: Plan, jobs: Iterable[Job], run: Run, nodes: Sequence[Node]) -> None:
        self.run, self.nodes = run, nodes
        self.waiting = deque(sorted(jobs, key=lambda job: -plan.work(job.trial)))
        self.live: dict[str, tuple[Job, Request]] = {}
        self.gpu_need: dict[str, float] = {}  # by method: the largest share of a GPU's memory that was measured

    @property
    def uses_gpus(self) -> bool:
        if self.run.gpus_per_trial is not None:
            return self.run.gpus_per_trial > 0
        return self.run.device == "cuda" or (self.run.device == "auto" and any(node.gpus for node in self.nodes))

    def _usable(self) -> list[Node]:
        return [node for node in self.nodes if (node.gpus if self.uses_gpus else node.cpus)]

    def _gpu_share(self, job: Job, cpus: float) -> float:
        if not self.uses_gpus or self.run.gpus_per_trial:
            return self.run.gpus_per_trial or 0.0
        if job.trial.method not in self.gpu_need:
            return 1.0
        # Ray fills one GPU before it starts on the next. So a share is never smaller than what
        # spreads the remaining trials, and the trials that a node's CPUs allow, over all GPUs.
        usable = self._usable()
        spread = sum(node.gpus for node in usable) / (len(self.waiting) + len(self.live))
        by_cpus = max((node.gpus * cpus / node.cpus for node in usable if node.cpus), default=0)
        least = max(self.gpu_need[job.trial.method], spread, by_cpus, 1 / MAX_PER_GPU)
        return 2.0 ** math.ceil(math.log2(min(least, 1)))

    def request(self, job: Job) -> Request:
        usable, cpus = self._usable(), self.run.cpus_per_trial
        threads = max(1, int(cpus or 1))
        if cpus is None:  # less than one where a node has more GPUs than CPUs
            cpus = min([1.0, *(math.floor(100 * node.cpus / node.gpus) / 100 for node in usable if self.uses_gpus)])
        gpus = min(1.0, self._gpu_share(job, cpus) * job.room)
        if job.room > 1:  # more CPUs than threads: fewer neighbours share the node's memory
            cpus = max(cpus, min(math.ceil(cpus * job.room), max((int(node.cpus) for node in usable), default=0)))
        return Request(cpus, gpus, threads)

    def slots(self, request: Request) -> int:
        """How many such trials the cluster can run at once."""

        def fit(have: float, need: float) -> float:
            return math.floor(have / need + 1e-6) if need else math.inf

        return int(sum(min(fit(node.cpus, request.cpus), fit(node.gpus, request.gpus)) for node in self._usable()))

    def take(self, ticket: str) -> tuple[Job, Request] | None:
        """The next job, unless enough are under way. A few more than fit wait in Ray, for new nodes to find."""
        if not self.waiting:
            return None
        request = self.request(self.waiting[0])
        slots = self.slots(request)
        if len(self.live) >= (self.run.max_concurrent or slots + max(1, slots // 4)):
            return None
        self.live[ticket] = self.waiting.popleft(), request
        return self.live[ticket]

    def progressed(self, ticket: str, steps: int, gpu_peak: int | None, gpu_total: int | None) -> None:
        job, request = self.live[ticket]
        self.live[ticket] = replace(job, crashes=0), request
        if gpu_peak and gpu_total and steps > 1:  # a first task does not show what a method needs
            need = (GPU_HEADROOM * gpu_peak + GPU_CONTEXT_BYTES) / gpu_total
            self.gpu_need[job.trial.method] = max(need, self.gpu_need.get(job.trial.method, 0))

    def retry(self, ticket: str, fault: Fault) -> bool:
        """Take a failed job off the cluster, and queue it again if another try could end differently."""
        job, request = self.live[ticket]
        again = None
        if fault == "memory" or (fault == "crash" and job.crashes):  # the kernel kills without saying why
            roomier = replace(job, room=2 * job.room, crashes=job.crashes + (fault == "crash"))
            larger = self.request(roomier)
            if larger.cpus > request.cpus or larger.gpus > request.gpus:
                again = roomier
        if fault == "crash":
            again = (again or replace(job, crashes=job.crashes + 1)) if job.crashes < MAX_CRASHES else None
        if fault == "disk":
            self.waiting.clear()
        del self.live[ticket]
        if again:
            self.waiting.appendleft(again)
        return again is not None
