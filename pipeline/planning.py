"""Make a sweep's plan: its trials, each keyed by a hash of all that decides its result."""

import itertools
from contextlib import suppress
from importlib import metadata

import numpy as np

from halrp.errors import InputError
from halrp.registry import find_method, is_checkpoint, is_own, module_of, pinned
from pipeline.config.orders import MAX_ORDERS, can_train_all, one_per_first_task, parse_orders, resolve_orders
from pipeline.config.schema import Config
from pipeline.config.setups import is_pretrained, model_name
from pipeline.data.source import Arrays
from pipeline.data.tasks import Prepared
from pipeline.digests.code import code_digest, file_digests
from pipeline.digests.content import digest, digest_arrays
from pipeline.plan import (
    SCORING_CODE,
    TRIAL_CODE,
    Backbone,
    Order,
    Plan,
    Setup,
    Split,
    Trial,
    needs_identify,
    rows_key,
    split_key,
)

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
    size = runs * len(config.sweep.seeds) * len(config.sweep.fractions)
    if size > MAX_TRIALS:
        raise InputError(f"sweep: {size:,} trials are above the limit of {MAX_TRIALS:,}. Split it into several.")


def make_model(config: Config, shape: tuple[int, ...]) -> Backbone:
    from pipeline.worker.backbone import survey_model  # it imports torch, which the first stages do without

    name = pinned(model_name(config))
    pretrained = is_pretrained(config)
    if pretrained and not is_own(name) and not is_checkpoint(name):
        raise InputError(f"pretrained: {name} has no pretrained weights. Set model to a module:callable that has.")
    try:
        weights, structure, drawn = survey_model(name, shape)
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"model: {name}: {cause}") from error
    code = code_digest(module_of("models", name), TRIAL_CODE)
    return Backbone(name, shape, pretrained, code, weights, structure, drawn)


def _files(model: Backbone, setups: dict[str, Setup], scoring: str) -> dict[str, dict[str, str]]:
    modules = {setup.code: module_of("methods", setup.method) for setup in setups.values()}
    files = {code: file_digests(module) for code, module in modules.items()}
    files[model.code] = file_digests(module_of("models", model.name), TRIAL_CODE)
    files[scoring] = file_digests(SCORING_CODE)
    return files


def _libraries() -> dict[str, str]:
    versions = {}
    for name in ("torch", "torchvision", "transformers", "timm"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name).partition("+")[0]
    return versions


def _make_split(prepared: Prepared, rows: Arrays, seed: int, fraction: float, splits: tuple[str, ...]) -> Split:
    digests = []
    examples = []
    for index, task in enumerate(prepared.tasks):
        own: dict[str, np.ndarray] = {split: rows[rows_key(index, split, seed, fraction)] for split in splits}
        digests.append(digest(prepared.sources[task.source].digest, task.labels, task.transform, digest_arrays(own)))
        examples.append(len(own["train"]))
    return Split(digests, examples)


def _check_task_count(setups: dict[str, Setup], count: int) -> None:
    for name, setup in setups.items():
        try:
            find_method(setup.method).Settings(**setup.settings).check_task_count(count)
        except InputError as error:
            raise InputError(f"methods.{name}.{error}") from None


def make_plan(config: Config, setups: dict[str, Setup], prepared: Prepared, rows: Arrays, test: bool = True) -> Plan:
    """Without `test` it is a plan for tuning."""
    sweep = config.sweep
    model = make_model(config, prepared.shape)
    orders = _orders(config, setups, len(prepared.tasks))
    check_grid(config, sum(map(len, orders.values())))
    _check_task_count(setups, len(prepared.tasks))

    cells = list(itertools.product(sweep.seeds, sweep.fractions))
    used = ("train", "val", "test") if test else ("train", "val")
    splits = {split_key(*cell): _make_split(prepared, rows, *cell, used) for cell in cells}
    data = {key: digest(split.digests) for key, split in splits.items()}
    scoring = code_digest(SCORING_CODE)
    identify = needs_identify(config.data.benchmark, sweep.scenario)
    # Tuning keeps no model that could be scored again, so there the code that scores is part of the key.
    conditions = [model.identity(), sweep.seeding, sweep.scenario, identify, None if test else scoring]
    how = {name: digest(setup.identity(), conditions) for name, setup in setups.items()}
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
        scoring=scoring,
        libraries=_libraries(),
        scenario=sweep.scenario,
        files=_files(model, setups, scoring),
    )
