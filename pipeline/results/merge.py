"""Join the per-trial tables of several result folders, where one name means one thing in all of them."""

import json
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from halrp.errors import InputError
from pipeline import workspace
from pipeline.results.grids import Row
from pipeline.results.tables import COLUMNS, GROUP, PER_TRIAL, Tables, read_tables
from pipeline.store.files import open_files


class _Meanings:
    """What each name has stood for so far, and in which folder."""

    def __init__(self) -> None:
        self.known: dict[Hashable, tuple[str, Mapping[str, Any]]] = {}

    def claim(self, folder: str, name: str, meaning: Mapping[str, Any], scope: Hashable = None) -> None:
        other, earlier = self.known.setdefault((name, scope), (folder, meaning))
        if earlier != meaning:
            differences = [
                f"{key} is {earlier.get(key)!r:.200} in {other} but {meaning.get(key)!r:.200} in {folder}"
                for key in {**earlier, **meaning}
                if earlier.get(key) != meaning.get(key)
            ]
            raise InputError(f"Cannot merge, since {name} stands for two things: {'; '.join(differences)}.")


def _check(folder: str, tables: Tables, trials: list[Row], meanings: _Meanings) -> None:
    tasks = tables["tasks"].to_pylist()
    for benchmark in {task["benchmark"] for task in tasks}:
        count = sum(task["benchmark"] == benchmark for task in tasks)
        meanings.claim(folder, f"benchmark {benchmark!r}", {"the number of tasks": count})
    for task in tasks:
        meanings.claim(folder, f"task {task['task']} of {task['benchmark']!r}", task)
    parsed = {text: json.loads(text) for text in {row["settings"] for row in trials}}
    for row in trials:
        benchmark, settings = row["benchmark"], parsed[row["settings"]]
        method, scope = f"method {row['method']!r}", (benchmark, row["model"], row["recipe"])
        meanings.claim(folder, f"model {row['model']!r}", {"pretrained": settings["pretrained"]}, scope)
        meanings.claim(folder, method, settings, scope)
        meanings.claim(folder, f"the code of {method} and its model", {"its digest": row["code"]}, scope)
        meanings.claim(folder, f"order {row['order']}", {"the sequence of tasks": row["sequence"]}, benchmark)
        split = f"the data of {benchmark!r} under seed {row['seed']} and fraction {row['fraction']:g}"
        meanings.claim(folder, split, {"its digest": row["data"]}, (row["fraction"], settings.get("validation")))


def _label(table: pa.Table) -> pa.Array:
    """Variants with equal settings share a trial key, so a trial is told apart by its group too."""
    return pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in ("trial", *GROUP)), "\0")


def merge(folders: Mapping[str, Tables]) -> Tables:
    """`folders` has the tables by location. Of a trial that is in several, the first one's rows are kept."""
    meanings = _Meanings()
    parts: dict[str, list[pa.Table]] = {name: [] for name in COLUMNS}
    order_names: dict[tuple[str, str], str] = {}  # one order may be `A` in one folder and `0-1-2` in another
    tasks: dict[tuple[str, int], Row] = {}
    for folder, tables in folders.items():
        trials = tables["trials"].to_pylist()
        _check(folder, tables, trials, meanings)
        tasks |= {(task["benchmark"], task["task"]): task for task in tables["tasks"].to_pylist()}
        names = [order_names.setdefault((row["benchmark"], row["sequence"]), row["order"]) for row in trials]
        seen = _label(pa.concat_tables(parts["trials"])) if parts["trials"] else None
        for name in COLUMNS:
            table = tables[name]
            if seen is not None:
                table = table.filter(pc.invert(pc.is_in(_label(table), seen)))
                orders = pa.array(names, pa.string()).take(pc.index_in(table["trial"], tables["trials"]["trial"]))
                table = table.set_column(table.column_names.index("order"), "order", orders)
            parts[name].append(table)
    schema = next(iter(folders.values()))["tasks"].schema
    merged = {name: pa.concat_tables(tables) for name, tables in parts.items()}
    return merged | {"tasks": pa.Table.from_pylist(list(tasks.values()), schema)}


def _read(location: str) -> Tables:
    try:
        tables = read_tables(open_files(workspace.output(location)), *PER_TRIAL)
    except NotADirectoryError:
        raise InputError(f"{location} is a file. Name the folder that holds the result tables.") from None
    trials = set(tables["trials"]["trial"].to_pylist())
    if not trials:
        raise InputError(f"{location} holds no trial.")
    for name in ("accuracy", "resources"):
        if set(tables[name]["trial"].unique().to_pylist()) != trials:
            raise InputError(f"In {location}, {name}.parquet and trials.parquet are not of the same trials.")
    return tables


def read_merged(locations: Iterable[str]) -> Tables:
    return merge({location: _read(location) for location in locations})
