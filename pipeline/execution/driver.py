"""Feed a queue of trials to Ray Tune, and follow them to their end."""

import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.search import Searcher

from halrp.errors import InputError
from pipeline.config.schema import Run
from pipeline.console import console
from pipeline.errors import Interrupted, SweepError, interrupted_by, stopped_by_signals
from pipeline.execution import cluster, overrides
from pipeline.execution.dispatch import Dispatch
from pipeline.execution.faults import failure_of_worker
from pipeline.execution.progress import Display
from pipeline.execution.queue import Job, Queue
from pipeline.execution.relay import StoreAccess, share_store
from pipeline.execution.shipping import bytes_to_send, for_cluster, for_this_machine
from pipeline.execution.stage import ending_with_dvc
from pipeline.execution.trainable import Context, Worker, trial_of
from pipeline.plan import Trial
from pipeline.store.trials import Store
from pipeline.worker.trial import Inputs
from pipeline.workspace import cluster_address

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the trial store is what a sweep resumes from
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the queue decides
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Link:
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings, for a restore that is never used


class _Source(_Link, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return Searcher.FINISHED if self.dispatch.experiment_is_over() else self.dispatch.suggest(trial_id)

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
        if trial.trial_id in self.dispatch.queue.live:  # else it has reported its failure itself
            # `trial.get_error` reads a copy, which Tune makes only when it saves the experiment.
            text = Path(trial.error_file).read_text(errors="replace")
            self.dispatch.failed(trial.trial_id, failure_of_worker(text))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self.dispatch.tick()


_task_failed = RayActorManager._actor_task_failed


def _task_failed_alone(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
    """Tune ends the whole experiment on any other error of Ray's, such as that of a worker killed for its memory."""
    if not isinstance(exception, RayActorError | RayTaskError):
        exception = RayActorError(error_msg=f"{type(exception).__name__}: {exception}")
    _task_failed(manager, tracked_actor_task, exception)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    wanted = config["resources"]
    return tune.PlacementGroupFactory([{"CPU": wanted["cpus"], "GPU": wanted["gpus"]}])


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
        plan = self.inputs.plan
        queue = self._queue(jobs)
        self._announce(queue)
        with Display(plan, (job.trial for job in jobs)) as display:
            dispatch = Dispatch(plan, queue, self.store, self.name, display, on_step)
            try:
                while queue.waiting:
                    self._experiment(dispatch)
            except KeyboardInterrupt:
                stopped = "".join(f"\n  {trial} [{trial.key[:8]}]" for trial in dispatch.under_way())
                raise Interrupted(interrupted_by() + (f", during:{stopped}" if stopped else ".")) from None
        return dispatch.failures

    def _queue(self, jobs: list[Job]) -> Queue:
        queue = Queue(self.inputs.plan, jobs, self.run, cluster.nodes(), cluster.node_types())
        knows_no_worker = not any(node.cpus for node in (*queue.nodes, *queue.node_types))
        if knows_no_worker and self.run.device == "auto" and self.run.gpus_per_trial is None:
            console.print("Waiting for a first node, to see whether it has GPUs.")
            cluster.wait_for_a_node()
            queue.nodes = cluster.nodes()
        return queue

    def _announce(self, queue: Queue) -> None:
        request = queue.request(queue.waiting[0])
        wants = f"{request.cpus:g} CPU"
        if request.gpus:
            wants += f" and {request.gpus:g} GPU"
        if slots := queue.slots(request):
            console.print(f"Running up to {min(slots, self.run.max_concurrent or slots)} at once, each on {wants}.")
        elif cluster_address():
            console.print(f"Waiting for a node with {wants}.")
        else:
            have = queue.nodes[0]
            raise InputError(f"run: a trial asks for {wants}, but this machine has {have.cpus:g} and {have.gpus:g}.")

    def _experiment(self, dispatch: Dispatch) -> None:
        dispatch.handed_out = 0
        tuner = tune.Tuner(
            self.trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Source(dispatch),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: str(trial_of(trial.config)),
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=str(self.scratch / "tune"),
                callbacks=[_Listener(dispatch)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        with overrides.attribute(RayActorManager, "_actor_task_failed", _task_failed_alone):
            tuner.fit()
        shutil.rmtree(self.scratch / "tune", ignore_errors=True)
        if dispatch.queue.live:
            raise SweepError("Ray Tune stopped with trials under way.")


@contextmanager
def _heartbeat(store: Store) -> Iterator[str]:
    """Yields the driver's name."""
    name = uuid.uuid4().hex
    complete = False
    try:
        store.beat(name, {})
        yield name
        complete = True
    finally:
        with suppress(OSError):
            store.leave(name, complete)


@contextmanager
def start(inputs: Inputs, run: Run, store: Store, user_files: Mapping[Path, Path]) -> Iterator[Driver]:
    os.environ.update(_TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failures are reported here, once
    is_private = cluster_address() is None
    sent = for_this_machine(inputs) if is_private else for_cluster(inputs)
    with (
        stopped_by_signals(),
        ending_with_dvc(),
        _heartbeat(store) as name,
        cluster.connect(user_files, bytes_to_send(sent), run.device) as scratch,
    ):
        probe = store.heartbeat_path(name)
        if is_private:
            context = Context(sent, StoreAccess(store.files.location, probe), run.device, os.getcwd(), str(Path.home()))
        else:
            context = Context(sent, share_store(store.files, probe), run.device, os.getcwd(), None)
        trainable = tune.with_resources(tune.with_parameters(Worker, context=context), _resources)
        yield Driver(inputs, run, store, name, scratch, trainable)
