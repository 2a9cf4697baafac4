"""`halrp compare`: paired differences as a table."""

from collections.abc import Sequence
from pathlib import PurePath

from halrp.errors import InputError, choose
from pipeline.actions.sources import OpenStore, read_merged
from pipeline.console import console, print_table
from pipeline.report.formats import FORMATS
from pipeline.report.tables import paired
from pipeline.report.text import printable
from pipeline.results.grids import grids
from pipeline.results.outputs import OutputFile
from pipeline.results.paired import METRICS, SETTING, differences


def compare(
    sources: Sequence[str], open_store: OpenStore, metric: str, baseline: str | None, out: str | None, force: bool
) -> None:
    metric = choose("--metric", metric, METRICS)
    suffix = PurePath(out or "").suffix.lower().removeprefix(".")
    if out and suffix not in FORMATS:
        raise InputError(f"--out: {out} must end in one of {', '.join(f'.{each}' for each in FORMATS)}.")
    target = OutputFile(out, force) if out else None
    tables = read_merged(sources, open_store)
    found = differences(grids(tables), metric, baseline)
    if not found:
        needs = "two orders" if metric.endswith("opd") else "an order"
        raise InputError(
            f"There is nothing to compare: no two methods have {metric} on the same benchmark, scenario, seeding and "
            f"fraction, with a seed and {needs} in common."
        )
    table = paired(found, metric, with_setting=True)
    rows = ([printable(cell.text) for cell in row] for row in table.rows)
    print_table(table.header, rows, text_columns=len(SETTING) + 2)
    console.print(table.caption)
    if len(tables["missing"]):
        console.print(f"{len(tables['missing'])} trials are missing, and their orders or seeds are left out.")
    if target:
        target.write(FORMATS[suffix](table).encode())
