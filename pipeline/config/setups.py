"""Turn the names and settings in a config into the exact values that each method trains with."""

import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from typing import Any, Literal, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from halrp.errors import InputError, choose
from halrp.recipes import RECIPE_FIELDS, preset, resolve
from halrp.registry import built_in, canonical, find_method, module_of
from halrp.settings import Recipe
from pipeline.config.catalogue import BENCHMARKS
from pipeline.config.schema import Config, describe, spell_keys
from pipeline.digests.code import code_digest
from pipeline.plan import Setup


def model_name(config: Config) -> str:
    return canonical("models", config.model or BENCHMARKS[config.data.benchmark].model)


@cache
def _adapters(kind: type) -> dict[str, TypeAdapter[Any]]:
    """The dataclass checks its own `Literal` fields, in any letter case."""
    hints = get_type_hints(kind)
    types = {item.name: hints[item.name] for item in fields(kind)}
    return {name: TypeAdapter(str if get_origin(hint) is Literal else hint) for name, hint in types.items()}


def _typed(values: Mapping[str, Any], adapters: Mapping[str, TypeAdapter[Any]]) -> dict[str, Any]:
    """As their declared types, so that `epochs: 3` and `epochs: 3.0` are one trial."""
    typed = {}
    for key, value in values.items():
        try:
            typed[key] = adapters[key].validate_python(value)
        except ValidationError as error:
            raise describe(error, key) from None
        if isinstance(value, bool) and not isinstance(typed[key], bool):
            raise InputError(f"{key}: {value!r} must not be true or false.")
    return typed


def common_settings(config: Config) -> dict[str, Any]:
    """The recipe's fields that the user set under `train`."""
    try:
        chosen = _typed({key: value for key, value in config.train.items() if key != "recipe"}, _adapters(Recipe))
        Recipe(**{key: value for key, value in chosen.items() if (key, str(value).lower()) != ("precision", "auto")})
    except InputError as error:
        raise InputError(f"train.{error}") from None
    return chosen


def validation_share(config: Config) -> float:
    values = preset(config.train["recipe"], config.data.benchmark, model_name(config))
    return float((values | common_settings(config))["validation"])


def variants(config: Config) -> dict[str, tuple[str, dict[str, Any]]]:
    """(implementation, the user's settings) for each name in `sweep.methods` or under `methods`."""
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    for name, entry in config.methods.items():
        settings = {key: value for key, value in (entry or {}).items() if value is not None}
        if base := next((settings.pop(key) for key in list(settings) if key.lower() == "method"), None):
            method = _method_name(f"methods.{name}.method", str(base), [])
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
    return name.strip() if ":" in name else choose(key, name, [*built_in("methods"), *own])


def make_setup(config: Config, name: str, method_name: str, settings: Mapping[str, Any]) -> Setup:
    from halrp.method import promises_first_task
    from halrp.training.hardware import fastest_precision

    method, common = find_method(method_name), common_settings(config)
    declared: type = method.Settings
    if clash := set(RECIPE_FIELDS) & set(_adapters(declared)):
        raise InputError(f"{method_name}: its Settings reuse the recipe's {', '.join(sorted(clash))}; use `recipes`.")
    adapters = _adapters(Recipe) | _adapters(declared)
    try:
        values = _typed(preset(config.train["recipe"], config.data.benchmark, model_name(config), method), adapters)
        # All methods of a sweep see the same split, so its share cannot be set for one of them.
        chosen = common | _typed(spell_keys(settings, set(values) - {"validation"}), adapters)
        for given in (values, chosen):
            if given.get("precision", "").lower() == "auto":  # this machine says nothing of a cluster's workers
                given["precision"] = "float32" if os.environ.get("RAY_ADDRESS") else fastest_precision()
        recipe, own = resolve(method, values, chosen)
    except InputError as error:
        raise InputError(f"methods.{name}.{error}") from None
    resolved = asdict(recipe) | asdict(own)
    changed = {key: resolved[key] for key in chosen if resolved[key] != values[key]}
    code = code_digest(module_of("methods", method_name))
    return Setup(method_name, asdict(recipe), asdict(own), code, changed, promises_first_task(method, own))


def make_setups(config: Config) -> dict[str, Setup]:
    """By variant name, in the order of `sweep.methods`. Entries under `methods` that are not swept are checked too."""
    setups = {name: make_setup(config, name, *variant) for name, variant in variants(config).items()}
    names = [_method_name("sweep.methods", name, list(setups)) for name in config.sweep.methods]
    if len(set(names)) < len(names):
        raise InputError(f"sweep.methods: {config.sweep.methods} lists a method twice.")
    return {name: setups[name] for name in names}


def user_modules(config: Config) -> list[str]:
    names = [method for method, _ in variants(config).values()] + [model_name(config)]
    return [module_of("methods", name) for name in names if ":" in name]
