"""`halrp predictions`: what stored trials say of each test image, and their confusion matrices."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from halrp.errors import InputError
from pipeline.actions.context import chosen_store, local_config
from pipeline.actions.models.choice import Choice, check_own_code
from pipeline.config.loading import find_file, validate
from pipeline.config.schema import Config
from pipeline.config.setups import model_name, variants
from pipeline.console import console
from pipeline.data.benchmarks import load_benchmark
from pipeline.experiment import Experiment, streams
from pipeline.plan import Trial
from pipeline.report.confusion import confusion, render_confusion
from pipeline.report.text import spreadsheet
from pipeline.results.outputs import Output
from pipeline.results.schemas import TEXT, TRIAL
from pipeline.results.tables import as_parquet
from pipeline.store.sweeps import Sweep
from pipeline.store.trials import Store
from pipeline.worker.predictions import predict_tests

MAX_ROWS = 20_000_000
MAX_CSV_ROWS = 1_000_000  # what a spreadsheet opens
PAGE = "confusion.html"
_CSV = "predictions.csv"
_FILES = ("predictions.parquet", _CSV, "confusion.parquet", PAGE)


def _chosen_trials(store: Store, choice: Choice) -> tuple[Sweep, list[Trial]]:
    """Those with a model, in the latest sweep that has any that match."""
    sweeps = sorted(store.sweeps(), key=lambda sweep: -sweep.last_run)
    if not sweeps:
        raise InputError(f"{store.files.location} holds no sweep. Name another store with --store.")
    listings = choice.listings(sweeps)
    sweep = next(sweep for sweep in sweeps if sweep.id == listings[0].sweep_id)
    trials: list[Trial] = [listing for listing in listings if listing.sweep_id == sweep.id]
    kept = {result.key for result in store.results({trial.key for trial in trials}) if result and result.model}
    if not kept:
        raise InputError(f"No such trial of sweep {sweep.id} has finished and kept its model: see run.keep_models.")
    with_model = [trial for trial in trials if trial.key in kept]
    if len(with_model) < len(trials):
        console.print(f"{len(trials) - len(with_model)} trials have no model in the store, and are left out.")
    return sweep, with_model


def _check_code(sweep: Sweep, trials: list[Trial], choice: Choice) -> None:
    """The user names their code again, in the options or in params.yaml."""
    named = {choice.model, choice.method_class}
    if find_file(None):
        config = local_config()
        named |= {model_name(config), *(method for method, _ in variants(config).values())}
    model = sweep.plan.model.name
    for method in {sweep.plan.setups[trial.method].method for trial in trials}:
        known = Choice(model=model if model in named else None, method_class=method if method in named else None)
        check_own_code(known, model, method)


def _config_of(sweep: Sweep) -> Config:
    """Release 0.1 recorded no settings, so for its sweeps params.yaml says where the data is."""
    config = validate(sweep.settings) if sweep.settings else local_config()
    seeds = sorted({trial.seed for trial in sweep.plan.trials})
    fractions = sorted({trial.fraction for trial in sweep.plan.trials})
    grid = config.sweep.model_copy(update={"seeds": seeds, "fractions": fractions})
    return config.model_copy(update={"model": sweep.plan.model.name, "sweep": grid})


def _reopened(sweep: Sweep, store: Store) -> Experiment:
    config = _config_of(sweep)
    prepared = load_benchmark(config.data, config.model, config.sweep.scenario)
    digests = {name: source.digest for name, source in prepared.sources.items()}
    same_tasks = [task.labels for task in prepared.tasks] == [task.labels for task in sweep.plan.tasks]
    if digests != sweep.plan.sources or not same_tasks:
        raise InputError(f"The data has changed since sweep {sweep.id} ran, so its test images are no longer known.")
    return Experiment(config, sweep.plan, prepared, streams(config, prepared), store)


def _tables(experiment: Experiment, trials: list[Trial], device: str) -> Iterator[pa.Table]:
    """One for each trial and task."""
    plan = experiment.plan
    inputs = experiment.inputs()
    files = {name: source.test_names() for name, source in experiment.prepared.sources.items()}
    classes = pa.array([name for task in plan.tasks for name in task.classes], TEXT)
    first_class = np.cumsum([0, *(len(task.classes) for task in plan.tasks)])
    for trial in trials:
        labels = pa.Table.from_pylist([plan.labels(trial)], pa.schema(TRIAL))
        for found in predict_tests(inputs, trial, experiment.store, device):
            names = files[plan.tasks[found.task].source]
            true = first_class[found.task] + found.labels
            predicted = first_class[found.predicted_task] + found.predicted
            count = len(found.rows)
            columns = {
                "task": np.full(count, found.task),
                "row": found.rows.astype(np.int64),
                "image": pa.array([names[row] for row in found.rows], TEXT) if names else pa.nulls(count, TEXT),
                "label": classes.take(true),
                "predicted_task": found.predicted_task.astype(np.int64),
                "predicted": classes.take(predicted),
                "confidence": found.confidence.astype(np.float64),
                "correct": true == predicted,
            }
            table = labels.take(np.zeros(count, np.int64))
            for name, values in columns.items():
                table = table.append_column(name, pa.array(values))
            yield table


def _as_csv(table: pa.Table) -> bytes:
    for index, name in enumerate(table.column_names):
        if table[name].type == TEXT:
            encoded = table[name].combine_chunks().dictionary_encode()
            harmless = pa.array(map(spreadsheet, encoded.dictionary.to_pylist()), TEXT)
            table = table.set_column(index, name, harmless.take(encoded.indices))
    sink = io.BytesIO()
    pyarrow.csv.write_csv(table, sink)
    return sink.getvalue()


def write(choice: Choice, out: str | Path, device: str, force: bool) -> None:
    store = chosen_store(choice.store)
    sweep, trials = _chosen_trials(store, choice)
    rows = len(trials) * sum(sweep.plan.test_counts)
    if rows > MAX_ROWS:
        raise InputError(
            f"{rows:,} predictions are above the limit of {MAX_ROWS:,}. "
            "Choose fewer trials, with --method, --order, --seed or --fraction."
        )
    _check_code(sweep, trials, choice)
    folder = Output(out, force)
    folder.claim(_FILES)
    predictions = pa.concat_tables(_tables(_reopened(sweep, store), trials, device))
    counts = confusion(predictions)
    contents = as_parquet({"predictions": predictions, "confusion": counts})
    contents[PAGE] = render_confusion(counts, sweep.plan)
    if len(predictions) <= MAX_CSV_ROWS:
        contents[_CSV] = _as_csv(predictions)
    folder.write(contents, outdated=_FILES)
    console.print(f"{len(predictions):,} predictions of {len(trials)} trials of sweep {sweep.id}: {folder.location}")
    console.print(f"Confusion matrices: {folder.location}/{PAGE}")
