"""Which trial runs next, on what share of the cluster, and whether a failed one runs again."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline.config.schema import Run
from pipeline.execution.cluster import Node
from pipeline.execution.faults import Fault
from pipeline.plan import Plan, Trial

MAX_RETRIES = 3  # after crashes and outages in a row, without a finished step between them
MAX_PER_GPU = 8
GPU_HEADROOM = 1.5  # on a trial's measured peak, which grows with its tasks
GPU_CONTEXT_BYTES = 600 << 20  # what a process takes on a GPU beside its tensors
AUTOSCALER_NODES = 16  # the fewest that an autoscaler is asked for at once, where the trials would fill them


@dataclass(frozen=True)
class Job:
    trial: Trial
    keep_model: bool = True
    until: int | None = None  # stop after this many steps
    memory_factor: int = 1  # doubled each time that it runs out of memory
    retries: int = 0


@dataclass(frozen=True)
class Request:
    cpus: float
    gpus: float
    threads: int


def _fits(have: float, need: float) -> float:
    return math.floor(have / need + 1e-6) if need else math.inf


def _slots(node: Node, request: Request) -> int:
    return int(min(_fits(node.cpus, request.cpus), _fits(node.gpus, request.gpus)))


class Queue:
    """Long trials first. Trials next to each other differ in seed, so they seldom compute the same thing at once."""

    def __init__(
        self, plan: Plan, jobs: Iterable[Job], run: Run, nodes: Sequence[Node], node_types: Sequence[Node] = ()
    ) -> None:
        """`nodes` are there now, and an autoscaler can add nodes of `node_types`."""
        self.run = run
        self.nodes = nodes
        self.node_types = node_types
        self.waiting = deque(sorted(jobs, key=lambda job: -plan.work(job.trial)))
        self.live: dict[str, tuple[Job, Request]] = {}  # by Tune's trial id
        self.gpu_need: dict[str, float] = {}  # by method: the largest share of a GPU's memory that was measured

    @property
    def uses_gpus(self) -> bool:
        if self.run.gpus_per_trial is not None:
            return self.run.gpus_per_trial > 0
        if self.run.device == "auto":
            return any(node.gpus for node in (*self.nodes, *self.node_types))
        return self.run.device == "cuda"

    def _usable(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if (node.gpus if self.uses_gpus else node.cpus)]

    def _gpu_share(self, job: Job, cpus: float) -> float:
        if not self.uses_gpus or self.run.gpus_per_trial:
            return self.run.gpus_per_trial or 0.0
        if job.trial.method not in self.gpu_need:
            return 1.0
        # Ray fills one GPU before it starts on the next. So a share is never smaller than what
        # spreads the remaining trials, and the trials that a node's CPUs allow, over all GPUs.
        usable = self._usable(self.nodes)
        spread = sum(node.gpus for node in usable) / (len(self.waiting) + len(self.live))
        by_cpus = max((node.gpus * cpus / node.cpus for node in usable if node.cpus), default=0)
        least = max(self.gpu_need[job.trial.method], spread, by_cpus, 1 / MAX_PER_GPU)
        return 2.0 ** math.ceil(math.log2(min(least, 1)))

    def _cpus(self, usable: list[Node]) -> float:
        """One, or less where a node has more GPUs than CPUs."""
        if self.run.cpus_per_trial is not None:
            return self.run.cpus_per_trial
        if not self.uses_gpus:
            return 1.0
        per_gpu = [math.floor(100 * node.cpus / node.gpus) / 100 for node in usable]
        return min([1.0, *per_gpu])

    def request(self, job: Job) -> Request:
        usable = self._usable([*self.nodes, *self.node_types])
        cpus = self._cpus(usable)
        threads = max(1, int(cpus))
        gpus = min(1.0, self._gpu_share(job, cpus) * job.memory_factor)
        if job.memory_factor > 1:  # more CPUs than threads: fewer neighbours share the node's memory
            largest = max((int(node.cpus) for node in usable), default=0)
            cpus = max(cpus, min(math.ceil(cpus * job.memory_factor), largest))
        return Request(cpus, gpus, threads)

    def slots(self, request: Request) -> int:
        """How many such trials the cluster can run at once."""
        return sum(_slots(node, request) for node in self._usable(self.nodes))

    def _most_live(self, request: Request) -> int:
        """More than fit wait in Ray: new nodes find them there, and an autoscaler starts nodes for just those."""
        if self.run.max_concurrent:
            return self.run.max_concurrent
        slots = self.slots(request)
        if per_new_node := max((_slots(node, request) for node in self._usable(self.node_types)), default=0):
            return slots + max(slots, AUTOSCALER_NODES * per_new_node)
        return slots + max(1, slots // 4)

    def take(self, trial_id: str) -> tuple[Job, Request] | None:
        """The next job, unless enough are under way."""
        if not self.waiting:
            return None
        request = self.request(self.waiting[0])
        if len(self.live) >= self._most_live(request):
            return None
        self.live[trial_id] = self.waiting.popleft(), request
        return self.live[trial_id]

    def progressed(self, trial_id: str, steps: int, gpu_peak: int | None, gpu_total: int | None) -> None:
        job, request = self.live[trial_id]
        self.live[trial_id] = replace(job, retries=0), request
        if gpu_peak and gpu_total and steps > 1:  # a first task does not show what a method needs
            need = (GPU_HEADROOM * gpu_peak + GPU_CONTEXT_BYTES) / gpu_total
            self.gpu_need[job.trial.method] = max(need, self.gpu_need.get(job.trial.method, 0))

    def _with_more_memory(self, job: Job, request: Request) -> Job | None:
        """None if the cluster has no more to give."""
        larger = replace(job, memory_factor=2 * job.memory_factor)
        wanted = self.request(larger)
        return larger if wanted.cpus > request.cpus or wanted.gpus > request.gpus else None

    def _next_try(self, job: Job, request: Request, fault: Fault) -> Job | None:
        if fault == "memory":
            return self._with_more_memory(job, request)
        if fault not in ("crash", "outage") or job.retries >= MAX_RETRIES:
            return None
        again = replace(job, retries=job.retries + 1)
        if fault == "crash" and job.retries:  # the kernel kills for memory without saying why
            return self._with_more_memory(again, request) or again
        return again

    def retry(self, trial_id: str, fault: Fault) -> bool:
        """Take a failed job off the cluster, and queue it again if another try could end differently."""
        again = self._next_try(*self.live[trial_id], fault)
        del self.live[trial_id]
        if fault == "disk":
            self.waiting.clear()
        if again:
            self.waiting.appendleft(again)
        return again is not None
