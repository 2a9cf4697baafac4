"""Compute once what several trials have in common, such as a first task."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from functools import cache
from typing import Any

from torch import Tensor

from halrp.data.examples import Task
from halrp.network import Tensors
from halrp.training.trainer import Phase, Trainer
from pipeline.digests.code import code_digest
from pipeline.digests.content import digest
from pipeline.store.files import Files
from pipeline.store.records import read_record, write_record
from pipeline.store.tensors import Packed, digest_tensors, read_parts
from pipeline.store.trials import MODELS, SHARED

_FOLDER = f"{SHARED}/{MODELS}"
loaded_code = cache(code_digest)  # a worker imports a module once, and so hashes it once


def _identity(value: Any) -> Any:
    if isinstance(value, Tensor):
        return digest_tensors({"": value})
    if is_dataclass(value) and not isinstance(value, type):
        return [type(value).__qualname__, asdict(value)]
    if isinstance(value, dict):
        return [(key, _identity(item)) for key, item in value.items()]
    return [_identity(item) for item in value] if isinstance(value, list | tuple) else value


class SharingTrainer(Trainer):
    """Looks for a phase's result in the store first. What it finds there is charged at its original cost."""

    current: Task | None = None  # the task that is being learned

    def share(self, files: Files, context: Any, data: dict[str, str]) -> None:
        """`context` is all that results depend on beside the recipe and seed; `data` has a digest per task name."""
        self.files, self.context, self.data = files, context, data
        self.borrowed_seconds = 0.0

    def reuse(self, phase: Phase, task: Task, *arguments: Any) -> Tensors:
        if task is not self.current:  # an edited task is not the data that its name stands for
            return super().reuse(phase, task, *arguments)
        inputs = [phase.__module__, phase.__qualname__, loaded_code(phase.__module__), task.key, _identity(arguments)]
        _, tensors = self.once(task.name, inputs, lambda: (None, Trainer.reuse(self, phase, task, *arguments)))
        return tensors

    def once(self, task: str, inputs: Any, compute: Callable[[], tuple[Any, Tensors]]) -> tuple[Any, Tensors]:
        """`compute` gives a JSON value and tensors, which `inputs` and the task's data fully decide."""
        path = f"{SHARED}/{digest(self.context, asdict(self.recipe), self.seed, self.data[task], inputs)}.json"
        start = time.perf_counter()
        if (found := read_record(self.files, path)) and (
            parts := read_parts(self.files, [_FOLDER, MODELS], {"": found["tensors"]})
        ):
            self.updates += found["updates"]
            self.losses += found["losses"]
            self.borrowed_seconds += found["seconds"] - (time.perf_counter() - start)
            return found["value"], _settled(parts[""], self)
        clock, updates, epochs = self.clock(), self.updates, len(self.losses)
        value, tensors = compute()
        end = time.perf_counter()
        cost = {"seconds": self.clock() - clock, "updates": self.updates - updates, "losses": self.losses[epochs:]}
        packed = Packed({"": tensors})
        with suppress(FileNotFoundError):  # a sweep that ends clears the folder
            packed.write(self.files, _FOLDER, packed.contents)
            write_record(self.files, path, cost | {"value": value, "tensors": packed.references[""]})
        self.borrowed_seconds -= time.perf_counter() - end
        return value, _settled(tensors, self)

    def clock(self) -> float:
        """Seconds, as a trial on its own would count them."""
        return time.perf_counter() + self.borrowed_seconds


def _settled(tensors: Tensors, trainer: Trainer) -> Tensors:
    """The same order and memory layout, whether they were computed or read."""
    return {name: tensors[name].detach().to(trainer.device, copy=True).contiguous() for name in sorted(tensors)}
