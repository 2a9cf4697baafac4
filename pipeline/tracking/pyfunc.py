"""What `mlflow.pyfunc.load_model` calls. Runs name this module, so it must keep its name."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from halrp.errors import InputError
from halrp.learner import Learner
from halrp.registry import is_own
from pipeline import workspace
from pipeline.results.learners import saved_form
from pipeline.store.trials import Store


class StoredModel:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def get_raw_model(self) -> Learner:
        return self.learner

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        """Probabilities of a task's classes, as `Learner.predict` gives them, or else of all classes of all tasks."""
        if task := (params or {}).get("task"):
            return self.learner.predict(task, data).numpy()
        _, probabilities = self.learner.probabilities(data)
        return probabilities.numpy()


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> StoredModel:
    """Only the `model` and `method` that the user passes are imported, never those that the store names."""
    reference = json.loads(Path(path).read_bytes())
    store = Store(workspace.output(str(model_config["store"] or reference["store"])))
    key = reference["trial"]
    for sweep in sorted(store.sweeps(), key=lambda sweep: -sweep.last_run):
        trial = next((trial for trial in sweep.plan.trials if trial.key == key), None)
        if trial:
            break
    else:
        raise InputError(
            f"{store.files.location} has no trial {key}. If the store has moved, run `halrp sync`, "
            "or pass model_config={'store': its folder or URI}."
        )
    about, parts = saved_form(store, sweep.plan, trial)
    saved = {"model": about.model, "method": about.method}
    if missing := {kind: name for kind, name in saved.items() if is_own(name) and model_config[kind] is None}:
        raise InputError(
            "It was trained with code that is not part of halrp, and loading never imports what a file names. "
            f"If that code is yours, pass model_config={missing}."
        )
    model = model_config["model"]
    method = model_config["method"]
    return StoredModel(Learner.restore(about, parts, model, method, model_config["device"], {}))
