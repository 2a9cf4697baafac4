"""Score a method's tasks, in blocks. This module has a digest of its own, and is no part of a trial's key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from halrp.data.examples import Examples
from halrp.method import Method
from pipeline.worker.tasks import TaskData

if TYPE_CHECKING:
    from pipeline.plan import Plan

JOINT_EXAMPLES = 2048  # whose logits of all classes are held at once
JOINT_LOGITS = 1 << 24  # or fewer, where they would have more than this many


class Score(NamedTuple):
    """In per cent; None for a split without examples."""

    accuracy: float | None
    val_accuracy: float | None
    task_accuracy: float | None = None  # on the test split with the task given, where the two above are without it


class Scenario(Protocol):
    """What a method is told at test time. `learned` are its tasks so far, `data` among them."""

    def parts(self, data: TaskData, learned: Sequence[TaskData]) -> list[str]:
        """Those of the method's state that decide the score. It is computed again only if one of them changes."""

    def score(self, method: Method, data: TaskData, learned: Sequence[TaskData], before: Score | None = None) -> Score:
        """`before` is an earlier score of the task, whose own network has not changed since."""

    def scores_stay(self, method: Method) -> bool:
        """Whether later tasks leave a task's score as it is, so that the final model gives that of every step."""


class KnownTask:
    """Each example comes with the name of its task."""

    def parts(self, data: TaskData, learned: Sequence[TaskData]) -> list[str]:
        return ["shared", f"task/{data.name}"]

    def score(self, method: Method, data: TaskData, learned: Sequence[TaskData], before: Score | None = None) -> Score:
        network = method.network(data.name)
        return Score(
            accuracy=_accuracy(method, data.name, network, data.examples("test")),
            val_accuracy=_accuracy(method, data.name, network, data.examples("val")),
        )

    def scores_stay(self, method: Method) -> bool:
        return not method.forgets


def _accuracy(method: Method, task: str, network: nn.Module, examples: Examples | None) -> float | None:
    if examples is None:
        return None
    blocks = method.logit_blocks(task, examples, network)
    right = sum((logits.argmax(1) == labels).sum() for logits, labels in blocks)
    return 100 * int(right) / len(examples)


class AllClasses:
    """An example is classified among the classes of all tasks so far."""

    def parts(self, data: TaskData, learned: Sequence[TaskData]) -> list[str]:
        return ["shared", "memory", *(f"task/{each.name}" for each in learned)]

    def score(self, method: Method, data: TaskData, learned: Sequence[TaskData], before: Score | None = None) -> Score:
        test = data.examples("test")
        with_task = before.task_accuracy if before else _accuracy(method, data.name, method.network(data.name), test)
        return Score(
            accuracy=_joint_accuracy(method, data, learned, test),
            val_accuracy=_joint_accuracy(method, data, learned, data.examples("val")),
            task_accuracy=with_task,
        )

    def scores_stay(self, method: Method) -> bool:
        return False


def joint_outputs(learned: Sequence[TaskData]) -> list[tuple[TaskData, int]]:
    """The task and the output that each column of `joint_blocks` stands for. Their order is not the tasks'."""
    by_name = sorted(learned, key=lambda data: data.name)
    return [(data, output) for data in by_name for output in range(len(data.definition.labels))]


def joint_blocks(method: Method, learned: Sequence[TaskData], examples: Examples) -> Iterator[tuple[Tensor, Tensor]]:
    """(the logits of all classes, labels) by block, on the CPU."""
    classes = sum(len(data.definition.labels) for data in learned)
    size = max(1, min(JOINT_EXAMPLES, JOINT_LOGITS // classes))
    for inputs, labels in zip(examples.inputs.split(size), examples.labels.split(size), strict=True):
        logits = method.joint_logits(replace(examples, inputs=inputs, labels=labels))
        yield torch.cat([logits[name].cpu() for name in sorted(logits)], dim=1), labels


def _joint_accuracy(
    method: Method, data: TaskData, learned: Sequence[TaskData], examples: Examples | None
) -> float | None:
    """A class that several tasks have is right in any of them."""
    if examples is None:
        return None
    own = {(data.definition.source, label): output for output, label in enumerate(data.definition.labels)}
    classes = [(each.definition.source, each.definition.labels[output]) for each, output in joint_outputs(learned)]
    as_own_label = torch.tensor([own.get(each, -1) for each in classes])
    blocks = joint_blocks(method, learned, examples)
    right = sum((as_own_label[logits.argmax(1)] == labels).sum() for logits, labels in blocks)
    return 100 * int(right) / len(examples)


def scenario_of(plan: "Plan") -> Scenario:
    return AllClasses() if plan.scenario == "class" else KnownTask()
