"""Join the per-trial tables of several sweeps. Where one name stands for two things, each is labelled by the rest."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from halrp.errors import InputError
from pipeline.digests.content import digest
from pipeline.results.schemas import COLUMNS, GROUP, SCHEMAS, STUDY, TEXT
from pipeline.results.tables import Row, Tables
from pipeline.results.variants import base_name, differing, variant_name

_DIGITS = 6  # of a digest in a label
_IMPLIED = ("first_task_decides", "n_tasks", "dealt_classes")


def _definitions(tables: Tables) -> list[Row]:
    """A row for each trial, finished or not."""
    columns = [name for name in SCHEMAS["missing"].names if name != "cause"]
    return [*tables["trials"].select(columns).to_pylist(), *tables["missing"].select(columns).to_pylist()]


def _renamed(tables: Tables, column: str, names: Mapping[str, str]) -> Tables:
    if all(old == new for old, new in names.items()):
        return tables
    renamed = dict(tables)
    for name, table in tables.items():
        if column in table.column_names:
            places = pc.index_in(table[column], pa.array(list(names), TEXT))
            values = pa.array(list(names.values()), TEXT).take(places)
            renamed[name] = table.set_column(table.column_names.index(column), column, values)
    return renamed


def _label_benchmarks(sweeps: dict[str, Tables]) -> dict[str, Tables]:
    """Benchmarks of one name but with other tasks cannot be compared, and get a name each."""
    meanings: dict[str, dict[str, Row]] = {}
    for source, tables in sweeps.items():
        tasks = tables["tasks"].to_pylist()
        data = digest([(task["classes"], task["test_count"]) for task in tasks])[:_DIGITS]
        meanings.setdefault(tasks[0]["benchmark"], {})[source] = {"tasks": len(tasks), "data": data}
    labelled = dict(sweeps)
    for benchmark, by_source in meanings.items():
        found = list(by_source.values())
        counts_tell = len({each["tasks"] for each in found}) == len({each["data"] for each in found})
        keys = differing(found, ["tasks"] if counts_tell else ["tasks", "data"])
        for source, meaning in by_source.items():
            labelled[source] = _renamed(
                sweeps[source], "benchmark", {benchmark: variant_name(benchmark, meaning, keys)}
            )
    return labelled


def _meaning(trial: Row, tasks: list[Row]) -> Row:
    """All that decides what a method's name stands for in a sweep."""
    settings = {key: value for key, value in json.loads(trial["settings"]).items() if key not in _IMPLIED}
    images = digest([(task["source_digest"], task["transform"]) for task in tasks])
    return settings | {"images": images[:_DIGITS], "code": trial["code"][:_DIGITS]}


def _telling_keys(meanings: list[Row], changed: set[str]) -> list[str]:
    """What the user set, and not what follows from it, unless only that tells two meanings apart."""
    keys = differing(meanings, [*sorted(changed), "implementation", "pretrained", "images", "code"])
    labels = {variant_name("", meaning, keys) for meaning in meanings}
    return keys if len(labels) == len({digest(meaning) for meaning in meanings}) else differing(meanings)


def _label_methods(sweeps: dict[str, Tables]) -> dict[str, Tables]:
    families: dict[tuple[str, ...], dict[tuple[str, str], Row]] = {}
    changed: dict[tuple[str, ...], set[str]] = {}
    inputs = {}
    for source, tables in sweeps.items():
        tasks = tables["tasks"].to_pylist()
        inputs[source] = tasks[0]["input"]
        for method, trial in {row["method"]: row for row in _definitions(tables)}.items():
            family = (base_name(method), *(trial[name] for name in STUDY))
            families.setdefault(family, {})[source, method] = _meaning(trial, tasks)
            changed.setdefault(family, set()).update(json.loads(trial["changed"]))

    names: dict[str, dict[str, str]] = {source: {} for source in sweeps}
    for family, members in families.items():
        distinct = {(method, digest(meaning)) for (_, method), meaning in members.items()}
        is_ambiguous = len(distinct) > len({method for method, _ in distinct})
        keys = _telling_keys(list(members.values()), changed[family])
        shapes = {(inputs[source], meaning["images"]) for (source, _), meaning in members.items()}
        shapes_tell = all(shape for shape, _ in shapes) and len(dict(shapes)) == len(shapes)
        for (source, method), meaning in members.items():
            shown = meaning | {"images": inputs[source]} if shapes_tell else meaning
            names[source][method] = variant_name(base_name(method), shown, keys) if is_ambiguous else method
    return {source: _renamed(tables, "method", names[source]) for source, tables in sweeps.items()}


def _refuse_conflicts(sweeps: dict[str, Tables]) -> None:
    """Orders and seeds pair the trials up, so their names must mean the same everywhere."""
    known: dict[Hashable, tuple[str, str]] = {}
    for source, tables in sweeps.items():
        for row in _definitions(tables):
            split = f"the data of {row['benchmark']!r} under seed {row['seed']} and fraction {row['fraction']:g}"
            claims = [
                (f"order {row['order']}", row["benchmark"], row["sequence"]),
                (split, tuple(row[name] for name in GROUP), row["data"]),
            ]
            for name, scope, value in claims:
                other, earlier = known.setdefault((name, scope), (source, value))
                if earlier != value:
                    raise InputError(
                        f"Cannot merge, since {name} stands for two things: "
                        f"{earlier!r:.200} in {other} but {value!r:.200} in {source}."
                    )


def _identity(table: pa.Table) -> pa.Array:
    """Variants with equal settings share a trial key, so a trial is told apart by its group too."""
    return pc.binary_join_element_wise(*(table[name].cast(TEXT) for name in ("trial", *GROUP)), "\0")


def _without(table: pa.Table, others: list[pa.Table]) -> pa.Table:
    """Less the rows of the trials that `others` have."""
    if not others:
        return table
    return table.filter(pc.invert(pc.is_in(_identity(table), _identity(pa.concat_tables(others)))))


def merge(sweeps: Mapping[str, Tables]) -> Tables:
    """`sweeps` has the tables by folder or id. Of a trial that is in several, the first one's rows are kept."""
    if len(sweeps) == 1:
        return next(iter(sweeps.values()))
    labelled = _label_methods(_label_benchmarks(dict(sweeps)))
    _refuse_conflicts(labelled)
    parts: dict[str, list[pa.Table]] = {name: [] for name in COLUMNS}
    order_names: dict[tuple[str, str], str] = {}  # one order may be `A` in one sweep and `0-1-2` in another
    tasks: dict[tuple[str, int], dict[str, Any]] = {}
    for tables in labelled.values():
        tasks |= {(task["benchmark"], task["task"]): task for task in tables["tasks"].to_pylist()}
        orders = {
            row["order"]: order_names.setdefault((row["benchmark"], row["sequence"]), row["order"])
            for row in _definitions(tables)
        }
        tables = _renamed(tables, "order", orders)
        earlier = list(parts["trials"])
        for name in COLUMNS:
            parts[name].append(_without(tables[name], parts["missing"] if name == "missing" else earlier))
    merged = {name: pa.concat_tables(tables) for name, tables in parts.items()}
    merged["missing"] = _without(merged["missing"], [merged["trials"]])
    return merged | {"tasks": pa.Table.from_pylist(list(tasks.values()), SCHEMAS["tasks"])}
