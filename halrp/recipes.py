"""Resolve a named recipe, from `recipes.toml`, into the values that a method trains with."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from halrp.errors import choose
from halrp.settings import Recipe, Settings

if TYPE_CHECKING:
    from halrp.method import Method

RECIPE_FIELDS = tuple(item.name for item in fields(Recipe))


@cache
def _recipes() -> dict[str, Any]:
    return tomllib.loads(files("halrp").joinpath("recipes.toml").read_text(encoding="utf-8"))


def recipe_names() -> list[str]:
    return list(_recipes())


def preset(recipe: str, benchmark: str = "", model: str = "", method: "type[Method] | None" = None) -> dict[str, Any]:
    """A recipe's values for a benchmark and network; the method's own come on top of the common ones."""
    names = list(dict.fromkeys(["paper", choose("recipe", recipe, _recipes())]))
    scopes = []
    for table in (_recipes()[name] for name in names):
        scoped = table.get("on", {})
        scopes += [table, scoped.get(benchmark, {}), scoped.get(f"{benchmark}/{model}", {})]
    values = asdict(Recipe())
    for scope in scopes:
        values |= {key: value for key, value in scope.items() if key not in ("on", "methods")}
    if method is not None:
        values |= asdict(method.Settings())
        for parent in reversed(method.__mro__):  # a subclass starts from its parent's values
            package, _, name = parent.__module__.rpartition(".")
            for scope in scopes if package == "halrp.methods" else ():
                values |= {k: v for k, v in scope.get("methods", {}).get(name, {}).items() if k in values}
        for name in names:
            values |= method.recipes.get(name, {})
    return values


def resolve(method: "type[Method]", values: Mapping[str, Any], chosen: Mapping[str, Any]) -> tuple[Recipe, Settings]:
    """Lay the user's `chosen` values over a `preset`, and split the result into recipe and method settings."""
    chosen = {choose("setting", key, values): value for key, value in chosen.items()}
    merged = {**values, **chosen}
    if merged["precision"] == "auto":
        from halrp.training.hardware import fastest_precision

        merged["precision"] = fastest_precision()
    recipe = Recipe(**{key: merged.pop(key) for key in RECIPE_FIELDS})
    if "warmup_epochs" in merged and "warmup_epochs" not in chosen:
        merged["warmup_epochs"] = min(merged["warmup_epochs"], recipe.epochs / 2)
    settings = method.Settings(**merged)
    settings.check(recipe)
    return recipe, settings
