"""How the pipeline's errors reach a user: one message and an exit status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from halrp.errors import DivergenceError, InputError


class SweepError(RuntimeError):
    """Trials are left unfinished. The message names them, and why."""

    def __str__(self) -> str:
        return f"{super().__str__()}\nAll finished work is kept: the same command goes on from there."


class Interrupted(SweepError):
    """By Ctrl-C."""


@contextmanager
def reported() -> Iterator[None]:
    """Exit with 2 for wrong input, 130 for Ctrl-C and 1 for other failures."""
    try:
        yield
    except (InputError, DivergenceError, SweepError, OSError, KeyboardInterrupt) as error:
        print(f"Error: {error}" if str(error) else "Interrupted by Ctrl-C.", file=sys.stderr)
        interrupted = isinstance(error, Interrupted | KeyboardInterrupt)
        sys.exit(130 if interrupted else 2 if isinstance(error, InputError) else 1)
