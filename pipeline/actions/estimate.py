"""`--dry-run`: the trials left to train, with their time and storage estimated from a short pilot of each method."""

import time
from dataclasses import asdict, dataclass, replace

import torch

from halrp.registry import find_method
from halrp.training.hardware import recycled_memory
from pipeline.console import console, duration, print_table, size
from pipeline.experiment import Experiment
from pipeline.plan import Setup, Trial
from pipeline.worker.scoring import scenario_of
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


def _shrunk(data: TaskData, count: int) -> TaskData:
    rows = {split: rows[:: max(1, len(rows) // count)][:count] for split, rows in data.rows.items()}
    return replace(data, rows=rows)


def _shortened(setup: Setup, epochs: float) -> Setup:
    settings = find_method(setup.method).Settings(**setup.settings).scaled(epochs / setup.recipe["epochs"])
    return replace(setup, recipe=setup.recipe | {"epochs": epochs, "min_epoch": 0}, settings=asdict(settings))


def _scored_examples(data: TaskData) -> int:
    return len(data.rows["test"]) + len(data.rows["val"])


@recycled_memory()  # as a worker does
def _pilot(inputs: Inputs, trial: Trial, device: str) -> Rates:
    plan = inputs.plan
    setup = plan.setups[trial.method]
    order = plan.orders[trial.order]
    tasks = [_shrunk(data, PILOT_BATCHES * setup.recipe["batch_size"]) for data in inputs.tasks(trial)[:2]]
    seconds = []
    for epochs in PILOT_EPOCHS:
        method = build_method(_shortened(setup, epochs), plan.model, trial.seed, device, identify=plan.identify)
        method.stream = [data.task(order, "task") for data in tasks]
        sizes = []
        start = time.perf_counter()
        for task in method.stream:
            method.step(task)
            sizes.append(method.size().learning_bytes)
        seconds.append((time.perf_counter() - start) / len(tasks))

    start = time.perf_counter()
    scenario_of(plan).score(method, tasks[-1], tasks)
    per_score = (time.perf_counter() - start) / _scored_examples(tasks[-1])
    per_epoch = max(seconds[2] - seconds[1], seconds[2] / 10) / (PILOT_EPOCHS[2] - PILOT_EPOCHS[1])
    return Rates(
        fixed_seconds=max(0.0, seconds[1] - per_epoch * PILOT_EPOCHS[1]),
        seconds_per_example=per_epoch / len(tasks[-1].rows["train"]),
        seconds_per_score=per_score,
        rescores=not scenario_of(plan).scores_stay(method),
        first_bytes=sizes[0],
        later_bytes=sizes[-1] - sizes[0],
    )


def _seconds(inputs: Inputs, trial: Trial, rates: Rates) -> float:
    tasks = inputs.tasks(trial)
    scored = sum(
        _scored_examples(data) * (len(tasks) - position if rates.rescores else 1) for position, data in enumerate(tasks)
    )
    training = len(tasks) * rates.fixed_seconds + inputs.plan.work(trial) * rates.seconds_per_example
    return training + scored * rates.seconds_per_score


def dry_run(experiment: Experiment) -> None:
    """Writes nothing to the store, and starts no Ray."""
    left = experiment.left()
    experiment.describe(left)
    if not left:
        return
    run = experiment.config.run
    inputs = experiment.inputs()
    device = "cuda" if run.device != "cpu" and torch.cuda.is_available() else "cpu"
    torch.set_num_threads(max(1, int(run.cpus_per_trial or 1)))
    largest = {trial.method: trial for trial in sorted(left, key=inputs.plan.work)}
    rates = {name: _pilot(inputs, trial, device) for name, trial in largest.items()}
    seconds = [_seconds(inputs, trial, rates[trial.method]) for trial in left]
    later = len(inputs.plan.tasks) - 1
    sizes = {name: each.first_bytes + later * each.later_bytes for name, each in rates.items()}
    stored = [sizes[trial.method] if experiment.keeps_model(trial) else 0 for trial in left]
    rows = [[t.key[:8], str(t), duration(s), size(b)] for t, s, b in zip(left, seconds, stored, strict=True)]
    print_table(["key", "trial", "time", "model"], rows, text_columns=2)
    console.print(
        f"About {duration(sum(seconds))} for one worker on this machine's {device.upper()}, divided among the workers, "
        f"and {size(sum(stored))} of models. Work and tensors that trials share make both smaller."
    )
