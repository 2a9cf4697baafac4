"""Find the results that only a change of code keeps from standing for a plan's trials."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from pipeline.digests.code import PROJECT
from pipeline.digests.content import digest
from pipeline.plan import Plan, Setup, Trial
from pipeline.store.results import Result, Reuse
from pipeline.store.trials import Store

# What trials did before a setting existed, where that is not what the recipes now choose.
FORMER_VALUES = {"running_statistics": "lagging"}
_SPEED_ONLY = {"cuda_graphs"}
_UNKNOWN_FILES = "halrp itself (the earlier release did not record which files)"
_MODEL_CODE = ("halrp/models/", "halrp/checkpoints/")


def changed_files(old: Plan, old_code: str, new: Plan, new_code: str) -> list[str]:
    if old_code == new_code:
        return []
    if old_code not in old.files or new_code not in new.files:
        return [_UNKNOWN_FILES]
    return sorted({name for name, _ in old.files[old_code].items() ^ new.files[new_code].items()})


def _former_settings(old: Setup, new: Setup) -> dict[str, Any] | None:
    """The values that `old` ran with and `new` does not have; None if the two are different methods or settings.

    A setting that only one of them knows came or went with the code, unless the user chose its value.
    """
    before = old.recipe | old.settings
    now = new.recipe | new.settings
    common = before.keys() & now.keys()
    if old.method != new.method or any(digest(before[name]) != digest(now[name]) for name in common - _SPEED_ONLY):
        return None
    added = now.keys() - common
    former = {name: FORMER_VALUES[name] for name in added & FORMER_VALUES.keys()}
    as_before = {name for name, value in former.items() if now[name] == value}
    if (added - as_before) & new.changed.keys() or old.changed.keys() - common:
        return None
    return {name: value for name, value in former.items() if name not in as_before}


def _conditions(plan: Plan) -> list[Any]:
    model = plan.model
    return [plan.seeding, plan.scenario, model.identity()["name"], model.shape, model.pretrained, model.weights]


def _common_changes(old: Plan, new: Plan) -> list[str] | None:
    """Those that reach all methods. None if the two plans differ in more than code."""
    if _conditions(old) != _conditions(new):
        return None
    changes = changed_files(old, old.model.code, new, new.model.code)
    if old.model.structure not in ("", new.model.structure):
        shared = old.libraries.keys() & new.libraries.keys()
        upgraded = sorted(name for name in shared if old.libraries[name] != new.libraries[name])
        builders = [name for name in changes if name.startswith(_MODEL_CODE) or name.split("/")[0] not in PROJECT]
        if not upgraded and not builders:  # so it has read something else from a file
            return None
        changes += [*upgraded, "the built model's layers or attributes"]
    return changes + changed_files(old, old.scoring, new, new.scoring)


def _stream(plan: Plan, trial: Trial) -> tuple[Any, ...]:
    return plan.orders[trial.order], trial.seed, tuple(plan.split(trial).digests)


def _predecessors(old: Plan, new: Plan, trials: list[Trial]) -> Iterator[tuple[Trial, Reuse]]:
    """For each of `trials`, those of `old` that have the same data, order, seed, settings and weights."""
    common = _common_changes(old, new)
    if common is None:
        return
    keys = {(trial.method, _stream(old, trial)): trial.key for trial in old.trials}
    by_variant: dict[str, list[Trial]] = {}
    for trial in trials:
        by_variant.setdefault(trial.method, []).append(trial)

    for variant, members in by_variant.items():
        setup = new.setups[variant]
        for name, former in old.setups.items():
            settings = _former_settings(former, setup)
            if settings is None:
                continue
            changes = sorted({*common, *changed_files(old, former.code, new, setup.code)})
            code = digest(former.code, old.model.to_json())
            for trial in members:
                key = keys.get((name, _stream(new, trial)), trial.key)
                if key != trial.key:
                    yield trial, Reuse(key, code, changes or ["the list of settings"], settings)


def find_outdated(
    plan: Plan, store: Store, trials: list[Trial], is_unfit: Callable[[Trial, Result], bool]
) -> dict[Trial, Reuse]:
    """Those of `trials` that the store has from other code, each from the sweep that ran last."""
    found: dict[Trial, Reuse] = {}
    sweeps = sorted(store.sweeps(), key=lambda sweep: -sweep.last_run) if trials else []
    for sweep in sweeps:
        pairs = list(_predecessors(sweep.plan, plan, [trial for trial in trials if trial not in found]))
        for (trial, reuse), result in zip(pairs, store.results(reuse.key for _, reuse in pairs), strict=True):
            if result and not is_unfit(trial, result) and not _contradicts(result, plan.setups[trial.method]):
                found.setdefault(trial, reuse)
    return found


def _contradicts(result: Result, setup: Setup) -> bool:
    """Whether a result that was itself reused ran with another value than the user now asks for."""
    former: Mapping[str, Any] = result.reused.settings if result.reused else {}
    return any(setup.changed.get(name, value) != value for name, value in former.items())


def adopt(plan: Plan, store: Store, trial: Trial, reuse: Reuse) -> None:
    """Store the result that `reuse` names as that of `trial`. The two share their model's files."""
    result = store.result(reuse.key)
    if result is None:  # it has just been removed
        return
    if earlier := result.reused:
        changes = sorted({*earlier.changes, *reuse.changes})
        reuse = replace(earlier, changes=changes, settings=earlier.settings | reuse.settings)
    adopted = replace(
        result,
        key=trial.key,
        labels=plan.labels(trial),
        setup=asdict(plan.setups[trial.method]),
        network=plan.model.to_json(),
        scoring=plan.scoring,
        reused=reuse,
    )
    store.finish(adopted, replacing=result)
