"""What the sweeps of one experiment say of their trials: names, parameters, groups and what sets these apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from pipeline.digests.content import digest
from pipeline.plan import Trial
from pipeline.store.sweeps import Sweep

_MAX_NAME = 250  # of a run, in MLflow's database
_MAX_SWEEPS = 500  # whose ids fit in a tag
_MAX_DIFFERENCES = 3  # settings in a group's label
_PER_TRIAL = ("trial", "method", "fraction", "order", "seed")


@dataclass(eq=False)
class Cell:
    """A row of a sweep's summary table: the trials of one method and fraction."""

    sweep: Sweep
    trials: list[Trial]  # by order and then seed

    @property
    def orders(self) -> int:
        return len({trial.order for trial in self.trials})

    @cached_property
    def title(self) -> str:
        return f"{self.trials[0].method} fraction={self.trials[0].fraction}"

    @cached_property
    def common(self) -> dict[str, Any]:
        """The labels that all of its sweep shares, such as the benchmark."""
        labels = self.sweep.plan.labels(self.trials[0])
        shared = {name: value for name, value in labels.items() if name not in _PER_TRIAL}
        return shared | {"n_tasks": len(self.sweep.plan.tasks)}

    @cached_property
    def settings(self) -> dict[str, Any]:
        setup = self.sweep.plan.setups[self.trials[0].method]
        return setup.recipe | setup.settings | {"implementation": setup.method}

    @cached_property
    def unseen(self) -> dict[str, str]:
        """Digests of what decides results and is no setting."""
        plan = self.sweep.plan
        code = digest(plan.setups[self.trials[0].method].code, asdict(plan.model))
        data = digest(plan.sources, [(task.source, task.labels, task.transform) for task in plan.tasks])
        return {"code": code[:6], "data": data[:6]}


@dataclass(frozen=True)
class Entry:
    """A trial as its run shows it."""

    trial: Trial
    cell: Cell

    @property
    def name(self) -> str:
        """With each value as its parameter has it, so that a filter can be copied from the name."""
        trial = self.trial
        rest = f" order={trial.order} seed={trial.seed} fraction={trial.fraction}"
        return (trial.method + rest)[:_MAX_NAME]

    def params(self, ran_with: dict[str, Any]) -> dict[str, str]:
        """`ran_with` has the settings in which a reused result departs from its plan."""
        plan = self.cell.sweep.plan
        values = self.cell.settings | ran_with | plan.labels(self.trial)
        values["tasks"] = list(plan.orders[self.trial.order])
        return {name: str(value) for name, value in values.items()}


def _cells(sweep: Sweep) -> list[Cell]:
    grouped: dict[tuple[str, float], list[Trial]] = defaultdict(list)
    for trial in sorted(sweep.plan.trials, key=lambda trial: (trial.order, trial.seed)):
        grouped[trial.method, trial.fraction].append(trial)
    return [Cell(sweep, trials) for trials in grouped.values()]


def _differing(descriptions: Sequence[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for description in descriptions for name in description)
    return [name for name in names if len({repr(description.get(name)) for description in descriptions}) > 1]


def _spelled(description: dict[str, Any], names: Iterable[str]) -> str:
    return "".join(f" {name}={description.get(name)}" for name in names)


def _sharing_a_label(labels: dict[Cell, str]) -> Iterable[list[Cell]]:
    alike = defaultdict(list)
    for cell, label in labels.items():
        alike[label].append(cell)
    return alike.values()


def group_labels(cells: Sequence[Cell]) -> dict[Cell, str]:
    """As short as they can be while two cells share one only if they differ in nothing but their orders and seeds."""
    common = _differing([cell.common for cell in cells])
    labels = {cell: cell.title + _spelled(cell.common, common) for cell in cells}
    for alike in _sharing_a_label(labels):
        names = _differing([cell.settings for cell in alike])
        chosen = {name for cell in alike for name in cell.sweep.plan.setups[cell.trials[0].method].changed}
        names = [name for name in names if name in chosen] or names
        for cell in alike:
            labels[cell] += _spelled(cell.settings, names[:_MAX_DIFFERENCES])
    for alike in _sharing_a_label(labels):
        hidden = [cell.unseen | {"settings": digest(cell.settings)[:6]} for cell in alike]
        for cell, description in zip(alike, hidden, strict=True):
            labels[cell] += _spelled(description, _differing(hidden))
    return labels


class Catalogue:
    """A trial has one run however many sweeps list it. Its largest cell names it, and of equals the latest."""

    def __init__(self, sweeps: Sequence[Sweep]) -> None:
        """`sweeps` come the oldest first."""
        self.sweeps: dict[str, list[Sweep]] = defaultdict(list)  # by key
        self.cells: dict[str, list[Cell]] = defaultdict(list)  # by key, in rising rank
        self.entries: dict[str, list[Entry]] = {}  # by key: several where a sweep has variants with equal settings
        for sweep in sweeps:
            for key in dict.fromkeys(trial.key for trial in sweep.plan.trials):
                self.sweeps[key].append(sweep)
        cells = [cell for sweep in sweeps for cell in _cells(sweep)]
        for cell in sorted(cells, key=lambda cell: (len(cell.trials), cell.sweep.last_run)):
            for trial in cell.trials:
                self.cells[trial.key].append(cell)
                variants = [entry for entry in self.entries.get(trial.key, ()) if entry.cell.sweep is cell.sweep]
                self.entries[trial.key] = [*variants, Entry(trial, cell)]
        naming = dict.fromkeys(entry.cell for entries in self.entries.values() for entry in entries)
        self.labels = group_labels(list(naming))

    def peers(self, keys: Iterable[str]) -> set[str]:
        """The trials that share a cell with any of these."""
        cells = {cell for key in keys for cell in self.cells.get(key, ())}
        return {trial.key for cell in cells for trial in cell.trials}

    def tags(self, entry: Entry) -> dict[str, str | None]:
        sweeps = self.sweeps[entry.trial.key]
        return {
            "group": self.labels[entry.cell][:4000],
            "sweep": sweeps[0].id,
            "sweeps": " ".join(sweep.id for sweep in sweeps[-_MAX_SWEEPS:]),
            "mlflow.source.git.commit": sweeps[0].commit,
        }
