"""What the store says of its sweeps, and bringing MLflow up to that."""

from collections import Counter
from datetime import datetime

from halrp.errors import InputError
from pipeline.console import console, print_table, redact
from pipeline.plan import Plan
from pipeline.store.trials import Store

STATES = ("done", "running", "failed", "left")


def _sweeps(store: Store) -> list[tuple[float, Plan]]:
    if not (sweeps := store.sweeps()):
        raise InputError(f"{store.files.location} holds no sweep. Name another store with --store.")
    return sweeps


def print_status(store: Store, every_trial: bool) -> None:
    sweeps, failures = _sweeps(store), store.failures()
    running = {key: steps for driver in store.live() for key, steps in driver.items()}
    done = store.finished(trial.key for _, plan in sweeps for trial in plan.trials)

    def state(key: str) -> str:
        return "done" if key in done else "running" if key in running else "failed" if key in failures else "left"

    rows, lines = [], {}
    for started, plan in sweeps:
        counts = Counter(state(trial.key) for trial in plan.trials)
        when = f"{datetime.fromtimestamp(started):%Y-%m-%d %H:%M}"
        rows.append([plan.name, plan.benchmark, when, *(str(counts[name]) for name in STATES)])
        for trial in plan.trials:
            notes = {
                "running": f": {running.get(trial.key)}/{len(plan.tasks)} tasks",
                "failed": f": {failures.get(trial.key)}",
            }
            if (now := state(trial.key)) in notes or every_trial:
                lines[trial.key] = f"{now:8}{trial.key[:8]}  {plan.name}: {trial}{notes.get(now, '')}"
    print_table(["sweep", "benchmark", "started", *STATES], rows, text_columns=3)
    for line in lines.values():
        console.print(line)


def sync(store: Store, uri: str) -> None:
    from pipeline.tracking.mirror import Mirror

    by_name: dict[str, list[Plan]] = {}
    for _, plan in _sweeps(store):
        by_name.setdefault(plan.name, []).append(plan)
    for name, plans in by_name.items():
        try:
            mirror = Mirror(uri, name, store)
            for plan in plans:
                mirror.write_all(plan, plan.trials)
        except Exception as error:
            raise OSError(redact(f"MLflow at {uri} cannot be written: {error}")) from None
        console.print(redact(f"{name}: {len(mirror.runs)} runs in {uri}"))
