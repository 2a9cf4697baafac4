"""`halrp compare`: paired differences as a table."""

import math
from collections.abc import Sequence
from pathlib import PurePath

from halrp.errors import InputError, choose
from pipeline import workspace
from pipeline.console import console, print_table
from pipeline.report.formats import FORMATS
from pipeline.report.tables import Cell, Table
from pipeline.report.text import counted, number, printable
from pipeline.results.grids import grids
from pipeline.results.merge import read_merged
from pipeline.results.paired import METRICS, SETTING, Difference, differences
from pipeline.results.summary import nan_as_null
from pipeline.store.files import open_files


def _row(each: Difference) -> list[Cell]:
    names = dict(zip(SETTING, each.setting, strict=True)) | {"method": each.first, "minus": each.second}
    interval = "–" if math.isnan(each.low) else f"[{number(each.low)}, {number(each.high)}]"
    return [
        *(Cell(str(value), values={name: value}) for name, value in names.items()),
        Cell(number(each.value), values={"difference": each.value}),
        Cell(interval, values=nan_as_null(low=each.low, high=each.high)),
        Cell("–" if math.isnan(each.p) else f"{each.p_holm:.2g}", values=nan_as_null(p=each.p, p_holm=each.p_holm)),
        Cell(f"{each.orders} × {each.seeds}", values={"n_orders": each.orders, "n_seeds": each.seeds}),
    ]


def show(locations: Sequence[str], metric: str, baseline: str | None, out: str | None) -> None:
    metric, suffix = choose("--metric", metric, METRICS), PurePath(out or "").suffix.lower().removeprefix(".")
    if out and suffix not in FORMATS:
        raise InputError(f"--out: {out} must end in one of {', '.join(f'.{each}' for each in FORMATS)}.")
    if not (found := differences(grids(read_merged(locations)), metric, baseline)):
        needs = "two orders" if metric.endswith("opd") else "an order"
        raise InputError(
            f"There is nothing to compare: no two methods have {metric} on the same benchmark, seeding and fraction, "
            f"with a seed and {needs} in common."
        )
    caption = f"Differences in {metric}, in points, paired over the seeds and orders that both methods have."
    if tests := sum(not math.isnan(each.p) for each in found):
        caption += (
            f" The 95% intervals hold together, and p is corrected by Holm's method, for {counted(tests, 'test')}."
        )
    if tests < len(found):
        caption += " An interval or a test needs two seeds."
    header = [*SETTING, "method", "minus", "difference", "interval", "p", "orders × seeds"]
    table = Table("differences", "Paired differences", caption, header, [_row(each) for each in found])
    print_table(header, ([printable(cell.text) for cell in row] for row in table.rows), text_columns=5)
    console.print(caption)
    if out:
        folder, _, name = workspace.output(out).rpartition("/")
        open_files(folder or "/").write(name, FORMATS[suffix](table).encode(), durable=True)
