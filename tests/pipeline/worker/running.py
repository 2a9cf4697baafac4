"""Plan small sweeps, and run their trials without Ray."""

import importlib
import sys
from pathlib import Path

from pipeline.config.loading import validate
from pipeline.experiment import Experiment
from pipeline.store.trials import Store
from pipeline.worker.sharing import loaded_code
from pipeline.worker.trial import Placement, TrialRun


def experiment(methods="halrp", orders="A", seeding="task", tasks=3, config=None, **more):
    sweep = {"methods": methods, "orders": orders, "seeds": 0, "fractions": 0.02, "seeding": seeding}
    return Experiment.create(validate({"data": {"tasks": tasks}, "sweep": sweep} | (config or {}) | more))


def train(sweep, store=".store", trial=None, until=None, keep=True, threads=1):
    """The trial's result, or else the steps that were done."""
    trial = trial or sweep.plan.trials[0]
    store = store if isinstance(store, Store) else Store(store)
    steps = list(TrialRun(sweep.inputs(), trial, store, Placement(threads=threads)).run(keep, until))
    return store.result(trial.key) or steps


def train_all(sweep, keep=True):
    sweep.store.add_sweep(sweep.plan)
    return [train(sweep, sweep.store, trial, keep=keep) for trial in sweep.plan.trials]


def outcome(result):
    """All but timings; `model` holds the digest of every tensor."""
    names = "accuracy", "val_accuracy", "ranks", "history", "scalars", "updates", "increment"
    return result.model, [[getattr(step, name) for name in names] for step in result.steps]


def write_module(name, source):
    """Write or edit a user's module, and forget the old one as a new process would."""
    Path(f"{name}.py").write_text(source)
    for compiled in Path("__pycache__").glob(f"{name}.*"):
        compiled.unlink()
    sys.modules.pop(name, None)
    importlib.invalidate_caches()
    loaded_code.cache_clear()


def watch(monkeypatch, owner, name):
    """The list that the arguments of each call to a function are added to."""
    calls = []
    function = getattr(owner, name)

    def watched(*arguments, **keywords):
        calls.append(arguments)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, watched)
    return calls
