"""Open the model that a command's options point to: a saved file, or a finished trial in the store."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halrp.data.pixels import Reading
from halrp.errors import InputError
from halrp.learner import Learner
from halrp.storage import saving
from pipeline.plan import Plan, Trial
from pipeline.results.learners import saved_form
from pipeline.store.trials import Store

_LISTED = 12


@dataclass(frozen=True)
class Selection:
    """What a trial must match. None matches all."""

    trial: str | None = None  # the start of its key
    method: str | None = None
    order: str | None = None
    seed: int | None = None
    fraction: float | None = None

    def matches(self, trial: Trial) -> bool:
        wanted = {key: value for key, value in vars(self).items() if key != "trial" and value is not None}
        same = (str(getattr(trial, key)).casefold() == str(value).casefold() for key, value in wanted.items())
        return trial.key.startswith((self.trial or "").lower()) and all(same)


def _find(store: Store, selection: Selection) -> tuple[Plan, Trial]:
    """Class names are not part of a key, so the latest sweep that has the trial names them."""
    found = {t.key: (plan, t) for _, plan in store.sweeps() for t in plan.trials if selection.matches(t)}
    finished = [result for result in store.results(found) if result]
    keys = [result["key"] for result in finished if result["model"]] or [result["key"] for result in finished[:1]]
    if not keys:
        raise InputError(f"{store.files.location} has no such finished trial. `halrp status --trials` lists them.")
    if len(keys) > 1:
        lines = [f"  {key[:8]}  {found[key][0].name}, {found[key][0].benchmark}: {found[key][1]}" for key in keys]
        heading = f"{len(keys)} trials match. Choose one with --trial KEY, or --method, --order, --seed and --fraction:"
        raise InputError("\n".join([heading, *lines[:_LISTED], *["  ..."] * (len(lines) > _LISTED)]))
    return found[keys[0]]


def open_learner(
    source: Path | tuple[Store, Selection], model: str | None, method: str | None, device: str, settings: dict[str, Any]
) -> Learner:
    """`model` and `method` are the user's own code, as `module:name`. Only what the user names here is imported."""
    about, parts = saving.load(source) if isinstance(source, Path) else saved_form(source[0], *_find(*source))
    needed = {"--model": (model, about.model), "--method-class": (method, about.method)}
    if missing := [f"{option} {name!r}" for option, (given, name) in needed.items() if not given and ":" in str(name)]:
        raise InputError(
            "It was trained with code that is not part of halrp, and loading never imports what a file names. "
            f"If that code is yours, add {' '.join(missing)}"
        )
    if model or method:
        sys.path.insert(0, str(Path.cwd()))
    return Learner.restore(about, parts, model, method, device, settings)


def chosen_task(learner: Learner, task: str | None) -> str:
    if task is None and len(learner.tasks) > 1:
        names = [f"{name} ({info.alias})" if info.alias else name for name, info in learner.tasks.items()]
        raise InputError(f"Say which task with --task: {', '.join(names)}.")
    return next(iter(learner.tasks)) if task is None else learner.find(task)


def reading_of(learner: Learner, task: str) -> Reading:
    if not (fields := learner.tasks[task].reading):
        raise InputError(f"Task {task!r} was learned from tensors whose preprocessing is not known. Use halrp.Learner.")
    return Reading(**fields)
