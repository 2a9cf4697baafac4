"""The per-trial tables: made from the store, and kept as Parquet."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from halrp import metrics
from halrp.errors import InputError
from pipeline.config.orders import spelled
from pipeline.digests.content import digest
from pipeline.plan import Plan, Trial
from pipeline.results import schemas
from pipeline.results.protocol import has_dealt_classes
from pipeline.results.records import accuracy_matrix, average_acc, task_accuracy, val_acc
from pipeline.results.schemas import COLUMNS, SCHEMAS
from pipeline.store.files import Files
from pipeline.store.results import Result, Step
from pipeline.store.trials import Store

FORMAT = "1"
FORMAT_KEY = "halrp_format"
NOT_RUN = "It has not run to its end, or was removed from the store."
_TRIALS_PER_CHUNK = 250

Tables = dict[str, pa.Table]
Row = dict[str, Any]


def _step_rows(steps: list[Step]) -> dict[str, list[tuple[Any, ...]]]:
    """By table, with the values in the order of `COLUMNS`."""
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in COLUMNS}
    for index, step in enumerate(steps):
        for position, scores in enumerate(zip(step.accuracy, step.val_accuracy, task_accuracy(step), strict=True)):
            rows["accuracy"].append((index, steps[position].task, position, *scores))
        rows["ranks"] += [(step.task, layer, *ranks) for layer, ranks in step.ranks.items()]
        rows["resources"].append((index, *(getattr(step, name) for name in schemas.RESOURCES)))
        epochs: Counter[str] = Counter()
        for phase, losses in step.history:
            rows["losses"] += [(index, step.task, phase, *each) for each in enumerate(losses, epochs[phase])]
            epochs[phase] += len(losses)
        logged: Counter[str] = Counter()
        for name, value in step.scalars:
            rows["scalars"].append((index, step.task, name, logged[name], value))
            logged[name] += 1
    return rows


def _determinism_columns(steps: list[Step]) -> Row:
    """Null where a step did not record its kernels, unless another one settles it."""
    kernels = sorted({kernel for step in steps for kernel in step.nondeterministic_kernels or ()})
    if not kernels and any(step.nondeterministic_kernels is None for step in steps):
        return {"nondeterministic": None, "nondeterministic_kernels": None}
    return {"nondeterministic": bool(kernels), "nondeterministic_kernels": ", ".join(kernels)}


def _totals(steps: list[Step]) -> Row:
    matrix = accuracy_matrix(steps)
    last = steps[-1]
    row: Row = {
        "acc": metrics.acc(matrix),
        "val_acc": val_acc(last),
        "bwt": metrics.bwt(matrix),
        "average_acc": average_acc(matrix),
        "task_acc": fmean(task_accuracy(last)),
        "increment": last.increment,
        "shared_gpu": any(0 < step.gpu_share < 1 for step in steps),
    }
    row |= {name: getattr(last, name) for name in schemas.SIZES}
    row |= {name: sum(getattr(step, name) for step in steps) for name in schemas.COSTS}
    row |= {name: "+".join(sorted({getattr(step, name) for step in steps})) for name in ("device", "device_name")}
    return row | _determinism_columns(steps)


def _variant_columns(plan: Plan, variant: str) -> Row:
    setup = plan.setups[variant]
    settings = setup.recipe | setup.settings
    settings |= {"implementation": setup.method, "pretrained": plan.model.pretrained, "n_tasks": len(plan.tasks)}
    if setup.first_task_decides:
        settings["first_task_decides"] = True
    if has_dealt_classes(plan):
        settings["dealt_classes"] = True
    return {
        "settings": json.dumps(settings, sort_keys=True),
        "changed": json.dumps(setup.changed, sort_keys=True),
        "code": digest(setup.code, plan.model.to_json()),
    }


def _reuse_columns(result: Result, settings: str) -> Row:
    """A result that was kept from other code shows the settings that it ran with."""
    if result.reused is None:
        return {"reused": None}
    actual = json.loads(settings) | result.reused.settings
    return {"reused": str(result.reused), "settings": json.dumps(actual, sort_keys=True)}


def _trial_rows(definition: Row, result: Result | None, cause: str) -> dict[str, list[tuple[Any, ...]]]:
    if result is None:
        row = definition | {"cause": cause}
        return {"missing": [tuple(row[column] for column in COLUMNS["missing"])]}
    row = definition | _totals(result.steps) | _reuse_columns(result, definition["settings"])
    return _step_rows(result.steps) | {"trials": [tuple(row[column] for column in COLUMNS["trials"])]}


def _labelled(name: str, labels: pa.Table, by_trial: list[list[tuple[Any, ...]]]) -> pa.Table:
    """The rows of each trial, behind its row of `labels`."""
    owners = [index for index, rows in enumerate(by_trial) for _ in rows]
    table = labels.take(pa.array(owners, schemas.INT))
    rows = list(itertools.chain.from_iterable(by_trial))
    for index, (column, kind) in enumerate(COLUMNS[name].items()):
        table = table.append_column(column, pa.array([row[index] for row in rows], kind))
    return table


def _chunks(plan: Plan, store: Store, unfinished: Mapping[str, str]) -> Iterator[Tables]:
    causes = store.failures() | dict(unfinished)
    sweep = {"sweep": plan.id}
    variants = {name: _variant_columns(plan, name) | sweep for name in plan.setups}

    def rows_of(trial: Trial, result: Result | None) -> dict[str, list[tuple[Any, ...]]]:
        definition = {"data": digest(plan.split(trial).digests), "sequence": spelled(plan.orders[trial.order])}
        current = None if trial.key in unfinished else result
        return _trial_rows(variants[trial.method] | definition, current, causes.get(trial.key, NOT_RUN))

    results = store.results(trial.key for trial in plan.trials)
    for start in range(0, len(plan.trials), _TRIALS_PER_CHUNK):
        trials = plan.trials[start : start + _TRIALS_PER_CHUNK]
        rows = [rows_of(trial, next(results)) for trial in trials]
        labels = pa.Table.from_pylist([plan.labels(trial) for trial in trials], pa.schema(schemas.TRIAL))
        yield {name: _labelled(name, labels, [own.get(name, []) for own in rows]) for name in COLUMNS}


def _tasks(plan: Plan) -> pa.Table:
    rows = [
        {
            "benchmark": plan.benchmark,
            "task": index,
            "source": task.source,
            "classes": task.classes,
            "transform": json.dumps(task.transform, sort_keys=True),
            "test_count": plan.test_counts[index],
            "source_digest": plan.sources[task.source],
            "input": "x".join(map(str, plan.model.shape)),
        }
        for index, task in enumerate(plan.tasks)
    ]
    return pa.Table.from_pylist(rows, SCHEMAS["tasks"])


def evaluate(plan: Plan, store: Store, unfinished: Mapping[str, str] | None = None) -> Tables:
    """The trials that the store lacks go to `missing`, and so do the `unfinished`, which gives causes by key."""
    chunks = list(_chunks(plan, store, unfinished or {}))
    tables = {name: pa.concat_tables(chunk[name] for chunk in chunks) for name in COLUMNS}
    return tables | {"tasks": _tasks(plan)}


def as_parquet(tables: Mapping[str, pa.Table]) -> dict[str, bytes]:
    """By file name."""
    contents = {}
    for name, table in tables.items():
        sink = pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata({FORMAT_KEY: FORMAT}), sink, compression="zstd")
        contents[f"{name}.parquet"] = sink.getvalue().to_pybytes()
    return contents


def write_tables(files: Files, tables: Mapping[str, pa.Table]) -> None:
    for name, data in as_parquet(tables).items():
        files.write(name, data)


def _checked(table: pa.Table, name: str, path: str) -> pa.Table:
    """With exactly the columns that this version writes, so that tables from anywhere can be joined."""
    version = (table.schema.metadata or {}).get(FORMAT_KEY.encode(), FORMAT.encode()).decode(errors="replace")
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, and this version of halrp reads format {FORMAT}.")
    if "method" in table.column_names and "scenario" not in table.column_names:
        table = table.append_column("scenario", pa.repeat("task", len(table)))
    if name not in SCHEMAS:
        return table
    schema = SCHEMAS[name]
    for column in schema.names:
        if column not in table.column_names and column in schemas.LATER_COLUMNS:
            source = schemas.LATER_COLUMNS[column]
            table = table.append_column(column, table[source] if source in table.column_names else pa.nulls(len(table)))
    lacking = [column for column in schema.names if column not in table.column_names]
    if lacking:
        raise InputError(f"{path} lacks the columns {', '.join(lacking)}. Run its sweep again to write it anew.")
    return table.select(schema.names).cast(schema)


def _read_table(files: Files, name: str) -> pa.Table:
    path = f"{files.location}/{name}.parquet"
    data = files.read(f"{name}.parquet")
    if data is None:
        if name in schemas.LATER_TABLES:
            return SCHEMAS[name].empty_table()
        raise InputError(f"{files.location} has no {name}.parquet.")
    try:
        return _checked(pq.ParquetFile(pa.BufferReader(data)).read(), name, path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def read_tables(files: Files, names: Iterable[str] = schemas.PER_TRIAL) -> Tables:
    return {name: _read_table(files, name) for name in names}
