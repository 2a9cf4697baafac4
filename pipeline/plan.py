"""The records that describe a sweep and its trials."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from halrp.registry import is_checkpoint

Order = tuple[int, ...]
TRIAL_CODE = "pipeline.worker.tasks"  # beside the method's and the model's, this module's code decides what is learned
SCORING_CODE = "pipeline.worker.scoring"  # and this one's how it is scored
ID_LENGTH = 8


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
    weights: str  # digest of the tensors of its `state_dict` that it does not draw at random
    structure: str = ""  # digest of its layers, their attributes and all its tensors, apart from those in `drawn`
    drawn: tuple[str, ...] = ()  # the tensors and attributes that differ from seed to seed

    def identity(self) -> dict[str, Any]:
        """A checkpoint goes by its content, so that its folder can move."""
        return self.to_json() | {"name": "" if is_checkpoint(self.name) else self.name}

    def to_json(self) -> dict[str, Any]:
        values = asdict(self) | {"shape": list(self.shape), "drawn": list(self.drawn)}
        if not self.structure:  # as in format 1, whose tables hold a digest of this
            del values["structure"], values["drawn"]
        return values

    @staticmethod
    def from_json(values: dict[str, Any]) -> "Backbone":
        sequences: dict[str, Any] = {"shape": tuple(values["shape"]), "drawn": tuple(values.get("drawn", ()))}
        return Backbone(**values | sequences)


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
    scoring: str = ""  # digest of the code that scores, which is no part of a trial's key
    files: dict[str, dict[str, str]] = field(default_factory=dict)  # by digest of code: the digest of each of its files
    scenario: str = "task"  # under "class", the task is not given at test time
    libraries: dict[str, str] = field(default_factory=dict)  # the versions of those that build models

    @property
    def identify(self) -> bool:
        """Whether methods keep what they need to answer without the task, as a model of a user's own data must."""
        return needs_identify(self.benchmark, self.scenario)

    @property
    def id(self) -> str:
        """The short name of the sweep that has this plan."""
        return self.digest[:ID_LENGTH]

    @cached_property
    def digest(self) -> str:
        return _digest(self.to_json())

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
            "scenario": self.scenario,
            "fraction": trial.fraction,
            "order": trial.order,
            "seed": trial.seed,
        }

    def work(self, trial: Trial) -> float:
        """The examples that pass through training: a guide to its time."""
        recipe = self.setups[trial.method].recipe
        return float(sum(max(n, recipe.get("min_epoch", 0)) for n in self.split(trial).examples) * recipe["epochs"])

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "benchmark": self.benchmark,
            "recipe": self.recipe,
            "seeding": self.seeding,
            "model": self.model.to_json(),
            "sources": self.sources,
            "tasks": [asdict(task) for task in self.tasks],
            "test_counts": self.test_counts,
            "orders": {name: list(order) for name, order in self.orders.items()},
            "setups": {name: asdict(setup) for name, setup in self.setups.items()},
            "splits": {name: asdict(split) for name, split in self.splits.items()},
            "trials": [dict(vars(trial)) for trial in self.trials],
            "scoring": self.scoring,
            "files": self.files,
            "scenario": self.scenario,
            "libraries": self.libraries,
        }

    @staticmethod
    def from_json(values: dict[str, Any]) -> "Plan":
        records: dict[str, Any] = {
            "model": Backbone.from_json(values["model"]),
            "tasks": [TaskDefinition(**task) for task in values["tasks"]],
            "orders": {name: tuple(order) for name, order in values["orders"].items()},
            "setups": {name: Setup(**setup) for name, setup in values["setups"].items()},
            "splits": {name: Split(**split) for name, split in values["splits"].items()},
            "trials": [Trial(**trial) for trial in values["trials"]],
        }
        plan = Plan(**values | records)
        vars(plan)["digest"] = _digest(values)  # as it was stored, so that its id outlasts the fields that Plan gains
        return plan


def _digest(plan: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([plan], sort_keys=True).encode()).hexdigest()[:32]


def needs_identify(benchmark: str, scenario: str) -> bool:
    return scenario == "class" or benchmark == "custom"


def split_key(seed: int, fraction: float) -> str:
    return f"{seed}/{fraction}"


def rows_key(task: int, split: str, seed: int, fraction: float) -> str:
    """The name of the array that has the rows of one split of a task."""
    return f"{task}/test" if split == "test" else f"{task}/{split}/{split_key(seed, fraction)}"
