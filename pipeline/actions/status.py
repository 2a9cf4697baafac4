"""`halrp status`: the store's sweeps, what sets them apart, and how far they are."""

from collections import Counter
from datetime import datetime
from typing import Any

from halrp.errors import InputError
from pipeline.console import console, print_table
from pipeline.digests.content import digest
from pipeline.plan import Plan
from pipeline.report.text import printable
from pipeline.results.variants import assignments, differing, flattened
from pipeline.store.sweeps import Sweep
from pipeline.store.trials import Store

STATES = ("done", "running", "failed", "left")
_DIGITS = 6  # of a digest


def _planned_settings(plan: Plan) -> dict[str, Any]:
    """As far as a plan tells them. Release 0.1 recorded nothing else."""
    grid = {
        "methods": list(plan.setups),
        "orders": list(plan.orders),
        "seeds": list(dict.fromkeys(trial.seed for trial in plan.trials)),
        "fractions": list(dict.fromkeys(trial.fraction for trial in plan.trials)),
        "seeding": plan.seeding,
        "scenario": plan.scenario,
    }
    changes = {name: setup.changed for name, setup in plan.setups.items()}
    return {"sweep": grid, "train": {"recipe": plan.recipe}, "methods": changes, "pretrained": plan.model.pretrained}


def _settings(sweep: Sweep) -> dict[str, Any]:
    """By dotted key: those that can change a result, and have no column of their own."""
    settings = flattened(sweep.settings or _planned_settings(sweep.plan))
    settings |= {"model": sweep.plan.model.name, "data.tasks": len(sweep.plan.tasks)}
    elsewhere = ("name", "data.benchmark", "data.root")
    shown = {key: value for key, value in settings.items() if key not in elsewhere and not key.startswith("run.")}
    return {key: value for key, value in shown.items() if value is not None}


def _contents(plan: Plan) -> dict[str, str]:
    code = digest(plan.model.code, [setup.code for setup in plan.setups.values()], plan.scoring)
    digests = {"code": code, "weights": plan.model.weights, "data": digest(plan.sources, plan.to_json()["splits"])}
    return {name: value[:_DIGITS] for name, value in digests.items()}


def what_sets_apart(sweeps: list[Sweep]) -> list[str]:
    """For each, its settings that not all sweeps share. Where those are equal, digests of what else differs."""
    settings = [_settings(sweep) for sweep in sweeps]
    keys = differing(settings)
    labels = [assignments(own, keys) for own in settings]
    twins: dict[tuple[str, ...], list[int]] = {}
    for index, (sweep, label) in enumerate(zip(sweeps, labels, strict=True)):
        twins.setdefault((sweep.plan.name, sweep.plan.benchmark, *label), []).append(index)
    for indices in twins.values():
        contents = [_contents(sweeps[index].plan) for index in indices] if len(indices) > 1 else []
        for index, own in zip(indices, contents, strict=False):
            labels[index] += assignments(own, differing(contents))
    return [printable(" ".join(label)) for label in labels]


def print_status(store: Store, every_trial: bool, only: str | None = None) -> None:
    sweeps = store.sweeps()
    if not sweeps:
        raise InputError(f"{store.files.location} holds no sweep. Name another store with --store.")
    labels = dict(zip((sweep.id for sweep in sweeps), what_sets_apart(sweeps), strict=True))
    if only:
        sweeps = [store.sweep(only)]
    failures = store.failures()
    running = {key: steps for driver in store.live() for key, steps in driver.items()}
    done = store.finished(trial.key for sweep in sweeps for trial in sweep.plan.trials)
    states = dict.fromkeys(failures, "failed") | dict.fromkeys(running, "running") | dict.fromkeys(done, "done")

    rows = []
    lines = {}
    for sweep in sweeps:
        plan = sweep.plan
        counts = Counter(states.get(trial.key, "left") for trial in plan.trials)
        started = f"{datetime.fromtimestamp(sweep.started):%Y-%m-%d %H:%M}"
        counted = [str(counts[state]) for state in STATES]
        rows.append([sweep.id, plan.name, plan.benchmark, started, *counted, sweep.commit or "-", labels[sweep.id]])
        for trial in plan.trials:
            state = states.get(trial.key, "left")
            line = f"{state:8}{trial.key[:8]}  {plan.name}: {trial}"
            if state == "running":
                lines[trial.key] = f"{line}: {running[trial.key]}/{len(plan.tasks)} tasks"
            elif state == "failed":
                lines[trial.key] = f"{line}: {failures[trial.key]}"
            elif every_trial:
                lines[trial.key] = line
    header = ["id", "sweep", "benchmark", "started", *STATES, "commit", "what sets it apart"]
    print_table(header, rows, text_columns=len(header))
    if only:
        recorded = flattened(sweeps[0].settings or _planned_settings(sweeps[0].plan))
        console.print("Settings: " + printable(" ".join(assignments(recorded, recorded))))
    for line in lines.values():
        console.print(line)
