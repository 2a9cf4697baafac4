"""A table as LaTeX, Markdown or CSV."""

import csv
import io

from pipeline.report import text
from pipeline.report.tables import Cell, Table


def as_latex(table: Table) -> str:
    """A `tabular` with the rules of booktabs, to put in a float of one's own."""

    def cell(cell: Cell) -> str:
        value = rf"\textbf{{{text.latex(cell.text)}}}" if cell.best else text.latex(cell.text)
        small = cell.spread or cell.note
        return rf"{value} {{\scriptsize {text.latex(small)}}}" if small else value

    lines = [
        f"% {text.printable(table.caption)}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        " & ".join(map(text.latex, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(cell, row)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def as_markdown(table: Table) -> str:
    def cell(cell: Cell) -> str:
        value = f"**{text.markdown(cell.text)}**" if cell.best else text.markdown(cell.text)
        return " ".join(filter(None, [value, cell.spread, text.markdown(cell.note)]))

    rule = ["---", *["---:"] * (len(table.header) - 1)]
    rows = [map(text.markdown, table.header), rule, *(map(cell, row) for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{text.markdown(table.caption)}\n"


def as_csv(table: Table) -> str:
    """Unrounded, with a column for each number."""
    rows = [{name: value for cell in row for name, value in cell.values.items()} for row in table.rows]
    sink = io.StringIO()
    writer = csv.DictWriter(sink, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writerow({name: text.spreadsheet(name) for name in writer.fieldnames})
    for row in rows:
        writer.writerow({name: text.spreadsheet(each) if isinstance(each, str) else each for name, each in row.items()})
    return sink.getvalue()


FORMATS = {"tex": as_latex, "md": as_markdown, "csv": as_csv}
