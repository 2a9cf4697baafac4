"""What every method must do, as checks that need only torch. They take a few seconds on small made-up tasks.

    from halrp.contract import Contract
    Contract(MyMethod).check()

A check that fails raises `ContractError`, which says what it saw.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any

import safetensors.torch
import torch
from torch import nn

from halrp.data.examples import Examples, Task, Transform
from halrp.errors import choose
from halrp.method import Method, promises_first_task
from halrp.network import Tensors, snapshot
from halrp.recipes import preset, resolve
from halrp.registry import find_method, find_model
from halrp.training.trainer import Phase, Trainer

CHECKS = (
    "learns",
    "moves_only_what_it_should",
    "survives_saving",
    "resumes_exactly",
    "keeps_its_promise",
    "ignores_the_later_order",
)

# Narrow widths for the built-in bodies, each with small images that it can take.
BACKBONES: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "lenet": ({"widths": (6, 8, 24, 16)}, (3, 12, 12)),
    "alexnet": ({"widths": (12, 16, 48, 48)}, (3, 19, 19)),
    "resnet18": ({"width": 4}, (3, 16, 16)),
    "mlp": ({"width": 24}, (3, 6, 6)),
}
_SHORT_RECIPE: dict[str, Any] = {"epochs": 8, "batch_size": 16, "schedule": "triangle"}
_CLASSES = (3, 2, 3)  # unequal, so that one task's head cannot pass for another's


class ContractError(AssertionError):
    """A method does not do what the pipeline relies on."""


def narrow_body(name: str) -> nn.Module:
    """A built-in body at the size given in `BACKBONES`."""
    widths, shape = BACKBONES[name]
    body = find_model(name, shape)(**widths)
    for layer in body.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.momentum = 0.3  # lagging statistics must settle within a few steps
        if isinstance(layer, nn.Dropout):
            layer.p = 0.05  # so few units have none to spare
    return body


def made_up_task(index: int, classes: int, shape: tuple[int, ...]) -> Task:
    """Noisy copies of one pattern per class: a colour and a texture."""
    generator = torch.Generator().manual_seed(index)
    colours = (torch.arange(classes)[:, None] + torch.arange(shape[0]) + index) % 3 == 0
    textures = torch.rand(classes, *shape, generator=generator)
    patterns = 120 * colours.view(classes, -1, *[1] * (len(shape) - 1)) + 80 * textures

    def examples(count: int) -> Examples:
        labels = torch.arange(count) % classes
        inputs = patterns[labels] + 55 * torch.rand(count, *shape, generator=generator)
        return Examples(inputs.to(torch.uint8), labels, Transform((0.5,), (0.25,)))

    return Task(str(index), classes, examples(48), examples(24))


def _flat(parts: Mapping[str, Tensors]) -> Tensors:
    return snapshot({f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()})


def _changed(before: Tensors, after: Tensors) -> list[str]:
    return [name for name, tensor in before.items() if name not in after or not torch.equal(tensor, after[name])]


def _require_none(offenders: Iterable[str], problem: str) -> None:
    names = list(offenders)
    if names:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        raise ContractError(f"{problem}: {', '.join(names[:5])}{more}.")


class _Loans:
    """A trainer's cache that remembers what `reuse` gave out, since in a sweep other trials get the same tensors."""

    def __init__(self) -> None:
        self.lent: dict[str, Tensors] = {}
        self.as_lent: Tensors = {}

    def __call__(
        self, trainer: Trainer, phase: Phase, task: Task, arguments: tuple[Any, ...], compute: Callable[[], Tensors]
    ) -> Tensors:
        tensors = compute()
        loan = {f"{getattr(phase, '__name__', 'phase')} #{len(self.lent)}": dict(tensors)}
        self.lent |= loan
        self.as_lent |= _flat(loan)
        return tensors


@dataclass
class _Step:
    """What an unbroken run had after one task."""

    files: dict[str, bytes]
    state: Tensors
    logits: Tensors
    side_effects: list[str] = field(default_factory=list)


class Contract:
    """The checks of `CHECKS` for one method, over one run of three tasks.

    - `method`: a class, a built-in name or `module:Class`.
    - `model`: a name in `BACKBONES`, or a function that gives a body for inputs of `shape`.
    - `settings`: values of the recipe and of the method, over a short schedule.
    - `moves`: patterns such as `shared/*` or `task/*/head.weight`, for the stored tensors that a later task may change.
      By default that is all of them, or only `shared` and `memory` for a method that promises not to forget.
    """

    def __init__(
        self,
        method: type[Method] | str,
        model: str | Callable[[], nn.Module] = "lenet",
        *,
        shape: tuple[int, ...] = (3, 12, 12),
        settings: Mapping[str, Any] | None = None,
        moves: Iterable[str] | None = None,
        pretrained: bool = False,
        min_accuracy: float = 0.8,
        seed: int = 0,
    ) -> None:
        self.kind = find_method(method) if isinstance(method, str) else method
        if isinstance(model, str):
            name = choose("model", model, BACKBONES)
            model = partial(narrow_body, name)
            shape = BACKBONES[name][1]
        self.make_body = model
        self.shape = shape
        self.pretrained = pretrained
        self.min_accuracy = min_accuracy
        self.seed = seed
        values = preset("paper", method=self.kind)
        short = _SHORT_RECIPE | {"lr": 0.05 if values["optimizer"] == "sgd" else 0.01}
        self.recipe, self.settings = resolve(self.kind, values, {**short, **(settings or {})})
        self.tasks = [made_up_task(index, classes, shape) for index, classes in enumerate(_CLASSES)]
        self.method = self._new_method(self._new_trainer())  # the unbroken run's
        if moves is None:
            moves = ["*"] if self.method.forgets else ["shared/*", "memory/*"]
        self.moves = list(moves)

    def check(self) -> None:
        """Run every check."""
        for name in CHECKS:
            getattr(self, name)()

    def learns(self) -> None:
        """Each task reaches `min_accuracy` on held-out examples when it has just been learned."""
        for task, step in zip(self.tasks, self._steps, strict=True):
            assert task.val is not None
            logits = step.logits[task.name]
            if logits.shape != (len(task.val), task.n_classes):
                raise ContractError(f"Task {task.name} has {task.n_classes} classes, but logits {tuple(logits.shape)}.")
            accuracy = float((logits.argmax(1) == task.val.labels).float().mean())
            if accuracy < self.min_accuracy:
                raise ContractError(f"Task {task.name} reached {accuracy:.0%} accuracy, not {self.min_accuracy:.0%}.")

    def moves_only_what_it_should(self) -> None:
        """Learning changes no stored tensor outside `moves` and nothing that is not the method's; scoring, nothing."""
        for task, step in zip(self.tasks, self._steps, strict=True):
            _require_none(step.side_effects, f"Learning and scoring task {task.name} changed what they must not")
        for task, before, after in zip(self.tasks[1:], self._steps, self._steps[1:], strict=False):
            moved = _changed(before.state, after.state)
            forbidden = (name for name in moved if not any(fnmatchcase(name, pattern) for pattern in self.moves))
            _require_none(forbidden, f"Learning task {task.name} changed tensors outside {self.moves}")

    def survives_saving(self) -> None:
        """After each step, a new instance that loads the saved tensors gives the same logits."""
        for step in self._steps:
            changed = _changed(step.logits, self._logits(self._loaded(step)))
            _require_none(changed, "Saving and loading changed the logits of these tasks")

    def resumes_exactly(self) -> None:
        """A new instance that loads one step and learns the next task ends with the unbroken run's tensors."""
        for task, before, after in zip(self.tasks[1:], self._steps, self._steps[1:], strict=False):
            resumed = self._loaded(before)
            resumed.step(task)
            state = _flat(resumed.parts())
            differing = [*_changed(after.state, state), *sorted(state.keys() - after.state.keys())]
            _require_none(differing, f"Resumed before task {task.name}, the run differs from an unbroken one in")

    def keeps_its_promise(self) -> None:
        """If `forgets` is false, an old task's logits stay the same to the last bit."""
        if not self.method.forgets:
            for task, before, after in zip(self.tasks[1:], self._steps, self._steps[1:], strict=False):
                problem = f"`forgets` is false, yet task {task.name} changed the logits of these tasks"
                _require_none(_changed(before.logits, after.logits), problem)

    def ignores_the_later_order(self) -> None:
        """If `first_task_decides`, swapping the later tasks leaves every final logit the same to the last bit."""
        if promises_first_task(self.kind, self.settings):
            swapped = self._loaded(self._steps[0])
            for task in reversed(self.tasks[1:]):
                swapped.step(task)
            problem = "`first_task_decides` is true, yet the order of the later tasks changed the logits of these"
            _require_none(_changed(self._steps[-1].logits, self._logits(swapped)), problem)

    def _new_trainer(self) -> Trainer:
        return Trainer(
            self.make_body,
            self.shape,
            self.recipe,
            seed=self.seed,
            device="cpu",
            pretrained=self.pretrained,
            cache=_Loans(),
        )

    @cached_property
    def _second_trainer(self) -> Trainer:
        """The loaded methods each get a shallow copy: building a trainer takes as long as a short run."""
        return self._new_trainer()

    def _new_method(self, trainer: Trainer) -> Method:
        method = self.kind(trainer, self.settings)
        if method.joint:
            method.stream = self.tasks
        return method

    def _loaded(self, step: _Step) -> Method:
        method = self._new_method(copy.copy(self._second_trainer))
        method.restore({part: safetensors.torch.load(data) for part, data in step.files.items()})
        return method

    def _logits(self, method: Method) -> Tensors:
        return {t.name: method.logits(t.name, t.val)[0] for t in self.tasks if t.val and t.name in method.tasks}

    def _surroundings(self) -> Tensors:
        data = {task.name: {"inputs": task.train.inputs, "labels": task.train.labels} for task in self.tasks}
        return _flat({"the template": self.method.trainer.template.state_dict(), "the data": _flat(data)})

    @cached_property
    def _steps(self) -> list[_Step]:
        method = self.method
        loans = method.trainer.cache
        assert isinstance(loans, _Loans)
        steps = []
        for task in self.tasks:
            surroundings = self._surroundings()
            method.step(task)
            state = _flat(method.parts())
            files = {part: safetensors.torch.save(snapshot(tensors)) for part, tensors in method.parts().items()}
            step = _Step(files, state, self._logits(method))
            step.side_effects += _changed(surroundings, self._surroundings())
            step.side_effects += [f"the result of {name}" for name in _changed(loans.as_lent, _flat(loans.lent))]
            step.side_effects += [f"{name}, in scoring" for name in _changed(state, _flat(method.parts()))]
            steps.append(step)
        return steps
