"""Errors that are shown to users as one message, without a traceback."""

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
