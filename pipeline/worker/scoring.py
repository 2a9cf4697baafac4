"""Score a method's tasks, in blocks. This module has a digest of its own, and is no part of a trial's key."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from torch import nn

from halrp.data.examples import Examples
from halrp.method import Method
from pipeline.worker.tasks import TaskData

if TYPE_CHECKING:
    from pipeline.plan import Plan


class Score(NamedTuple):
    """In per cent; None for a split without examples."""

    accuracy: float | None
    val_accuracy: float | None


class Scenario(Protocol):
    """What a method is told at test time. `learned` are its tasks so far, `data` among them."""

    def parts(self, data: TaskData, learned: Sequence[TaskData]) -> list[str]:
        """Those of the method's state that decide the score. It is computed again only if one of them changes."""

    def score(self, method: Method, data: TaskData, learned: Sequence[TaskData]) -> Score: ...

    def scores_stay(self, method: Method) -> bool:
        """Whether later tasks leave a task's score as it is, so that the final model gives that of every step."""


class KnownTask:
    """Each example comes with the name of its task."""

    def parts(self, data: TaskData, learned: Sequence[TaskData]) -> list[str]:
        return ["shared", f"task/{data.name}"]

    def score(self, method: Method, data: TaskData, learned: Sequence[TaskData]) -> Score:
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


def scenario_of(plan: "Plan") -> Scenario:
    return KnownTask()
