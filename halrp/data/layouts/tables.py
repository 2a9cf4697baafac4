"""Read one table of image names and labels, as a program or a spreadsheet saved it."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from halrp.data.layouts import columns as meaning
from halrp.data.layouts.columns import cell_text
from halrp.data.layouts.locating import Locator
from halrp.data.layouts.names import decoded, folded, words_of
from halrp.data.walk import is_image
from halrp.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 256 << 20
_SAMPLE = 300  # rows, from which the delimiter and the column of images are told
_FILE_WORDS = frozenset(["file", "filename", "filenames", "filepath", "filepaths", "path", "paths", "image", "img"])


@dataclass(frozen=True)
class Table:
    path: str
    rows: list[list[str]]  # all of them, with any titles and the header


class Row(NamedTuple):
    where: str
    image: str
    label: str  # "" for none
    split: str
    task: str


@dataclass(frozen=True)
class Content:
    """The rows that name an image."""

    table: Table
    rows: list[Row]
    has_labels: bool
    guessed: bool  # whether the labels come from a column whose name does not say so
    problem: InputError | None  # which matters only if the table is used


def _split_lines(text: str, delimiter: str) -> Iterator[list[str]]:
    for row in csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def read_csv(path: str, content: bytes | None, locator: Locator) -> Table:
    """Its delimiter is the one that sets the most names of images apart."""
    if (os.path.getsize(path) if content is None else len(content)) > MAX_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_BYTES >> 20} MiB for a table of labels.")
    content = Path(path).read_bytes() if content is None else content
    text = decoded(content, ["utf_8", "utf_16", "cp1252"])
    if text is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    try:
        samples = {mark: list(islice(_split_lines(text, mark), _SAMPLE)) for mark in ",;\t| "}
        for find in (locator.exactly, locator.candidates):
            scores = {
                mark: sum(min(len(row), 2) for row in rows if any(find(cell, path) for cell in row))
                for mark, rows in samples.items()
            }
            if any(scores.values()):
                return Table(path, list(_split_lines(text, max(scores, key=scores.__getitem__))))
    except csv.Error as error:
        raise InputError(f"{path}: {error}.") from error
    return Table(path, [])


def _found_by_column(table: Table, locator: Locator) -> dict[int, list[str]]:
    """The images that each column names in a sample of the rows."""
    sample = table.rows[:: max(1, len(table.rows) // _SAMPLE)]
    found: dict[int, list[str]] = {}
    for row in sample:
        for column, cell in enumerate(row):
            if path := locator.exactly(cell, table.path):
                found.setdefault(column, []).append(path)
    if found:
        return found
    for row in sample:
        for column, cell in enumerate(row):
            if paths := locator.candidates(cell, table.path):
                found.setdefault(column, []).append(paths[0])
    return found


def _header_row(table: Table, first_image: int) -> int | None:
    """Above the first row that names an image, and below any titles."""
    above = [(index, row) for index, row in enumerate(table.rows[:first_image]) if not any(map(is_image, row))]
    width = sum(map(bool, table.rows[first_image]))
    full = [(index, row) for index, row in above if sum(map(bool, row)) >= max(min(width, 2), width - 1)]
    named = [index for index, row in full if any(map(meaning.is_label_name, row))]
    return named[-1] if named else full[-1][0] if full else None


def _image_column(table: Table, found: dict[int, list[str]], header: list[str]) -> int:
    """Numbers in another column may fit the names of files by chance."""
    counts = {column: len(set(paths)) for column, paths in found.items()}

    def fit(column: int) -> tuple[bool, ...]:
        words = set(words_of(header[column]))
        has_extensions = any(is_image(row[column]) for row in table.rows[-_SAMPLE:] if column < len(row))
        return has_extensions, bool(words & _FILE_WORDS), bool(words & {"id", "name"}), bool(words - {"unnamed", "0"})

    return max((column for column in found if 2 * counts[column] > max(counts.values())), key=fit)


def _labels(columns: dict[str, list[str]], chosen: str | None) -> tuple[list[str], bool]:
    """Each row's label, and whether it is a guess which column holds them."""
    name = meaning.named_label_column(columns, chosen)
    if name is not None:
        return list(map(cell_text, columns[name])), False
    if chosen is None:
        if marked := meaning.one_hot_labels(columns):
            return marked, True
        repeating = [values for values in columns.values() if 1 < len(set(values)) < len(values)]
        candidates = list(columns.values()) if len(columns) == 1 else repeating
        if len(candidates) == 1:
            return list(map(cell_text, candidates[0])), True
    raise meaning.no_label_column(columns, chosen)


def _is_remark(row: list[str], header: list[str], image: int) -> bool:
    """A blank line, a repeated header, a total or a footnote."""
    filled = [cell for cell in row if cell]
    if not row[image] or list(map(folded, row)) == list(map(folded, header)):
        return True
    is_total = folded(filled[0]).rstrip(":") in ("total", "totals", "grandtotal", "sum", "count")
    return not is_image(row[image]) and (is_total or filled[0].startswith("#") or len(filled) == 1 < len(row))


def _naming(table: Table, error: ValueError) -> InputError:
    return InputError(f"{table.path}: {str(error).rstrip('.')}.")


def _lost_images(table: Table, lost: list[str]) -> InputError:
    more = [f"  and {len(lost) - 20:,} more"] if len(lost) > 20 else []
    return InputError(
        "\n".join([f"{table.path}: {len(lost):,} of its rows name no image, or several:", *lost[:20], *more])
    )


def interpret(table: Table, locator: Locator, label_column: str | None, split: str) -> Content | None:
    """None if it names no images. `split` is what the table's own name and folder say."""
    found = _found_by_column(table, locator)
    if not found:
        return None
    most = max(found, key=lambda column: len(set(found[column])))
    first = next(
        index for index, row in enumerate(table.rows) if most < len(row) and locator.candidates(row[most], table.path)
    )
    header_at = _header_row(table, first)
    width = max(map(len, table.rows))
    padded = [row + [""] * (width - len(row)) for row in table.rows]
    header = [""] * width if header_at is None else padded[header_at]
    image = _image_column(table, found, header)
    start = 0 if header_at is None else header_at + 1
    numbers = [index for index in range(start, len(padded)) if not _is_remark(padded[index], header, image)]
    names = [name if name and header.count(name) == 1 else f"column {at + 1}" for at, name in enumerate(header)]
    columns = {name: [padded[index][at] for index in numbers] for at, name in enumerate(names) if at != image}

    try:
        split_name, splits = meaning.split_column(columns) or ("", [""] * len(numbers))
    except ValueError as error:
        raise _naming(table, error) from error
    columns.pop(split_name, None)
    tasks = columns.pop(meaning.task_column(columns) or "", [""] * len(numbers))
    problem = None
    try:
        labels, guessed = _labels(columns, label_column)
    except ValueError as error:
        labels = []
        guessed = False
        problem = _naming(table, error)

    rows = []
    lost = []
    for at, index in enumerate(numbers):
        cell = padded[index][image]
        label = labels[at] if labels else ""
        paths = locator.candidates(cell, table.path, splits[at] or split)
        if len(paths) == 1:
            rows.append(Row(f"{table.path}, row {index + 1}", paths[0], label, splits[at], cell_text(tasks[at])))
        elif label:
            cause = f"may be {paths[0]} or {paths[1]}" if paths else "is not there"
            lost.append(f"  row {index + 1}: {cell} {cause}")
    return Content(table, rows, bool(labels), guessed, _lost_images(table, lost) if lost else problem)
