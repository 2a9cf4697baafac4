"""`halrp report`: the report and its parts, from the tables of one or more result folders."""

from collections.abc import Sequence

from pipeline import workspace
from pipeline.console import console
from pipeline.report import export
from pipeline.report.contents import sections
from pipeline.report.page import REPORT, write_report
from pipeline.results.merge import read_merged
from pipeline.results.summary import aggregate, print_summary
from pipeline.store.files import open_files


def rebuild(locations: Sequence[str], out: str | None) -> None:
    """Writes no Parquet file, so `out` may be one of the folders that are read."""
    files = open_files(workspace.output(out or (locations[0] if len(locations) == 1 else "report")))
    tables = read_merged(locations)
    tables |= aggregate(tables)
    found = sections(tables)
    write_report(files, found)
    export.write_tables(files, found)
    export.write_figures(files, found, "figures", "pdf")
    if len(found) == 1:
        print_summary(tables["summary"])
    console.print(f"Report of {len(tables['trials'])} trials: {files.location}/{REPORT}")
    console.print("Beside it, tables/ has LaTeX, Markdown and CSV, and figures/ has PDF.")
