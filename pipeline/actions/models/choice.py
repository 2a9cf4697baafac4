"""Find and open the model that a command's options point to: a saved file, or a finished trial in the store."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from halrp.errors import InputError
from halrp.learner import Learner
from halrp.registry import is_own
from halrp.storage import saving
from pipeline.actions.context import chosen_store, local_config
from pipeline.config.loading import find_file
from pipeline.experiment import recorded_settings
from pipeline.plan import Plan, Trial
from pipeline.results.learners import saved_form
from pipeline.store.selection import Listing, listings_of, select
from pipeline.store.sweeps import Sweep
from pipeline.store.trials import Store

_LISTED = 12


@dataclass(frozen=True)
class Choice:
    """A model, as the options name it. `model` and `method_class` are the user's own code, as `module:name`."""

    file: Path | None = None
    store: str | None = None
    trial: str | None = None  # the start of its key
    labels: Mapping[str, Any] = field(default_factory=dict)  # sweep, method, order, seed, fraction; None matches all
    model: str | None = None
    method_class: str | None = None

    def listings(self, sweeps: list[Sweep]) -> list[Listing]:
        filters = {name: [value] for name, value in self.labels.items() if value is not None}
        return select(listings_of(sweeps), [self.trial] if self.trial else [], filters)


def _is_of_params_file(sweep: Sweep) -> bool:
    try:
        settings = recorded_settings(local_config()) if find_file(None) else {}
    except InputError:  # the file is being edited, which should not stop the use of a model
        return False
    return bool(settings) and settings | {"run": None} == sweep.settings | {"run": None}


def current_sweeps(sweeps: list[Sweep]) -> dict[str, Sweep]:
    """Those that the user most likely means, by what to call them, the likeliest first."""
    latest_first = sorted(sweeps, key=lambda sweep: -sweep.last_run)
    found = {"the sweep that ran last": latest_first[0]}
    of_params = next(filter(_is_of_params_file, latest_first), None)
    return found | ({"the sweep of params.yaml": of_params} if of_params else {})


def _ambiguous(listings: list[Listing]) -> InputError:
    lines = [f"  {each.key[:8]}  sweep {each.sweep_id} ({each.sweep}): {each}" for each in listings[:_LISTED]]
    if len(listings) > _LISTED:
        lines.append("  ...")
    heading = (
        f"{len(listings)} trials match. "
        "Choose one with --trial KEY, or with --sweep, --method, --order, --seed and --fraction:"
    )
    return InputError("\n".join([heading, *lines]))


def find_trial(store: Store, choice: Choice, sweeps: list[Sweep]) -> tuple[Plan, Trial]:
    """Class names are not part of a key, so the latest sweep that has the trial names them."""
    sweeps = sorted(sweeps, key=lambda sweep: sweep.last_run)
    if not sweeps:
        raise InputError(f"{store.files.location} holds no sweep. Name a store with --store, or a model with --file.")
    listings = choice.listings(sweeps)
    finished = [result for result in store.results({each.key for each in listings}) if result]
    keys = {result.key for result in finished if result.model} or {result.key for result in finished[:1]}
    if not keys:
        raise InputError(f"{store.files.location} has no such finished trial. `halrp status --trials` lists them.")
    listings = [each for each in listings if each.key in keys]
    candidates = list({each.key: each for each in listings}.values())
    if len(candidates) > 1:
        for name, sweep in current_sweeps(sweeps).items():
            own = {each.key: each for each in listings if each.sweep_id == sweep.id}
            if len(own) == 1:
                candidates = list(own.values())
                print(f"Using trial {candidates[0].key[:8]} ({candidates[0]}) of {name}, {sweep.id}.", file=sys.stderr)
                break
        else:
            raise _ambiguous(candidates[::-1])
    return next(sweep.plan for sweep in sweeps if sweep.id == candidates[0].sweep_id), candidates[0]


def check_own_code(choice: Choice, model: str, method: str) -> None:
    """Only what the user names is imported, and never what a file or a store does."""
    needed = {"--model": (choice.model, model), "--method-class": (choice.method_class, method)}
    missing = [f"{option} {name!r}" for option, (given, name) in needed.items() if not given and is_own(str(name))]
    if missing:
        raise InputError(
            "It was trained with code that is not part of halrp, and loading never imports what a file names. "
            f"If that code is yours, add {' '.join(missing)}"
        )
    if (choice.model or choice.method_class) and str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


def open_learner(choice: Choice, device: str = "cpu", settings: dict[str, Any] | None = None) -> Learner:
    if choice.file:
        options = {"store": choice.store, "trial": choice.trial, **choice.labels}
        given = [name for name, value in options.items() if value is not None]
        if given:
            raise InputError(f"--{given[0]} chooses a stored trial, and cannot go with --file.")
        about, parts = saving.load(choice.file)
    else:
        store = chosen_store(choice.store)
        about, parts = saved_form(store, *find_trial(store, choice, store.sweeps()))
    check_own_code(choice, about.model, about.method)
    return Learner.restore(about, parts, choice.model, choice.method_class, device, settings or {})


def task_names(learner: Learner) -> str:
    return ", ".join(f"{name} ({info.alias})" if info.alias else name for name, info in learner.tasks.items())


def chosen_task(learner: Learner, task: str | None) -> str:
    if task is not None:
        return learner.find(task)
    if len(learner.tasks) > 1:
        raise InputError(f"Say which task with --task: {task_names(learner)}.")
    return next(iter(learner.tasks))


def check_reads_images(learner: Learner, task: str) -> None:
    if not learner.tasks[task].reading:
        raise InputError(f"Task {task!r} was learned from tensors whose preprocessing is not known. Use halrp.Learner.")
