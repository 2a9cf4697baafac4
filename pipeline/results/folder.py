"""A results folder: which files make it up, so that it holds one sweep at a time."""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from halrp.errors import InputError
from pipeline.results.outputs import RECORD, Output
from pipeline.results.schemas import COMBINED, PER_TRIAL
from pipeline.results.tables import FORMAT_KEY, Tables, read_tables
from pipeline.store.files import LocalFiles

REPORT = "report.html"
METRICS = "metrics.json"
TABLE_FILES = [f"{name}.parquet" for name in (*PER_TRIAL, *COMBINED)]
PART_FOLDERS = ("tables", "figures", "plots")

_PART = re.compile(
    r"(tables|figures|plots)/(\d+-[a-z0-9-]+-)?"
    r"(scores|noise|first-tasks|costs|orders|forgetting|matrices|ranks|size-and-time|over-tasks|accuracy-by-fraction)"
    r"(-100|-\d\d?(-\d+)?)?\.(tex|md|csv|pdf|png)"
)
_SIGNS = {
    "html": rb"(?s)<!doctype html>.*<h3>How to read the numbers</h3>",
    "tex": rb"\A% .*\n\\begin\{tabular\}\{lr+\}\n\\toprule\nMethod & ",
    "md": rb"\A\| Method \| ",
    "csv": rb"\Amethod,",
    "pdf": rb"Matplotlib",
    "png": rb"Matplotlib",
}
_FIGURES = {
    "acc",
    "acc_sem",
    "val_acc",
    "bwt",
    "mopd",
    "aopd",
    "increment",
    "average_acc",
    "fwt",
    "task_acc",
    "n_missing",
}


def _is_table(data: bytes) -> bool:
    try:
        return FORMAT_KEY.encode() in (pq.read_schema(pa.BufferReader(data)).metadata or {})
    except pa.ArrowException, OSError:
        return False


def _is_metrics(data: bytes) -> bool:
    try:
        groups = [item for by_fraction in json.loads(data).values() for item in by_fraction.items()]
        return bool(groups) and all(label.endswith("%") and figures.keys() <= _FIGURES for label, figures in groups)
    except ValueError, AttributeError, RecursionError:
        return False


class ResultsFolder(Output):
    def __init__(self, location: str | Path, force: bool = False) -> None:
        super().__init__(location, force, self._recognise)
        self.lock: AbstractContextManager[Any] = nullcontext()
        if isinstance(self.files, LocalFiles):
            self.lock = FileLock(self.files.root / f"{RECORD}.lock")

    def _recognise(self, name: str, data: bytes) -> bool:
        """The files of a folder that has no record: it was copied, or written by release 0.1."""
        if name in TABLE_FILES:
            return _is_table(data)
        if name == METRICS:
            return _is_metrics(data)
        is_known = name == REPORT or (_PART.fullmatch(name) is not None and REPORT not in self.record())
        return is_known and re.search(_SIGNS[name.rpartition(".")[2]], data) is not None

    def is_at(self, location: str) -> bool:
        other = Output(location).files
        if isinstance(self.files, LocalFiles) and isinstance(other, LocalFiles):
            return self.files.root.resolve() == other.root.resolve()
        return self.location.rstrip("/") == other.location.rstrip("/")

    def has_tables(self) -> bool:
        return self.files.size("trials.parquet") is not None

    def claim_for_sweep(self) -> None:
        self.claim([*TABLE_FILES, METRICS, REPORT])

    def parts(self, *folders: str) -> list[str]:
        """The files in the folders for the report's tables and figures."""
        found = []
        for folder in folders or PART_FOLDERS:
            try:
                found += [f"{folder}/{name}" for name in self.files.names(folder)]
            except NotADirectoryError:  # a user's file of that name
                continue
        return found

    def write_sweep(self, contents: Mapping[str, bytes]) -> None:
        """With other tables, all that was made of the earlier ones goes."""
        with self.lock:
            same = self.holds({name: data for name, data in contents.items() if name in TABLE_FILES})
            self.write(contents, [] if same else [*TABLE_FILES, METRICS, REPORT, *self.parts()])

    def tables(self) -> Tables:
        """The per-trial tables."""
        try:
            tables = read_tables(self.files)
        except NotADirectoryError:
            raise InputError(f"{self.location} is a file. Name the folder that holds the result tables.") from None
        trials = set(tables["trials"]["trial"].to_pylist())
        for name in ("accuracy", "resources"):
            if set(tables[name]["trial"].unique().to_pylist()) != trials:
                raise InputError(f"In {self.location}, {name}.parquet and trials.parquet are not of the same trials.")
        return tables
