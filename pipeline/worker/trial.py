"""Run a trial from its last stored step to its end."""

import copy
import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from halrp.errors import InputError
from halrp.kernels.processor import cpu_info
from halrp.method import Method
from halrp.network import Tensors
from halrp.registry import module_of
from halrp.training.hardware import pick_device, recycled_memory
from pipeline.digests.content import digest
from pipeline.plan import SCORING_CODE, TRIAL_CODE, Plan, Trial, rows_key
from pipeline.store.models import Checkpoints, keep_model, load_model
from pipeline.store.results import Reference, Result, Step
from pipeline.store.tensors import Packed, Packer, read_parts
from pipeline.store.trials import MODELS, Store
from pipeline.worker.backbone import checkpoint_files, fingerprint, verified
from pipeline.worker.determinism import KernelWatch
from pipeline.worker.meter import Meter
from pipeline.worker.scoring import KnownTask, Score, scenario_of
from pipeline.worker.sharing import SharedWork, loaded_code, storable
from pipeline.worker.tasks import TaskData, build_method

CHECKED_EXAMPLES = 16  # of each task, on which the saved model must give the trained one's logits


@dataclass(frozen=True)
class Inputs:
    """What all trials of a sweep read."""

    plan: Plan
    sources: dict[str, dict[str, np.ndarray]]
    rows: dict[str, np.ndarray]
    checkpoint: dict[str, np.ndarray] | None = None  # the bytes of the files of an `hf:` or `timm:` model, by name

    def for_cluster(self) -> "Inputs":
        """With all that a node needs to build the model without the network and without this machine's files."""
        return replace(self, checkpoint=checkpoint_files(self.plan.model))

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


def _columns(scores: list[Score]) -> dict[str, Any]:
    """The fields of a `Step` that hold its scores."""
    with_task = [score.task_accuracy for score in scores]
    return {
        "accuracy": [score.accuracy for score in scores],
        "val_accuracy": [score.val_accuracy for score in scores],
        "task_accuracy": None if None in with_task else with_task,
    }


def _scores_of(step: Step) -> list[Score]:
    with_task = step.task_accuracy or [None] * len(step.accuracy)
    return list(map(Score, step.accuracy, step.val_accuracy, with_task))


class TrialRun:
    def __init__(self, inputs: Inputs, trial: Trial, store: Store, placement: Placement) -> None:
        self.plan = inputs.plan
        self.trial = trial
        self.store = store
        self.placement = placement
        self.setup = self.plan.setups[trial.method]
        self.order = self.plan.orders[trial.order]
        self.tasks = inputs.tasks(trial)
        self.scenario = scenario_of(self.plan)
        self._check_code()

        self.earlier = store.result(trial.key)  # it may have lost its model, or have been scored by other code
        self.checkpoints = Checkpoints(store, trial.key, self.plan.scoring)
        # Sums are split by thread, so the count reaches the last bit of a result.
        manifests = self.checkpoints.manifests
        torch.set_num_threads(manifests[0].step.threads if manifests else placement.threads)

        self.meter = Meter(pick_device(placement.device))
        self.kernels = KernelWatch()
        self.packer = Packer()
        self.shared_work = self._shared_work()
        self.make_body = verified(self.plan.model, inputs.checkpoint)
        self.method = self._new_method()
        self.unused_trainer = copy.copy(self.method.trainer)
        self.template_fingerprint = fingerprint(self.unused_trainer.template)
        self.packer.add_base(self._base())
        parts = self.checkpoints.resume(self.packer.base)
        if parts:
            self.method.restore(parts)
        self.steps = [manifest.step for manifest in self.checkpoints.manifests]

    def _check_code(self) -> None:
        planned = {
            (module_of("methods", self.setup.method),): self.setup.code,
            (module_of("models", self.plan.model.name), TRIAL_CODE): self.plan.model.code,
            (SCORING_CODE,): self.plan.scoring,
        }
        if any(loaded_code(*modules) != code for modules, code in planned.items()):
            raise InputError(f"The code on {socket.gethostname()} differs from the code that planned this sweep.")

    def _base(self) -> list[torch.Tensor]:
        """The model's own tensors that a method's state may hold as they are."""
        trainer = self.method.trainer
        return [each for each in trainer.headless().tensors().values() if trainer.pretrained or not each.requires_grad]

    def _device_name(self) -> str:
        device = self.meter.device
        return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_info().get("model name", "CPU")

    def _shared_work(self) -> SharedWork:
        shares_gpu = 0 < self.placement.gpu_share < 1
        hardware = [self._device_name(), torch.get_num_threads(), torch.__version__, shares_gpu]
        data = {str(task): value for task, value in enumerate(self.plan.split(self.trial).digests)}
        context = [self.plan.model.identity(), self.plan.identify, hardware]
        return SharedWork(self.store.files, self.packer, self.meter, self.kernels, context, data)

    def _new_method(self) -> Method:
        return build_method(
            self.setup,
            self.plan.model,
            self.trial.seed,
            self.placement.device,
            identify=self.plan.identify,
            cache=self.shared_work,
            make_body=self.make_body,
        )

    def _untrained_method(self) -> Method:
        """One that has seen nothing. The model is built and copied again only if training has left a mark on it."""
        if fingerprint(self.unused_trainer.template) != self.template_fingerprint:
            return self._new_method()
        kind = type(self.method)
        return kind(copy.copy(self.unused_trainer), kind.Settings(**self.setup.settings))

    def run(self, keep: bool, until: int | None = None) -> Iterator[Step]:
        """Yields each step once it is stored. With `until`, it stops after that many and can go on later."""
        result = self.earlier and self._brought_up_to_date(self.earlier, keep)
        while not result and len(self.steps) < (until or len(self.tasks)):
            step, state = self._step()
            self.steps.append(step)
            # The last step is stored only as the result, so no second run can skip the check of the saved model.
            if len(self.steps) == len(self.tasks):
                self._finish(state, keep)
                yield step
                return
            if len(self.steps) == 1:  # to fail now, and not after hours
                self._check_restored(self.method.parts())
            try:
                self.checkpoints.save(step, state, self.packer.base)
            except FileNotFoundError:  # another sweep has just finished it, and cleared the folder
                if not self._finished_elsewhere():
                    raise
            yield step
            result = self._finished_elsewhere()
        if result:
            self.steps = result.steps
            self.store.finish(result, replacing=self.earlier)

    def _finished_elsewhere(self) -> Result | None:
        result = self.store.result(self.trial.key)
        return None if result == self.earlier else result

    @recycled_memory()
    def _step(self) -> tuple[Step, Packed]:
        method = self.method
        trainer = method.trainer
        data = self.tasks[len(self.steps)]
        trainer.history.clear()
        trainer.scalars.clear()
        updates = trainer.updates
        settled = set() if method.forgets else {f"task/{name}" for name in method.tasks}

        with self.meter.peaks() as peaks, self.kernels.watching() as kernels:
            start = self.meter.clock()
            self._learn(data)
            train_seconds = self.meter.clock() - start
            state = self.packer.pack_state(method.parts(), settled)
            scores = list(self._scores(state.references))
        size = method.size()
        step = Step(
            task=data.identity,
            **_columns(scores),
            ranks={layer: list(ranks) for layer, ranks in method.ranks(method.tasks[data.name]).items()},
            history=list(trainer.history),
            scalars=storable(trainer.scalars),
            seconds=self.meter.clock() - start,
            train_seconds=train_seconds,
            updates=trainer.updates - updates,
            peak_memory_bytes=peaks.host,
            peak_gpu_bytes=peaks.gpu,
            total_gpu_bytes=self.meter.gpu_total(),
            parameters=size.parameters,
            stored_bytes=size.stored_bytes,
            learning_parameters=size.learning_parameters,
            learning_bytes=size.learning_bytes,
            increment=size.increment,
            device=trainer.device.type,
            device_name=self._device_name(),
            host=socket.gethostname(),
            gpu=self.placement.gpu,
            gpu_share=self.placement.gpu_share,
            threads=torch.get_num_threads(),
            nondeterministic_kernels=sorted(kernels),
            torch=str(torch.__version__),
            time=time.time(),
        )
        return step, state

    def _learn(self, data: TaskData) -> None:
        if self.method.joint:
            self.method.stream = [each.task(self.order, self.plan.seeding) for each in self.tasks]
        task = data.task(self.order, self.plan.seeding).to(self.method.trainer.device)
        self.shared_work.task = task
        self.method.step(task)
        self.shared_work.task = None
        self.method.stream = ()
        if not self.packer.base_is_unwritten():
            self._refuse_changed_base()

    def _refuse_changed_base(self) -> None:
        raise InputError(
            f"{self.setup.method} wrote to the pretrained model's own tensors, which all tasks start from. "
            "Clone what `pretrained_body()` gives before you change it."
        )

    def _scores(self, references: dict[str, Reference]) -> Iterator[Score]:
        """Of each task so far. An old one is scored again only if the tensors that decide its score have changed."""
        learned = self.tasks[: len(self.steps) + 1]
        *old, new = learned
        before = self.checkpoints.references
        latest = _scores_of(self.steps[-1]) if old else []
        unchanged = {part for part, reference in references.items() if reference == before.get(part)}
        for data, score in zip(old, latest, strict=True):
            if unchanged.issuperset(self.scenario.parts(data, learned)):
                yield score
            else:
                has_its_network = unchanged.issuperset(KnownTask().parts(data, learned))
                yield self.scenario.score(self.method, data, learned, score if has_its_network else None)

        deciding = {part: references[part] for part in self.scenario.parts(new, learned)}
        inputs = [self.plan.scoring, self.plan.scenario, digest(self.setup.identity()), deciding]
        values, _ = self.shared_work.once(
            self.method.trainer, new.name, inputs, lambda: (self.scenario.score(self.method, new, learned), {})
        )
        yield Score(*values)

    def _finish(self, state: Packed, keep: bool) -> None:
        result = Result(
            key=self.trial.key,
            labels=self.plan.labels(self.trial),
            setup=asdict(self.setup),
            network=self.plan.model.to_json(),
            tasks={data.name: asdict(data.definition) for data in self.tasks},
            steps=self.steps,
            model=state.references if keep else None,
            scoring=self.plan.scoring,
        )
        if not self.packer.base_is_intact():
            self.store.discard_work(self.trial.key)
            self._refuse_changed_base()
        parts = self.method.parts()
        if keep:
            keep_model(self.store, state, self.packer.base)
            parts = load_model(self.store, result, self.packer.base)
        self._check_restored(parts)
        self.store.finish(result, replacing=self.earlier)

    @recycled_memory()
    def _check_restored(self, parts: dict[str, Tensors]) -> None:
        """A trial that fails it loses its steps: resumed from them, it would compare two restored methods."""
        fresh = self._untrained_method()
        fresh.restore(parts, copy=False)
        for data in self.tasks[: len(self.steps)]:
            examples = data.examples("train", CHECKED_EXAMPLES)
            assert examples is not None
            (trained,) = self.method.logits(data.name, examples)
            (loaded,) = fresh.logits(data.name, examples)
            if not torch.allclose(trained, loaded, rtol=1e-3, atol=1e-4):
                self.store.discard_work(self.trial.key)
                raise InputError(
                    f"The saved model gives other logits for task {data.name} than the trained one. "
                    "A method must keep all that it learns in `shared`, `tasks` and `memory`."
                )

    def _brought_up_to_date(self, result: Result, keep: bool) -> Result | None:
        """`result` as this plan needs it, if that takes no training."""
        if keep and not result.model_files() <= self.store.tensor_files():
            return None
        if result.scoring == self.plan.scoring:
            return result
        parts = result.model and read_parts(self.store.files, [MODELS], result.model, self.packer.base)
        if not parts:
            return None
        final = self._untrained_method()
        final.restore(parts, copy=False)
        with recycled_memory():
            scores = [self.scenario.score(final, data, self.tasks) for data in self.tasks]

        if scores == _scores_of(result.steps[-1]):  # the change has moved no figure
            return replace(result, scoring=self.plan.scoring)
        if not self.scenario.scores_stay(final):
            return None
        steps = [replace(step, **_columns(scores[:count])) for count, step in enumerate(result.steps, start=1)]
        return replace(result, steps=steps, scoring=self.plan.scoring)
