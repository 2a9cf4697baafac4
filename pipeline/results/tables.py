"""The per-trial Parquet tables."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from halrp import metrics
from halrp.errors import InputError
from pipeline.errors import SweepError
from pipeline.plan import Plan, Trial
from pipeline.results.records import accuracy_matrix, val_acc
from pipeline.store.files import Files
from pipeline.store.trials import Record, Store

FORMAT = "1"
Tables = dict[str, pa.Table]

_TEXT, _INT, _REAL = pa.string(), pa.int64(), pa.float64()
GROUP = {"benchmark": _TEXT, "model": _TEXT, "method": _TEXT, "recipe": _TEXT, "seeding": _TEXT, "fraction": _REAL}
TRIAL = {"trial": _TEXT, **GROUP, "order": _TEXT, "seed": _INT}
_SIZES = {"parameters": _INT, "stored_bytes": _INT, "learning_parameters": _INT, "learning_bytes": _INT}
_COSTS = {"seconds": _REAL, "train_seconds": _REAL, "updates": _INT}
_RESOURCES = {
    **{"task": _INT, **_COSTS, "peak_memory_bytes": _INT, "peak_gpu_bytes": _INT, **_SIZES, "increment": _REAL},
    **{"device": _TEXT, "host": _TEXT, "gpu": _TEXT, "gpu_share": _REAL, "threads": _INT},
}
COLUMNS = {
    "accuracy": {"step": _INT, "task": _INT, "position": _INT, "accuracy": _REAL, "val_accuracy": _REAL},
    "ranks": {"task": _INT, "layer": _TEXT, "rank": _INT, "full_rank": _INT},
    "resources": {"step": _INT, **_RESOURCES},
    "trials": {
        **{"acc": _REAL, "val_acc": _REAL, "bwt": _REAL, "increment": _REAL, **_SIZES, **_COSTS},
        **{"device": _TEXT, "device_name": _TEXT, "shared_gpu": pa.bool_(), "settings": _TEXT, "changed": _TEXT},
    },
}
_TRIALS_PER_CHUNK = 500


def _rows(steps: list[Record], settings: tuple[str, str]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """(table, row), with the values in the order of `COLUMNS`."""
    for index, step in enumerate(steps):
        for position, scores in enumerate(zip(step["accuracy"], step["val_accuracy"], strict=True)):
            yield "accuracy", (index, steps[position]["task"], position, *scores)
        for layer, ranks in step["ranks"].items():
            yield "ranks", (step["task"], layer, *ranks)
        yield "resources", (index, *(step[name] for name in _RESOURCES))
    matrix, last = accuracy_matrix(steps), steps[-1]
    scores_and_size = metrics.acc(matrix), val_acc(last), metrics.bwt(matrix), last["increment"]
    totals = *(last[name] for name in _SIZES), *(sum(step[name] for step in steps) for name in _COSTS)
    hardware = ("+".join(sorted({step[name] for step in steps})) for name in ("device", "device_name"))
    yield "trials", (*scores_and_size, *totals, *hardware, any(0 < step["gpu_share"] < 1 for step in steps), *settings)


def _chunk(plan: Plan, trials: list[Trial], results: Iterator[Record | None]) -> Tables:
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in COLUMNS}
    owners: dict[str, list[int]] = {name: [] for name in COLUMNS}
    settings = {name: _settings(plan, name) for name in plan.setups}
    for index, (trial, result) in enumerate(zip(trials, results, strict=False)):
        if result is None:
            raise SweepError(f"The store has no result for {trial} [{trial.key[:8]}].")
        for name, row in _rows(result["steps"], settings[trial.method]):
            rows[name].append(row)
            owners[name].append(index)
    labels = pa.Table.from_pylist([plan.labels(trial) for trial in trials], pa.schema(TRIAL))
    tables = {}
    for name, columns in COLUMNS.items():
        tables[name] = labels.take(pa.array(owners[name], _INT))
        values = zip(*rows[name], strict=True) if rows[name] else [()] * len(columns)
        for (column, kind), cells in zip(columns.items(), values, strict=True):
            tables[name] = tables[name].append_column(column, pa.array(cells, kind))
    return tables


def _settings(plan: Plan, variant: str) -> tuple[str, str]:
    """As JSON: all that sets a group's trials apart from another sweep's, and what the user changed in the recipe."""
    setup = plan.setups[variant]
    common = {"implementation": setup.method, "pretrained": plan.model.pretrained, "n_tasks": len(plan.tasks)}
    return json.dumps(common | setup.recipe | setup.settings, sort_keys=True), json.dumps(setup.changed, sort_keys=True)


def _tasks(plan: Plan) -> pa.Table:
    rows = [
        {"benchmark": plan.benchmark, "task": index, "classes": task.classes, "test_count": plan.test_counts[index]}
        for index, task in enumerate(plan.tasks)
    ]
    return pa.Table.from_pylist(rows)


def evaluate(plan: Plan, store: Store) -> Tables:
    results = store.results(trial.key for trial in plan.trials)
    starts = range(0, len(plan.trials), _TRIALS_PER_CHUNK)
    chunks = [_chunk(plan, plan.trials[start : start + _TRIALS_PER_CHUNK], results) for start in starts]
    return {name: pa.concat_tables(chunk[name] for chunk in chunks) for name in COLUMNS} | {"tasks": _tasks(plan)}


def write_tables(files: Files, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        sink = pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata({"halrp_format": FORMAT}), sink, compression="zstd")
        files.write(f"{name}.parquet", sink.getvalue().to_pybytes(), durable=True)


def read_tables(files: Files, *names: str) -> Tables:
    tables = {}
    for name in names:
        if (data := files.read(f"{name}.parquet")) is None:
            raise InputError(f"{files.location} has no {name}.parquet.")
        try:
            tables[name] = pq.ParquetFile(pa.BufferReader(data)).read()
        except pa.ArrowException as error:
            raise InputError(f"{files.location}/{name}.parquet cannot be read: {error}") from error
    return tables
