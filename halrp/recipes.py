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
_SMALLEST_AUGMENTED = 20  # pixels a side: a recipe's shift and warp leave too little of a smaller image


@cache
def _tables(file: str) -> dict[str, Any]:
    return tomllib.loads(files("halrp").joinpath(file).read_text(encoding="utf-8"))


def recipe_names() -> list[str]:
    return list(_tables("recipes.toml"))


def preset(
    recipe: str, benchmark: str = "", model: str = "", method: "type[Method] | None" = None, pretrained: bool = False
) -> dict[str, Any]:
    """A recipe's values for a benchmark and network, then a method's own, then those for a pretrained base."""
    names = list(dict.fromkeys(["paper", choose("recipe", recipe, recipe_names())]))
    scopes = []
    for name in names:
        table = _tables("recipes.toml")[name]
        scoped = table.get("on", {})
        scopes += [table, scoped.get(benchmark, {}), scoped.get(f"{benchmark}/{model}", {})]
    values = asdict(Recipe())
    if method is not None:
        values |= asdict(method.Settings())
    values = _overlaid(values, scopes, method, names)
    if pretrained:
        values = _overlaid(values, [_tables("checkpoints/recipe.toml")["pretrained"]], method, ["pretrained"])
    return values


def _overlaid(
    values: dict[str, Any], scopes: list[dict[str, Any]], method: "type[Method] | None", names: list[str]
) -> dict[str, Any]:
    values = dict(values)
    for scope in scopes:
        values |= {key: value for key, value in scope.items() if key not in ("on", "methods")}
    if method is None:
        return values
    for parent in reversed(method.__mro__):  # a subclass starts from its parent's values
        package, _, built_in = parent.__module__.rpartition(".")
        if package == "halrp.methods":
            for scope in scopes:
                own = scope.get("methods", {}).get(built_in, {})
                values |= {key: value for key, value in own.items() if key in values}
    for name in names:
        values |= method.recipes.get(name, {})
    return values


def suited_to(values: Mapping[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """A `preset` for inputs of `shape`. Recipes were chosen on images, and some of their values harm other inputs."""
    if len(shape) != 3:  # bfloat16 would round measurements, where it keeps 8-bit pixels
        return {**values, "precision": "float32"}
    if min(shape[1:]) < _SMALLEST_AUGMENTED:
        return {**values, "shift": 0, "warp": 0.0}
    return dict(values)


def concrete_precision(value: Any, device: str | None = "cpu") -> Any:
    """`auto` is bfloat16 if `device`, of this machine, is fast at it. None stands for a device that is not known."""
    if str(value).strip().lower() != "auto":
        return value
    if device is None:
        return "float32"
    from halrp.training.hardware import fastest_precision  # it imports torch, which the first stages do without

    return fastest_precision(device)


def resolve(
    method: "type[Method]", values: Mapping[str, Any], chosen: Mapping[str, Any], device: str | None = "cpu"
) -> tuple[Recipe, Settings]:
    """Lay the user's `chosen` values over a `preset`, and split the result into recipe and method settings."""
    chosen = {choose("setting", key, values): value for key, value in chosen.items()}
    merged = {**values, **chosen}
    merged["precision"] = concrete_precision(merged["precision"], device)
    recipe = Recipe(**{key: merged.pop(key) for key in RECIPE_FIELDS})
    settings = method.Settings(**merged).within(recipe, chosen)
    settings.check(recipe)
    return recipe, settings
