"""Turn the names and settings in a config into the exact values that each method trains with."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, get_args, get_origin

from halrp.checkpoints.sources import is_checkpoint
from halrp.errors import InputError, choose
from halrp.recipes import RECIPE_FIELDS, concrete_precision, preset, resolve, suited_to
from halrp.registry import built_in, canonical, find_method, is_own, module_of
from halrp.settings import Recipe, field_types
from pipeline.config.catalogue import BENCHMARKS
from pipeline.config.schema import Config, spell_keys
from pipeline.digests.code import code_digest
from pipeline.plan import Setup
from pipeline.workspace import cluster_address

MAX_VARIANTS = 1000  # that lists of values may make of one method

Variant = tuple[str, dict[str, Any]]  # the implementation, and the user's settings


def model_name(config: Config) -> str:
    return canonical("models", config.model or BENCHMARKS[config.data.benchmark].model)


def is_pretrained(config: Config) -> bool:
    return config.pretrained or is_checkpoint(config.model)


def common_settings(config: Config) -> dict[str, Any]:
    """The recipe's fields that the user set under `train`, each with a value or a list of them."""
    chosen = {key: value for key, value in config.train.items() if key != "recipe"}
    try:
        if isinstance(chosen.get("validation"), list):
            raise InputError("validation: all methods of a sweep see the same split, so give one value.")
        for key, given in chosen.items():
            for value in _values(key, given):
                Recipe(**{key: concrete_precision(value, device=None) if key == "precision" else value})
    except InputError as error:
        raise InputError(f"train.{error}") from None
    return chosen


def _values(key: str, given: Any) -> list[Any]:
    if given == []:
        raise InputError(f"{key}: the list is empty.")
    return given if isinstance(given, list) else [given]


def validation_share(config: Config) -> float:
    values = preset(config.train["recipe"], config.data.benchmark, model_name(config))
    return float((values | common_settings(config))["validation"])


def variants(config: Config) -> dict[str, Variant]:
    """For each name in `sweep.methods` or under `methods`."""
    found: dict[str, Variant] = {}
    for name, entry in config.methods.items():
        settings = {key: value for key, value in (entry or {}).items() if value is not None}
        spelled = next((key for key in settings if key.lower() == "method"), None)
        if spelled:
            method = _method_name(f"methods.{name}.method", str(settings.pop(spelled)), [])
        else:
            name = method = _method_name("methods", name, [])
        if name.casefold() in map(str.casefold, found):
            raise InputError(f"methods.{name}: given twice.")
        found[name] = method, settings
    for name in config.sweep.methods:
        name = _method_name("sweep.methods", name, list(found))
        found.setdefault(name, (name, {}))
    return found


def _method_name(key: str, name: str, own: list[str]) -> str:
    return name.strip() if is_own(name) else choose(key, name, [*built_in("methods"), *own])


def _local_device(config: Config) -> str | None:
    """What the trials will run on. None on a cluster, whose nodes may differ, and may join after the keys are made."""
    if cluster_address():
        return None
    return "cpu" if config.run.gpus_per_trial == 0 else config.run.device


def make_setup(config: Config, name: str, method_name: str, settings: Mapping[str, Any]) -> Setup:
    from halrp.method import promises_first_task  # it imports torch, which the first stages do without

    method = find_method(method_name)
    clash = set(RECIPE_FIELDS) & set(field_types(method.Settings))
    if clash:
        raise InputError(f"{method_name}: its Settings reuse the recipe's {', '.join(sorted(clash))}; use `recipes`.")
    common = common_settings(config)
    device = _local_device(config)
    try:
        values = preset(
            config.train["recipe"], config.data.benchmark, model_name(config), method, is_pretrained(config)
        )
        if config.data.image_size:
            values = suited_to(values, (3, config.data.image_size, config.data.image_size))
        values["precision"] = concrete_precision(values["precision"], device)
        # All methods of a sweep see the same split, so its share cannot be set for one of them.
        chosen = common | spell_keys(settings, set(values) - {"validation"})
        recipe, own = resolve(method, values, chosen, device)
    except InputError as error:
        raise InputError(f"methods.{name}.{error}") from None
    resolved = asdict(recipe) | asdict(own)
    changed = {key: resolved[key] for key in chosen if resolved[key] != values[key]}
    code = code_digest(module_of("methods", method_name))
    return Setup(method_name, asdict(recipe), asdict(own), code, changed, promises_first_task(method, own))


def _holds_lists(kind: Any) -> bool:
    return (get_origin(kind) or kind) in (list, tuple) or any(map(_holds_lists, get_args(kind)))


def _grid(config: Config, name: str, method_name: str, settings: Mapping[str, Any]) -> dict[str, Setup]:
    """A variant for each combination of the settings that were given as lists, named like `halrp[alpha=0.8]`."""
    types = field_types(find_method(method_name).Settings)
    own = {str(key).strip().lower(): value for key, value in settings.items()}
    axes = {}
    for key, given in (common_settings(config) | own).items():
        is_one_value = _holds_lists(types.get(key)) and not (
            isinstance(given, list) and given and isinstance(given[0], list)
        )
        if isinstance(given, list) and not is_one_value:
            axes[key] = _values(f"methods.{name}.{key}", given)
    if not axes:
        return {name: make_setup(config, name, method_name, settings)}
    size = math.prod(map(len, axes.values()))
    if size > MAX_VARIANTS:
        raise InputError(f"methods.{name}: its lists make {size:,} variants, above the limit of {MAX_VARIANTS:,}.")
    setups = {}
    for values in itertools.product(*axes.values()):
        setup = make_setup(config, name, method_name, own | dict(zip(axes, values, strict=True)))
        resolved = setup.recipe | setup.settings
        label = ",".join(f"{key}={_spelled(resolved[key])}" for key in axes)
        if f"{name}[{label}]" in setups:
            raise InputError(f"methods.{name}: {label} is listed twice.")
        setups[f"{name}[{label}]"] = setup
    return setups


def _spelled(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def make_setups(config: Config) -> dict[str, Setup]:
    """By variant name, in the order of `sweep.methods`. Entries under `methods` that are not swept are checked too."""
    grids = {name: _grid(config, name, *variant) for name, variant in variants(config).items()}
    names = [_method_name("sweep.methods", name, list(grids)) for name in config.sweep.methods]
    if len(set(names)) < len(names):
        raise InputError(f"sweep.methods: {config.sweep.methods} lists a method twice.")
    return {variant: setup for name in names for variant, setup in grids[name].items()}


def user_modules(config: Config) -> list[str]:
    names = [method for method, _ in variants(config).values()] + [model_name(config)]
    return [module_of("methods", name) for name in names if is_own(name)]
