"""What a plan still needs from workers, and why."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from pipeline.digests.content import digest
from pipeline.plan import Plan, Trial
from pipeline.store.results import Result, Reuse
from pipeline.store.reuse import adopt, changed_files, find_outdated
from pipeline.store.trials import Store

_LISTED_FILES = 12

Lack = Literal["result", "model", "scores"]


@dataclass
class Backlog:
    plan: Plan
    store: Store
    reuse: bool  # whether results that a change of code outdated are kept
    lacks: dict[Trial, Lack] = field(default_factory=dict)  # variants with equal settings share a key: one stands here
    outdated: dict[Trial, Reuse] = field(default_factory=dict)

    @property
    def trials(self) -> list[Trial]:
        """Those to hand to workers."""
        return [trial for trial in self.lacks if not (self.reuse and trial in self.outdated)]

    def notes(self) -> list[str]:
        """Why work that was done before is done again, or is kept although its code has changed."""
        notes = []
        lost = [trial for trial, lack in self.lacks.items() if lack == "model"]
        rescored = [reuse for trial, reuse in self.outdated.items() if self.lacks[trial] == "scores"]
        retrained = [reuse for trial, reuse in self.outdated.items() if self.lacks[trial] == "result"]
        if lost:
            notes.append(f"Files of the models of {_count(lost)} are lost. They are trained again.")
        if self.reuse and self.outdated:
            kept = list(self.outdated.values())
            notes.append(f"--reuse keeps {_count(kept)} from before changes to {_changes(kept)}.")
            settings = sorted({f"{name}={value}" for reuse in kept for name, value in reuse.settings.items()})
            if settings:
                notes.append(f"They ran with {', '.join(settings)}, which trials that are trained now do not.")
            return notes
        if retrained:
            notes.append(
                f"A change of code outdates {_count(retrained)} in the store: {_changes(retrained)}. "
                "They are trained again, unless `halrp run --reuse` keeps them."
            )
        if rescored:
            notes.append(
                f"A change of code outdates the scores of {_count(rescored)}: {_changes(rescored)}. "
                "They are scored again from their models, and trained again only where those cannot give every score."
            )
        return notes

    def keep_reused(self) -> None:
        """Store the results that are kept under their new keys. From then on they stand, with or without `reuse`."""
        if self.reuse:
            for trial, reuse in self.outdated.items():
                adopt(self.plan, self.store, trial, reuse)


def _count(trials: list[Trial] | list[Reuse]) -> str:
    return "1 trial" if len(trials) == 1 else f"{len(trials)} trials"


def _changes(reuses: Iterable[Reuse]) -> str:
    names = sorted({name for reuse in reuses for name in reuse.changes})
    more = f" and {len(names) - _LISTED_FILES} more" if len(names) > _LISTED_FILES else ""
    return ", ".join(names[:_LISTED_FILES]) + more


def _scoring_changes(plan: Plan, store: Store) -> dict[str, list[str]]:
    """By the digest of each earlier sweep's scoring code."""
    return {
        sweep.plan.scoring: changed_files(sweep.plan, sweep.plan.scoring, plan, plan.scoring)
        for sweep in store.sweeps()
    }


def find_backlog(
    plan: Plan, store: Store, keeps_model: Callable[[Trial], bool] = lambda trial: True, reuse: bool = False
) -> Backlog:
    """Writes nothing. A lost model counts only for the trials whose model is to be kept."""
    backlog = Backlog(plan, store, reuse)
    trials = list({trial.key: trial for trial in plan.trials}.values())
    kept = {trial.key for trial in plan.trials if keeps_model(trial)}
    present = store.tensor_files()

    def model_is_lost(trial: Trial, result: Result) -> bool:
        return trial.key in kept and not result.model_files() <= present

    scored_by = {}
    for trial, result in zip(trials, store.results(trial.key for trial in trials), strict=True):
        if result is None:
            backlog.lacks[trial] = "result"
        elif model_is_lost(trial, result):
            backlog.lacks[trial] = "model"
        elif result.scoring != plan.scoring:
            backlog.lacks[trial] = "scores"
            scored_by[trial] = result.scoring

    missing = [trial for trial, lack in backlog.lacks.items() if lack == "result"]
    backlog.outdated = find_outdated(plan, store, missing, model_is_lost)
    changes = _scoring_changes(plan, store) if scored_by else {}
    for trial, scoring in scored_by.items():
        code = digest(plan.setups[trial.method].code, plan.model.to_json())
        backlog.outdated[trial] = Reuse(trial.key, code, changes.get(scoring, ["the code that scores"]), {})
    return backlog
