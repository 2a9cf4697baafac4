"""Add result folders to docs/ledger.csv, and write the ledger in docs/reproduction.md from it.

python -m benchmarks.ledger [RESULTS]...
"""

import csv
import json
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

import click

from pipeline.config.catalogue import BENCHMARKS
from pipeline.errors import reported
from pipeline.report.text import markdown, percent
from pipeline.results.protocol import comparable
from pipeline.results.schemas import GROUP
from pipeline.results.tables import read_tables
from pipeline.store.files import open_files

DOCS = Path(__file__).parent.parent / "docs"
TABLE = DOCS / "ledger.csv"
PAGE = DOCS / "reproduction.md"
_FIGURES = ("acc", "bwt", "mopd", "aopd", "increment", "updates", "update_ms")
_KEY = ("benchmark", "model", "fraction", "method")
_COLUMNS = (*_KEY, "n_orders", "n_seeds", *_FIGURES, "published_acc", "published_mopd", "published_aopd", "commit")
_PUBLISHED_COUNTS = ("5", "5")  # of orders and seeds
_SECTION = re.compile(r"(?<=<!-- ledger -->\n).*(?=<!-- end of ledger -->)", re.S)

Row = dict[str, str]


def summary_rows(folder: str, commit: str) -> Iterator[Row]:
    """The groups that follow the paper's protocol, variants of its methods included."""
    tables = read_tables(open_files(folder), ["summary", "resources"])
    times: dict[tuple[str, ...], list[float]] = {}
    for step in tables["resources"].to_pylist():
        if step["updates"]:
            times.setdefault(tuple(step[name] for name in GROUP), []).append(step["train_seconds"] / step["updates"])
    for group in tables["summary"].to_pylist():
        whole = json.loads(group["settings"])["n_tasks"] == BENCHMARKS[group["benchmark"]].tasks
        if whole and group["n_seeds"] and (group["recipe"], group["seeding"]) == ("paper", "position"):
            group["update_ms"] = 1000 * median(times[tuple(group[name] for name in GROUP)])
            values = group | {f"published_{name}": value for name, value in comparable(group)[0].items()}
            values |= {name: round(group[name], 3) for name in _FIGURES if group[name] is not None}
            values["commit"] = commit
            yield {name: "" if values.get(name) is None else str(values[name]) for name in _COLUMNS}


def read_ledger() -> list[Row]:
    with TABLE.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _column(rows: list[Row]) -> Iterator[str]:
    def figure(row: Row, name: str) -> str:
        return f"{float(row[name]):z.2f}" if row[name] else ""

    def opd(row: Row, prefix: str) -> str:
        shown = row[f"{prefix}mopd"] and (row["n_orders"], row["n_seeds"]) == _PUBLISHED_COUNTS
        return " / ".join(figure(row, prefix + name) for name in ("mopd", "aopd")) if shown else ""

    stl = next((float(row["update_ms"]) for row in rows if row["method"] == "stl" and row["update_ms"]), None)
    header = ["Method", "Orders × seeds", "ACC", "Published", "Difference", "BWT", "Increment"]
    header += ["MOPD / AOPD", "Published", "Updates", "Time per update"]
    yield f"### {rows[0]['benchmark']}, {rows[0]['model']}, {percent(float(rows[0]['fraction']))}\n"
    yield f"| {' | '.join(header)} |\n|{'---|' * len(header)}"
    for row in sorted(rows, key=lambda row: -float(row["acc"])):
        gap = f"{float(row['acc']) - float(row['published_acc']):+.2f}" if row["published_acc"] else ""
        cells = [markdown(row["method"]), f"{row['n_orders']} × {row['n_seeds']}", figure(row, "acc")]
        cells += [figure(row, "published_acc"), gap, figure(row, "bwt"), figure(row, "increment")]
        cells += [opd(row, ""), opd(row, "published_"), f"{float(row['updates']):,.0f}"]
        cells += [f"{float(row['update_ms']) / stl:.2f}" if stl and row["update_ms"] else ""]
        yield f"| {' | '.join(cells)} |"
    yield ""


def render(page: str, rows: Iterable[Row]) -> str:
    columns: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        columns.setdefault(tuple(row[name] for name in _KEY[:3]), []).append(row)
    return _SECTION.sub(lambda _: "".join(f"{line}\n" for each in columns.values() for line in _column(each)), page)


@click.command(help=__doc__)
@click.argument("folders", nargs=-1)
@click.option("--commit", help="The commit that the results were made with.  [default: the checkout's]")
@click.option("--untimed", is_flag=True, help="Leave out the times: the machine was shared, or is not that of STL.")
def main(folders: tuple[str, ...], commit: str | None, untimed: bool) -> None:
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = commit or (subprocess.check_output(describe, cwd=DOCS, text=True).strip() if folders else "")
    with reported():
        added = [row for folder in folders for row in summary_rows(folder, commit)]
        rows = [*read_ledger(), *(row | {"update_ms": ""} if untimed else row for row in added)]
    latest = {tuple(row[name] for name in _KEY): row for row in rows}
    rows = [latest[key] for key in sorted(latest)]
    with TABLE.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    PAGE.write_text(render(PAGE.read_text(encoding="utf-8"), rows), encoding="utf-8")


if __name__ == "__main__":
    main()
