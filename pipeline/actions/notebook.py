"""`run_sweep` and `open_sweep`: sweeps from Python."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from halrp.errors import InputError, choose
from pipeline import workspace
from pipeline.actions import running
from pipeline.actions.context import chosen_store
from pipeline.actions.sources import read_source
from pipeline.config.loading import find_file, load_config
from pipeline.results.grids import grids
from pipeline.results.paired import METRICS, SETTING, differences
from pipeline.results.summary import aggregate
from pipeline.results.tables import Tables, evaluate

if TYPE_CHECKING:
    from halrp.learner import Learner

Location = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class SweepResults:
    """A sweep's tables, as in docs/results.md. Each is a `pyarrow.Table`, and has `to_pandas()`."""

    summary: pa.Table
    opd: pa.Table
    trials: pa.Table
    accuracy: pa.Table
    ranks: pa.Table
    resources: pa.Table
    losses: pa.Table
    scalars: pa.Table
    tasks: pa.Table
    missing: pa.Table
    store: str | None = None  # None stands for that of params.yaml
    own_code: frozenset[str] = field(default_factory=frozenset)  # what the caller's params name, and may be imported

    def __repr__(self) -> str:
        methods = ", ".join(self.summary["method"].unique().to_pylist())
        return f"<sweep {self.id}: {len(self.trials)} trials of {methods}>"

    @property
    def id(self) -> str | None:
        """None for a folder of release 0.1."""
        return next(iter(self.trials["sweep"].to_pylist() + self.missing["sweep"].to_pylist()), None)

    def compare(self, metric: str = "acc", baseline: str | None = None) -> pa.Table:
        """The rows of `halrp compare`."""
        tables = {"trials": self.trials, "accuracy": self.accuracy, "missing": self.missing}
        rows = []
        for each in differences(grids(tables), choose("metric", metric, METRICS), baseline):
            row = asdict(each)
            rows.append(dict(zip(SETTING, row.pop("setting"), strict=True)) | row)
        return pa.Table.from_pylist(rows)

    def learner(
        self,
        trial: str | None = None,
        *,
        method: str | None = None,
        order: str | None = None,
        seed: int | None = None,
        fraction: float | None = None,
        model: Any = None,
        method_class: Any = None,
        device: str = "cpu",
    ) -> Learner:
        """The model of the one trial that has this start of a key and these labels.

        After `open_sweep`, your own `model` and `method_class` are passed again, as for `Learner.load`.
        """
        from halrp.learner import Learner  # the tables need no torch
        from pipeline.actions.models.choice import Choice, find_trial
        from pipeline.results.learners import saved_form

        store = chosen_store(self.store)
        labels = {"method": method, "order": order, "seed": seed, "fraction": fraction}
        keys = set(self.trials["trial"].to_pylist())
        sweeps = [sweep for sweep in store.sweeps() if self.id in (sweep.id, None)]
        sweeps = [sweep for sweep in sweeps if keys <= {each.key for each in sweep.plan.trials}]
        if not sweeps:
            raise InputError(f"{store.files.location} does not hold this sweep. Pass its store= to open_sweep.")
        about, parts = saved_form(store, *find_trial(store, Choice(trial=trial, labels=labels), sweeps[:1]))
        if model is None and about.model in self.own_code:
            model = about.model
        if method_class is None and about.method in self.own_code:
            method_class = about.method
        return Learner.restore(about, parts, model, method_class, device, {})


def _results(tables: Tables, store: str | None) -> SweepResults:
    return SweepResults(**tables, **aggregate(tables), store=store)


def _plain(value: Any) -> Any:
    """What JSON lacks: paths, ranges and NumPy's values."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"{value!r:.80} cannot be a setting. Name your own model or method as 'module:name'.")


def run_sweep(
    params: Location | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    out: Location | None = None,
    reuse: bool = False,
    force: bool = False,
) -> SweepResults:
    """`halrp run`. `params` is a file or its content, and `settings` are laid over it, as in {"train.epochs": 2}."""
    given = [*params.items()] if isinstance(params, Mapping) else []
    given += (settings or {}).items()
    assignments = [f"{key}={json.dumps(value, default=_plain, ensure_ascii=False)}" for key, value in given]
    path = None if isinstance(params, Mapping) else find_file(Path(params) if params else None)
    experiment = running.run(load_config(path, assignments), os.fspath(out) if out else None, reuse, force)
    plan = experiment.plan
    results = _results(evaluate(plan, experiment.store), experiment.store.files.location)
    return replace(results, own_code=frozenset([plan.model.name, *(setup.method for setup in plan.setups.values())]))


def open_sweep(source: Location = workspace.RESULTS, store: Location | None = None) -> SweepResults:
    """By its id, from the store, or from a results folder or URI."""
    location = None if store is None else workspace.output(os.fspath(store))
    return _results(read_source(os.fspath(source), lambda: chosen_store(location)), location)
