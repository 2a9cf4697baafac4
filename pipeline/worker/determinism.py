"""Which kernels with no deterministic form a piece of work has met. torch says so only in a warning."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

# The second wording is fused attention's.
_WARNING = re.compile(r"(.+?) (does not have a deterministic implementation|defaults to a non-deterministic algorithm)")


class KernelWatch:
    def __init__(self) -> None:
        self._open: list[set[str]] = []
        self._shown: set[str] = set()

    def charge(self, kernels: Collection[str]) -> None:
        """Count those that work done elsewhere has met."""
        for met in self._open:
            met.update(kernels)

    @contextmanager
    def watching(self) -> Iterator[set[str]]:
        """The names of those that the block meets, even if warnings are ignored. Blocks may be nested."""
        self._open.append(set())
        try:
            if len(self._open) > 1:
                yield self._open[-1]
            else:
                with self._intercepting():
                    yield self._open[-1]
        finally:
            self._open.pop()

    @contextmanager
    def _intercepting(self) -> Iterator[None]:
        """Each kernel's warning is shown once, and all others as they would be."""
        show = warnings.showwarning

        def note(message: Warning | str, *details: Any, **more: Any) -> None:
            match = _WARNING.match(str(message))
            if match:
                self.charge([match[1]])
                if match[1] in self._shown:
                    return
                self._shown.add(match[1])
            show(message, *details, **more)

        with warnings.catch_warnings():
            warnings.filterwarnings("always", _WARNING.pattern)
            warnings.showwarning = note
            yield
