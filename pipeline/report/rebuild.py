"""`halrp report`: the report and its parts, from the tables of one or more result folders."""

from collections.abc import Sequence

from halrp.errors import InputError
from pipeline import workspace
from pipeline.console import console
from pipeline.report import export
from pipeline.report.contents import sections
from pipeline.report.page import REPORT, write_report
from pipeline.results.merge import merge
from pipeline.results.summary import aggregate, print_summary
from pipeline.results.tables import PER_TRIAL, Tables, read_tables
from pipeline.store.files import open_files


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


def rebuild(locations: Sequence[str], out: str | None) -> None:
    """Writes no Parquet file, so `out` may be one of the folders that are read."""
    files = open_files(workspace.output(out or (locations[0] if len(locations) == 1 else "report")))
    tables = merge({location: _read(location) for location in locations})
    tables |= aggregate(tables)
    found = sections(tables)
    write_report(files, found)
    export.write_tables(files, found)
    export.write_figures(files, found, "figures", "pdf")
    if len(found) == 1:
        print_summary(tables["summary"])
    console.print(f"Report of {len(tables['trials'])} trials: {files.location}/{REPORT}")
    console.print("Beside it, tables/ has LaTeX, Markdown and CSV, and figures/ has PDF.")
