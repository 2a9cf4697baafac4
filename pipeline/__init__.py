"""Experiments with `halrp`: data, task streams, sweeps, the trial store, tracking and result tables."""

from importlib import import_module
from typing import Any

__all__ = ["open_sweep", "run_sweep"]


def __getattr__(name: str) -> Any:
    """Every worker and `halrp --help` import this package, so what these two need is loaded on their first use."""
    if name in __all__:
        return getattr(import_module("pipeline.actions.notebook"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
