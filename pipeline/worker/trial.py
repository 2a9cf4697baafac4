"""Run a trial from its last stored step to its end."""

import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import torch

from halrp.errors import InputError
from halrp.kernels.processor import cpu_info
from halrp.method import Method
from halrp.registry import module_of
from halrp.training.hardware import recycled_memory
from pipeline.data.source import Arrays
from pipeline.data.streams import rows_key
from pipeline.digests.content import digest
from pipeline.plan import TRIAL_CODE, Plan, Trial
from pipeline.store.models import Checkpoints, keep_model, load_model
from pipeline.store.tensors import Packed, Reference
from pipeline.store.trials import Record, Store
from pipeline.worker import memory
from pipeline.worker.sharing import SharingTrainer, loaded_code
from pipeline.worker.tasks import TaskData, build_method

CHECKED_EXAMPLES = 16  # of each task, on which the saved model must give the trained one's logits


@dataclass(frozen=True)
class Inputs:
    """What all trials of a sweep read."""

    plan: Plan
    sources: dict[str, Arrays]
    rows: Arrays

    def tasks(self, trial: Trial) -> list[TaskData]:
        """In learning order."""
        splits = ("train", "val", "test") if self.plan.test_counts else ("train", "val")
        tasks = []
        for identity in self.plan.orders[trial.order]:
            definition = self.plan.tasks[identity]
            rows = {split: self.rows[rows_key(identity, split, trial.seed, trial.fraction)] for split in splits}
            tasks.append(TaskData(identity, definition, self.sources[definition.source], rows))
        return tasks


@dataclass(frozen=True)
class Placement:
    device: str = "cpu"
    threads: int = 1
    gpu: str | None = None  # which of the node's
    gpu_share: float = 0.0


class TrialRun:
    def __init__(self, inputs: Inputs, trial: Trial, store: Store, placement: Placement) -> None:
        self.plan, self.trial, self.store, self.placement = inputs.plan, trial, store, placement
        self.setup, self.order = self.plan.setups[trial.method], self.plan.orders[trial.order]
        self.tasks = inputs.tasks(trial)
        self._check_code()
        self.checkpoints = Checkpoints(store, trial.key)
        record, parts = self.checkpoints.resume() or ({"steps": [], "model": {}}, None)
        self.steps: list[Record] = record["steps"]
        self.references: dict[str, Reference] = record["model"]
        # Sums are split by thread, so the count reaches the last bit of a result.
        torch.set_num_threads(self.steps[0]["threads"] if self.steps else placement.threads)
        self.method = build_method(self.setup, self.plan.model, trial.seed, placement.device, SharingTrainer)
        assert isinstance(self.method.trainer, SharingTrainer)
        self.trainer = self.method.trainer
        hardware = [self._device_name(), torch.get_num_threads(), torch.__version__, 0 < placement.gpu_share < 1]
        data = {str(task): value for task, value in enumerate(self.plan.split(trial).digests)}
        self.trainer.share(store.files, [asdict(self.plan.model), hardware], data)
        if parts:
            self.method.restore(parts)

    def _check_code(self) -> None:
        model = self.plan.model
        here = (
            loaded_code(module_of("methods", self.setup.method)),
            loaded_code(module_of("models", model.name), TRIAL_CODE),
        )
        if here != (self.setup.code, model.code):
            raise InputError(f"The code on {socket.gethostname()} differs from the code that planned this sweep.")

    def _device_name(self) -> str:
        device = self.trainer.device
        return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_info().get("model name", "CPU")

    def run(self, keep: bool, until: int | None = None) -> Iterator[Record]:
        """Yields each step once it is stored. With `until`, it stops after that many and can go on later."""
        key = self.trial.key
        while len(self.steps) < (until or len(self.tasks)):
            if self.store.result(key):  # another sweep has finished it
                return self.store.discard_work(key)
            state = self._step()
            try:
                self.checkpoints.save(self.steps, state)
            except FileNotFoundError:  # that sweep has just cleared the folder
                if not self.store.result(key):
                    raise
            yield self.steps[-1]
        if len(self.steps) == len(self.tasks):
            self._finish(keep)

    @recycled_memory()
    def _step(self) -> Packed:
        method, trainer, data = self.method, self.trainer, self.tasks[len(self.steps)]
        memory.reset_peaks(trainer.device)
        start, updates, trainer.losses = trainer.clock(), trainer.updates, []
        if method.joint:
            method.stream = [each.task(self.order, self.plan.seeding) for each in self.tasks]
        trainer.current = data.task(self.order, self.plan.seeding).to(trainer.device)
        method.step(trainer.current)
        trainer.current, method.stream, train_seconds = None, (), trainer.clock() - start

        state = Packed(method.parts())
        accuracy, val_accuracy = zip(*self._scores(state.references), strict=True)
        self.references = state.references
        self.steps.append(
            {
                "task": data.identity,
                "accuracy": accuracy,
                "val_accuracy": val_accuracy,
                "ranks": method.ranks(method.tasks[data.name]),
                "losses": trainer.losses,
                "seconds": trainer.clock() - start,
                "train_seconds": train_seconds,
                "updates": trainer.updates - updates,
                "peak_memory_bytes": memory.host_peak(),
                "peak_gpu_bytes": memory.gpu_peak(trainer.device),
                "total_gpu_bytes": memory.gpu_total(trainer.device),
                **asdict(method.size()),
                "device": trainer.device.type,
                "device_name": self._device_name(),
                "host": socket.gethostname(),
                "gpu": self.placement.gpu,
                "gpu_share": self.placement.gpu_share,
                "threads": torch.get_num_threads(),
                "torch": str(torch.__version__),
                "time": time.time(),
            }
        )
        return state

    def _scores(self, references: dict[str, Reference]) -> Iterator[list[float | None]]:
        """Of each task so far. An old one is scored again only if the tensors that it is built from have changed."""
        *old, new = self.tasks[: len(self.steps) + 1]
        for position, data in enumerate(old):
            if all(references[part] == self.references[part] for part in ("shared", f"task/{data.name}")):
                yield [self.steps[-1][name][position] for name in ("accuracy", "val_accuracy")]
            else:
                yield data.score(self.method)
        inputs = ["score", digest(self.setup.identity()), references["shared"], references[f"task/{new.name}"]]
        yield self.trainer.once(new.name, inputs, lambda: (new.score(self.method), {}))[0]

    def _finish(self, keep: bool) -> None:
        result = {
            "key": self.trial.key,
            "labels": self.plan.labels(self.trial),
            "setup": asdict(self.setup),
            "network": asdict(self.plan.model),
            "tasks": {data.name: asdict(data.definition) for data in self.tasks},
            "steps": self.steps,
            "model": self.references if keep else None,
        }
        if keep:
            keep_model(self.store, Packed(self.method.parts()))
        reloaded = build_method(self.setup, self.plan.model, self.trial.seed, self.placement.device)
        reloaded.restore(load_model(self.store, result) if keep else self.method.parts(), copy=keep)
        self._check_equal(reloaded)
        self.store.finish(result)

    @recycled_memory()
    def _check_equal(self, reloaded: Method) -> None:
        for data in self.tasks:
            examples = data.examples("train", CHECKED_EXAMPLES)
            assert examples is not None
            (trained,), (loaded,) = (method.logits(data.name, examples) for method in (self.method, reloaded))
            if not torch.allclose(trained, loaded, rtol=1e-3, atol=1e-4):
                raise InputError(
                    f"The saved model gives other logits for task {data.name} than the trained one. "
                    "A method must keep all that it learns in `shared`, `tasks` and `memory`."
                )
