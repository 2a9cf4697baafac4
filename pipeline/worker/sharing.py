"""Compute once what several trials have in common, such as a first task."""

import inspect
import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

from halrp.data.examples import Task
from halrp.network import Tensors
from halrp.training.trainer import Phase, Trainer
from pipeline.digests.code import PROJECT, code_digest
from pipeline.digests.content import digest
from pipeline.store.files import Files
from pipeline.store.records import read_record, write_record
from pipeline.store.tensors import Packer, read_parts
from pipeline.store.trials import MODELS, SHARED, SHARED_TENSORS
from pipeline.worker.determinism import KernelWatch
from pipeline.worker.meter import Meter, Peaks

_NO_STATE = (ModuleType, logging.Logger, PurePath)
loaded_code = cache(code_digest)  # a worker imports a module once, and so hashes it once


class _Unnameable(Exception):
    """A phase depends on something that no digest can stand for."""


def storable(scalars: Iterable[tuple[str, float]]) -> list[tuple[str, float | None]]:
    """JSON has no infinity and no NaN."""
    return [(name, value if math.isfinite(value) else None) for name, value in scalars]


def _definition(thing: Any) -> list[str]:
    """Of a function or class that its module's code alone decides: not a bound method, a closure or a partial."""
    if not isinstance(thing, FunctionType | type):
        raise _Unnameable
    found: Any = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is not thing or thing.__module__ == "__main__":
        raise _Unnameable
    return [thing.__module__, thing.__qualname__, loaded_code(thing.__module__)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _globals_of(phase: Phase) -> dict[str, Any]:
    """The variables of its module that a user's phase reads, or a function that it calls. A method may set them."""
    if phase.__module__.partition(".")[0] in PROJECT:
        return {}
    module = vars(sys.modules[phase.__module__])
    found: dict[str, Any] = {}
    waiting: list[Any] = [phase]
    while waiting:
        function = inspect.unwrap(waiting.pop())
        if isinstance(function, FunctionType) and function.__globals__ is module:
            new = {name: module[name] for name in _names_in(function.__code__) if name in module and name not in found}
            found |= new
            waiting += new.values()
    return {name: value for name, value in found.items() if not (callable(value) or isinstance(value, _NO_STATE))}


@dataclass
class SharedWork:
    """A trainer's cache. It looks for a result in the store first, and charges what it finds at its original cost."""

    files: Files
    packer: Packer
    meter: Meter
    kernels: KernelWatch
    context: Any  # all that results depend on beside the recipe, the seed and the data
    data: dict[str, str]  # a digest by task name
    task: Task | None = None  # the one that is being learned

    def __call__(
        self, trainer: Trainer, phase: Phase, task: Task, arguments: tuple[Any, ...], compute: Callable[[], Tensors]
    ) -> Tensors:
        if task is not self.task:  # an edited task is not the data that its name stands for
            return compute()
        try:
            with self.meter.paused():
                inputs = [_definition(phase), task.key, self._identity([arguments, _globals_of(phase)])]
        except _Unnameable:
            return compute()
        _, tensors = self.once(trainer, task.name, inputs, lambda: (None, compute()))
        return tensors

    def _identity(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Tensor):
            return {"tensor": self.packer.digest({"tensor": value})}
        if type(value) is dict:
            return {"dict": [[self._identity(key), self._identity(item)] for key, item in value.items()]}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self._identity(item) for item in value]}
        if is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
            return [_definition(type(value)), self._identity(vars(value))]
        return _definition(value)

    def once(
        self, trainer: Trainer, task: str, inputs: Any, compute: Callable[[], tuple[Any, Tensors]]
    ) -> tuple[Any, Tensors]:
        """`compute` gives a JSON value and tensors, which `inputs` and the task's data fully decide."""
        name = digest(self.context, asdict(trainer.recipe), trainer.seed, self.data[task], inputs)
        path = f"{SHARED}/{name}.json"
        with self.meter.paused():
            found = self._take(trainer, path)
        return found or self._compute(trainer, path, compute)

    def _take(self, trainer: Trainer, path: str) -> tuple[Any, Tensors] | None:
        record = read_record(self.files, path)
        if record is None:
            return None
        parts = read_parts(self.files, [SHARED_TENSORS, MODELS], {"": record["tensors"]}, self.packer.base)
        if parts is None:
            return None
        trainer.updates += record["updates"]
        trainer.history.extend((phase, losses) for phase, losses in record["history"])
        trainer.scalars.extend((name, math.nan if value is None else value) for name, value in record["scalars"])
        self.meter.charge(record["seconds"], Peaks(**record["peaks"]))
        self.kernels.charge(record.get("nondeterministic_kernels", []))
        return record["value"], _settled(parts[""], trainer)

    def _compute(self, trainer: Trainer, path: str, compute: Callable[[], tuple[Any, Tensors]]) -> tuple[Any, Tensors]:
        updates = trainer.updates
        phases = len(trainer.history)
        scalars = len(trainer.scalars)
        start = self.meter.clock()
        with self.meter.peaks() as peaks, self.kernels.watching() as kernels:
            value, tensors = compute()
        record = {
            "value": value,
            "seconds": self.meter.clock() - start,
            "peaks": asdict(peaks),
            "nondeterministic_kernels": sorted(kernels),
            "updates": trainer.updates - updates,
            "history": trainer.history[phases:],
            "scalars": storable(trainer.scalars[scalars:]),
        }
        with self.meter.paused():
            tensors = _settled(tensors, trainer)
            packed = self.packer.pack({"": tensors})
            with suppress(FileNotFoundError):  # the folder may just have been cleared
                packed.write(self.files, SHARED_TENSORS, packed.contents.keys() - self.packer.base.keys())
                write_record(self.files, path, record | {"tensors": packed.references[""]})
        return value, tensors


def _settled(tensors: Tensors, trainer: Trainer) -> Tensors:
    """The same order and memory layout, whether they were computed or read."""
    return {name: tensors[name].detach().to(trainer.device, copy=True).contiguous() for name in sorted(tensors)}
