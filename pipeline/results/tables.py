"""The per-trial Parquet tables."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from halrp import metrics
from halrp.errors import InputError
from pipeline.config.orders import spelled
from pipeline.digests.content import digest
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
        **{"code": _TEXT, "data": _TEXT, "sequence": _TEXT},
    },
}
_TASKS = pa.schema(
    {"benchmark": _TEXT, "task": _INT, "source": _TEXT, "classes": pa.list_(_TEXT), "transform": _TEXT}
    | {"test_count": _INT, "source_digest": _TEXT}
)
_SCHEMAS = {name: pa.schema(TRIAL | columns) for name, columns in COLUMNS.items()} | {"tasks": _TASKS}
PER_TRIAL = tuple(_SCHEMAS)  # the tables that `evaluate` gives
_TRIALS_PER_CHUNK = 500


def _rows(steps: list[Record], definition: tuple[str, ...]) -> Iterator[tuple[str, tuple[Any, ...]]]:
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
    shared_gpu = any(0 < step["gpu_share"] < 1 for step in steps)
    yield "trials", (*scores_and_size, *totals, *hardware, shared_gpu, *definition)


def _chunk(plan: Plan, trials: list[Trial], results: Iterator[Record | None]) -> Tables:
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in COLUMNS}
    owners: dict[str, list[int]] = {name: [] for name in COLUMNS}
    settings = {name: _settings(plan, name) for name in plan.setups}
    for index, (trial, result) in enumerate(zip(trials, results, strict=False)):
        if result is None:
            raise SweepError(f"The store has no result for {trial} [{trial.key[:8]}].")
        data, sequence = digest(plan.split(trial).digests), spelled(plan.orders[trial.order])
        for name, row in _rows(result["steps"], (*settings[trial.method], data, sequence)):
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


def _settings(plan: Plan, variant: str) -> tuple[str, str, str]:
    """As JSON, all settings and those that the user changed in the recipe; then a digest of code and weights."""
    setup = plan.setups[variant]
    common = {"implementation": setup.method, "pretrained": plan.model.pretrained, "n_tasks": len(plan.tasks)}
    common |= {"first_task_decides": True} if setup.first_task_decides else {}
    settings = json.dumps(setup.recipe | setup.settings | common, sort_keys=True)
    return settings, json.dumps(setup.changed, sort_keys=True), digest(setup.code, asdict(plan.model))


def _tasks(plan: Plan) -> pa.Table:
    rows = [
        {"benchmark": plan.benchmark, "task": index, "source": task.source, "classes": task.classes}
        | {"transform": json.dumps(task.transform, sort_keys=True), "test_count": plan.test_counts[index]}
        | {"source_digest": plan.sources[task.source]}
        for index, task in enumerate(plan.tasks)
    ]
    return pa.Table.from_pylist(rows, _TASKS)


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


def _checked(table: pa.Table, name: str, path: str) -> pa.Table:
    """With exactly the columns that this version writes, so that tables from anywhere can be joined."""
    version = (table.schema.metadata or {}).get(b"halrp_format", FORMAT.encode()).decode(errors="replace")
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, and this version of halrp reads format {FORMAT}.")
    if (schema := _SCHEMAS.get(name)) is None:
        return table
    if missing := [column for column in schema.names if column not in table.column_names]:
        raise InputError(f"{path} lacks the columns {', '.join(missing)}. Run its sweep again to write it anew.")
    return table.select(schema.names).cast(schema)


def read_tables(files: Files, *names: str) -> Tables:
    tables = {}
    for name in names:
        path = f"{files.location}/{name}.parquet"
        if (data := files.read(f"{name}.parquet")) is None:
            raise InputError(f"{files.location} has no {name}.parquet.")
        try:
            tables[name] = _checked(pq.ParquetFile(pa.BufferReader(data)).read(), name, path)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read: {error}") from error
    return tables
