"""Make a sweep's plan: its trials, each keyed by a hash of all that decides its result."""

import itertools
from dataclasses import asdict

import numpy as np

from halrp.errors import InputError
from halrp.registry import find_method, find_model, module_of
from pipeline.config.orders import MAX_ORDERS, can_train_all, one_per_first_task, parse_orders, resolve_orders
from pipeline.config.schema import Config
from pipeline.config.setups import model_name
from pipeline.data.source import Arrays
from pipeline.data.streams import rows_key
from pipeline.data.tasks import Prepared
from pipeline.digests.code import code_digest
from pipeline.digests.content import digest, digest_arrays
from pipeline.plan import TRIAL_CODE, Backbone, Order, Plan, Setup, Split, Trial, split_key

MAX_TRIALS = 200_000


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
    from halrp.training.trainer import Trainer
    from pipeline.store.tensors import digest_tensors

    try:
        bodies = [Trainer(find_model(name, shape), shape, Recipe(), seed=seed, device="cpu") for seed in (0, 1)]
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"model: {name}: {cause}") from error
    first, second = (trainer.template.state_dict() for trainer in bodies)
    return digest_tensors({key: value for key, value in first.items() if torch.equal(value, second[key])})


def make_model(config: Config, shape: tuple[int, ...]) -> Backbone:
    name = model_name(config)
    if config.pretrained and ":" not in name:
        raise InputError(f"pretrained: {name} has no pretrained weights. Set model to a module:callable that has.")
    code = code_digest(module_of("models", name), TRIAL_CODE)
    return Backbone(name, shape, config.pretrained, code, _fixed_weights(name, shape))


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
    splits = {split_key(*cell): _make_split(prepared, rows, *cell, used) for cell in cells}
    data = {key: digest(split.digests) for key, split in splits.items()}
    how = {name: digest(setup.identity(), asdict(model), sweep.seeding) for name, setup in setups.items()}
    trials = [
        Trial(digest(how[name], sequence, seed, data[split_key(seed, fraction)]), name, order, seed, fraction)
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
