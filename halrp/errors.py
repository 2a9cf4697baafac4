"""Errors that are shown to users as one message, without a traceback."""

import math
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or argument cannot be used. The message names the cause."""


class DivergenceError(ArithmeticError):
    """Training gave a loss or a weight that is not finite."""


def suggestion(value: object, valid: Iterable[str]) -> str:
    """The nearest valid name, if one is near, and the full list."""
    names = sorted(valid)
    nearest = get_close_matches(str(value).lower(), names, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Valid: {', '.join(names)}."


def choose(what: str, value: object, valid: Iterable[str]) -> str:
    """The valid name that `value` spells, in any letter case."""
    names = {name.casefold(): name for name in valid}
    if (name := names.get(str(value).strip().casefold())) is None:
        raise InputError(f"{what}: {value!r} is not known. {suggestion(value, names.values())}")
    return name


def is_above_chance(accuracy_percent: float, n_classes: int, n_examples: int, errors: float = 2.0) -> bool:
    """By that many standard errors of guessing, or, on few examples, by half of the way to 100%."""
    chance = 1 / n_classes
    margin = errors * math.sqrt(chance * (1 - chance) / n_examples)
    return accuracy_percent / 100 >= chance + min(margin, (1 - chance) / 2)


def chance_message(task: str, accuracy_percent: float, n_classes: int, n_examples: int, updates: int) -> str | None:
    """What to tell the user of a task that scored so on `n_examples`, if that is no better than guessing."""
    if n_classes < 2 or not n_examples or is_above_chance(accuracy_percent, n_classes, n_examples):
        return None
    if accuracy_percent / 100 > 1 / n_classes + 0.1:
        return (
            f"Task {task} ended at {accuracy_percent:.0f}% among {n_classes} classes. "
            f"Its {n_examples} examples are too few to tell that from guessing."
        )
    cause = "Its labels may not belong to its inputs, or lr may not suit the model: try a tenth of it."
    if updates < 100:
        cause = f"It had only {updates} updates: raise epochs or min_epoch."
    return (
        f"Task {task} ended at {accuracy_percent:.0f}% on {n_examples} examples, "
        f"which is no better than guessing among its {n_classes} classes. {cause}"
    )
