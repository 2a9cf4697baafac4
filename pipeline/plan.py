"""The records that describe a sweep and its trials."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

Order = tuple[int, ...]
TRIAL_CODE = "pipeline.worker.tasks"  # beside the method's and the model's, this module's code decides a result


@dataclass(frozen=True)
class Trial:
    key: str
    method: str  # the variant's name
    order: str
    seed: int
    fraction: float

    def __str__(self) -> str:
        return f"{self.method} order={self.order} seed={self.seed} fraction={self.fraction:g}"


@dataclass(frozen=True)
class TaskDefinition:
    """Output i of the task's head stands for the source's label `labels[i]`, which is called `classes[i]`."""

    source: str
    labels: list[int]
    classes: list[str]
    transform: dict[str, Any]  # the fields of `halrp.inputs.Resizing`
    reading: dict[str, Any] = field(default_factory=dict)  # the fields of `pixels.Reading`
    name: str = ""  # of its data set or folder, if it has one to itself


@dataclass(frozen=True)
class Setup:
    """A method with every setting resolved."""

    method: str  # a built-in name or module:Class
    recipe: dict[str, Any]
    settings: dict[str, Any]
    code: str  # digest
    changed: dict[str, Any]  # where the user departed from the named recipe
    first_task_decides: bool = False

    def identity(self) -> list[Any]:
        return [self.method, self.recipe, self.settings, self.code]


@dataclass(frozen=True)
class Backbone:
    name: str
    shape: tuple[int, ...]
    pretrained: bool
    code: str  # digest, of the model's code and of the code that feeds it
    weights: str  # digest of the tensors that it does not draw at random


@dataclass(frozen=True)
class Split:
    """The data of all tasks under one seed and fraction."""

    digests: list[str]  # by task
    examples: list[int]  # to train on, by task


@dataclass(frozen=True)
class Plan:
    name: str
    benchmark: str
    recipe: str
    seeding: str
    model: Backbone
    sources: dict[str, str]  # a digest of each one's images and labels
    tasks: list[TaskDefinition]
    test_counts: list[int]  # empty while tuning, which never sees test data
    orders: dict[str, Order]  # under `orders: all`, some methods need only a part of them
    setups: dict[str, Setup]
    splits: dict[str, Split]
    trials: list[Trial]

    def split(self, trial: Trial) -> Split:
        return self.splits[split_key(trial.seed, trial.fraction)]

    def labels(self, trial: Trial) -> dict[str, Any]:
        """The columns that identify a trial in the result tables."""
        return {
            "trial": trial.key,
            "benchmark": self.benchmark,
            "model": self.model.name,
            "method": trial.method,
            "recipe": self.recipe,
            "seeding": self.seeding,
            "fraction": trial.fraction,
            "order": trial.order,
            "seed": trial.seed,
        }

    def work(self, trial: Trial) -> float:
        """The examples that pass through training: a guide to its time."""
        recipe = self.setups[trial.method].recipe
        return float(sum(max(n, recipe.get("min_epoch", 0)) for n in self.split(trial).examples) * recipe["epochs"])

    def to_json(self) -> dict[str, Any]:
        return dict(TypeAdapter(Plan).dump_python(self, mode="json"))

    @staticmethod
    def from_json(values: dict[str, Any]) -> "Plan":
        return TypeAdapter(Plan).validate_python(values)


def split_key(seed: int, fraction: float) -> str:
    return f"{seed}/{fraction}"
