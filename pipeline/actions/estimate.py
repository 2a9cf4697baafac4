"""`--dry-run`: the trials left to train, with their time and storage estimated from a short pilot of each method."""

import time
from dataclasses import dataclass, replace

import torch

from pipeline.console import console, duration, print_table, size
from pipeline.experiment import Experiment
from pipeline.plan import Trial
from pipeline.worker.tasks import TaskData, build_method
from pipeline.worker.trial import Inputs

PILOT_BATCHES = 2
PILOT_EPOCHS = (1, 1, 3)  # the first run pays for loading libraries, and is dropped


@dataclass(frozen=True)
class Rates:
    """Of a later task."""

    fixed_seconds: float
    seconds_per_example: float  # per epoch
    seconds_per_score: float  # per example
    rescores: bool
    first_bytes: int
    later_bytes: int


def _pilot(inputs: Inputs, trial: Trial, device: str) -> Rates:
    setup, order = inputs.plan.setups[trial.method], inputs.plan.orders[trial.order]
    count = PILOT_BATCHES * setup.recipe["batch_size"]

    def shrunk(data: TaskData) -> TaskData:
        return replace(
            data, rows={split: rows[:: max(1, len(rows) // count)][:count] for split, rows in data.rows.items()}
        )

    tasks, seconds = [shrunk(data) for data in inputs.tasks(trial)[:2]], []
    for epochs in PILOT_EPOCHS:
        scale = epochs / setup.recipe["epochs"]
        # Phases that a method counts in epochs of its own shrink with the recipe's.
        settings = {k: v * scale if k.endswith("_epochs") and v else v for k, v in setup.settings.items()}
        short = replace(setup, recipe=setup.recipe | {"epochs": epochs, "min_epoch": 0}, settings=settings)
        method, sizes = build_method(short, inputs.plan.model, trial.seed, device), []
        method.stream = [data.task(order, "task") for data in tasks]
        start = time.perf_counter()
        for task in method.stream:
            method.step(task)
            sizes.append(method.size().learning_bytes)
        seconds.append((time.perf_counter() - start) / len(tasks))
    start = time.perf_counter()
    tasks[-1].score(method)
    scored = len(tasks[-1].rows["test"]) + len(tasks[-1].rows["val"])
    per_score, examples = (time.perf_counter() - start) / scored, len(tasks[-1].rows["train"])
    per_epoch = max(seconds[2] - seconds[1], seconds[2] / 10) / (PILOT_EPOCHS[2] - PILOT_EPOCHS[1])
    fixed = max(0.0, seconds[1] - per_epoch * PILOT_EPOCHS[1])
    return Rates(fixed, per_epoch / examples, per_score, method.forgets, sizes[0], sizes[-1] - sizes[0])


def _seconds(inputs: Inputs, trial: Trial, rates: Rates) -> float:
    tasks = inputs.tasks(trial)
    scored = sum(
        (len(data.rows["test"]) + len(data.rows["val"])) * (len(tasks) - position if rates.rescores else 1)
        for position, data in enumerate(tasks)
    )
    training = len(tasks) * rates.fixed_seconds + inputs.plan.work(trial) * rates.seconds_per_example
    return training + scored * rates.seconds_per_score


def dry_run(experiment: Experiment) -> None:
    """Writes nothing to the store, and starts no Ray."""
    left, run, inputs = experiment.left(), experiment.config.run, experiment.inputs()
    experiment.describe(left)
    if not left:
        return
    device = "cuda" if run.device != "cpu" and torch.cuda.is_available() else "cpu"
    torch.set_num_threads(max(1, int(run.cpus_per_trial or 1)))
    largest = {trial.method: trial for trial in sorted(left, key=inputs.plan.work)}
    rates = {name: _pilot(inputs, trial, device) for name, trial in largest.items()}
    seconds = [_seconds(inputs, trial, rates[trial.method]) for trial in left]
    kept = [experiment.keeps_model(trial) for trial in left]
    later = len(inputs.plan.tasks) - 1
    stored = [
        keep * (rates[t.method].first_bytes + later * rates[t.method].later_bytes)
        for t, keep in zip(left, kept, strict=True)
    ]
    rows = [[t.key[:8], str(t), duration(s), size(b)] for t, s, b in zip(left, seconds, stored, strict=True)]
    print_table(["key", "trial", "time", "model"], rows, text_columns=2)
    console.print(
        f"About {duration(sum(seconds))} for one worker on this machine's {device.upper()}, divided among the workers, "
        f"and {size(sum(stored))} of models. Work and tensors that trials share make both smaller."
    )
