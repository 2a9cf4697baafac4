"""A sweep's trials, each keyed by a hash of all that decides its result."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from halrp.errors import InputError
from halrp.registry import find_method, find_model, module_of
from pipeline.code import code_digest
from pipeline.config import Config
from pipeline.data.benchmarks import Prepared, TaskDefinition
from pipeline.data.orders import MAX_ORDERS, Order, can_train_all, one_per_first_task, parse_orders, resolve_orders
from pipeline.data.source import Arrays
from pipeline.data.streams import rows_key
from pipeline.hashing import digest, digest_arrays
from pipeline.setups import Setup, model_name

MAX_TRIALS = 200_000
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
class Model:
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
    model: Model
    sources: dict[str, str]  # a digest of each one's images and labels
    tasks: list[TaskDefinition]
    test_counts: list[int]  # empty while tuning, which never sees test data
    orders: dict[str, Order]  # under `orders: all`, some methods need only a part of them
    setups: dict[str, Setup]
    splits: dict[str, Split]
    trials: list[Trial]

    def split(self, trial: Trial) -> Split:
        return self.splits[_split_key(trial.seed, trial.fraction)]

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


def _split_key(seed: int, fraction: float) -> str:
    return f"{seed}/{fraction}"


def _orders(config: Config, setups: dict[str, Setup], tasks: int) -> dict[str, dict[str, Order]]:
    """By method. Where the first task decides the result, one order per first task stands for `all`."""
    sweep = config.sweep
    if parse_orders(sweep.orders) is not None:
        return dict.fromkeys(setups, resolve_orders(sweep.orders, tasks))
    unabridged = [name for name, setup in setups.items() if not setup.first_task_decides or sweep.seeding != "task"]
    if unabridged and not can_train_all(tasks):
        reason = f"results depend on more than the first task for {', '.join(unabridged):.200}"
        if sweep.seeding != "task":
            reason = "under seeding: position each order has randomness of its own"
        raise InputError(
            f"sweep.orders: all means {tasks}! orders, above the limit of {MAX_ORDERS}. "
            f"{tasks} cannot stand for them, since {reason}. Give a count."
        )
    every = resolve_orders(sweep.orders, tasks) if unabridged else {}
    return {name: every if name in unabridged else one_per_first_task(tasks) for name in setups}


def check_grid(config: Config, runs: int) -> None:
    """`runs` counts the pairs of a method and an order."""
    if (size := runs * len(config.sweep.seeds) * len(config.sweep.fractions)) > MAX_TRIALS:
        raise InputError(f"sweep: {size:,} trials are above the limit of {MAX_TRIALS:,}. Split it into several.")


def _fixed_weights(name: str, shape: tuple[int, ...]) -> str:
    """Build the model under two seeds, which also checks it, and hash the tensors that come out the same."""
    import torch

    from halrp.settings import Recipe
    from halrp.trainer import Trainer
    from pipeline.store.tensors import digest_tensors

    try:
        bodies = [Trainer(find_model(name, shape), shape, Recipe(), seed=seed, device="cpu") for seed in (0, 1)]
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"model: {name}: {cause}") from error
    first, second = (trainer.template.state_dict() for trainer in bodies)
    return digest_tensors({key: value for key, value in first.items() if torch.equal(value, second[key])})


def make_model(config: Config, shape: tuple[int, ...]) -> Model:
    name = model_name(config)
    if config.pretrained and ":" not in name:
        raise InputError(f"pretrained: {name} has no pretrained weights. Set model to a module:callable that has.")
    code = code_digest(module_of("models", name), TRIAL_CODE)
    return Model(name, shape, config.pretrained, code, _fixed_weights(name, shape))


def _make_split(prepared: Prepared, rows: Arrays, seed: int, fraction: float, splits: tuple[str, ...]) -> Split:
    digests, examples = [], []
    for index, task in enumerate(prepared.tasks):
        own: dict[str, np.ndarray] = {split: rows[rows_key(index, split, seed, fraction)] for split in splits}
        digests.append(digest(prepared.sources[task.source].digest, task.labels, task.transform, digest_arrays(own)))
        examples.append(len(own["train"]))
    return Split(digests, examples)


def make_plan(config: Config, setups: dict[str, Setup], prepared: Prepared, rows: Arrays, test: bool = True) -> Plan:
    sweep, model = config.sweep, make_model(config, prepared.shape)
    orders = _orders(config, setups, len(prepared.tasks))
    check_grid(config, sum(map(len, orders.values())))
    for name, setup in setups.items():
        try:
            find_method(setup.method).Settings(**setup.settings).check_task_count(len(prepared.tasks))
        except InputError as error:
            raise InputError(f"methods.{name}.{error}") from None
    cells = list(itertools.product(sweep.seeds, sweep.fractions))
    used = ("train", "val", "test") if test else ("train", "val")
    splits = {_split_key(*cell): _make_split(prepared, rows, *cell, used) for cell in cells}
    data = {key: digest(split.digests) for key, split in splits.items()}
    how = {name: digest(setup.identity(), asdict(model), sweep.seeding) for name, setup in setups.items()}
    trials = [
        Trial(digest(how[name], sequence, seed, data[_split_key(seed, fraction)]), name, order, seed, fraction)
        for name in setups
        for (order, sequence), (seed, fraction) in itertools.product(orders[name].items(), cells)
    ]
    counts = [len(rows[rows_key(index, "test", 0, 0)]) for index in range(len(prepared.tasks))] if test else []
    return Plan(
        name=config.name,
        benchmark=config.data.benchmark,
        recipe=config.train["recipe"],
        seeding=sweep.seeding,
        model=model,
        sources={name: source.digest for name, source in prepared.sources.items()},
        tasks=prepared.tasks,
        test_counts=counts,
        orders=max(orders.values(), key=len),
        setups=setups,
        splits=splits,
        trials=trials,
    )
