"""Read a user's Parquet file: one that holds images, or one that names image files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from halrp.data.labels import as_label
from halrp.data.layouts import columns as meaning
from halrp.data.layouts.listing import Hints
from halrp.data.layouts.names import as_text, folded
from halrp.data.layouts.tables import Table
from halrp.data.layouts.tree import Tree
from halrp.data.walk import Entry
from pipeline.data.readers.bundles import Bundle, classes_of
from pipeline.data.readers.parquet import class_names, encoded_images, holds_images, open_parquet

_IMAGE_COLUMNS = ("image", "img", "imagebytes", "bytes", "content", "jpg", "png")


def _has_bytes(file: pq.ParquetFile, field: pa.Field) -> bool:
    if pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type):
        return folded(field.name) in _IMAGE_COLUMNS
    if not holds_images(field):
        return False
    first = next(file.iter_batches(1, columns=[field.name]), None)
    cell = first[0].to_pylist()[0] if first else None
    return not cell or bool(cell["bytes"]) or not cell.get("path")


def _image_columns(file: pq.ParquetFile) -> list[str]:
    return [field.name for field in file.schema_arrow if _has_bytes(file, field)]


def has_images(tree: Tree, path: str) -> bool:
    with open_parquet(Path(path), tree.content(path)) as file:
        return bool(_image_columns(file))


def _columns(file: pq.ParquetFile, skipped: list[str], chosen: str | None) -> dict[str, list[Any]]:
    """Those of single values. A label may be a one-hot list, and an image without bytes gives its path."""
    columns = {}
    for field in file.schema_arrow:
        is_label = meaning.is_label_name(field.name) or field.name == chosen
        if field.name in skipped or (pa.types.is_nested(field.type) and not is_label and not holds_images(field)):
            continue
        values = file.read([field.name])[0].to_pylist()
        if holds_images(field):
            values = [cell and cell.get("path") for cell in values]
        elif pa.types.is_nested(field.type):
            values = [None if cell is None else _single(cell) for cell in values]
        columns[field.name] = values
    return columns


def _single(cell: Any) -> int | str:
    try:
        return as_label(cell)
    except ValueError as error:
        raise ValueError(str(error)) from None  # a plain one, to which the file's name is added


def _declared(file: pq.ParquetFile, column: str) -> list[str]:
    return [as_text(name) for name in class_names(file.schema_arrow, column)]


def _label_column(file: pq.ParquetFile, columns: dict[str, list[Any]], hints: Hints) -> str | None:
    declaring = [name for name in columns if _declared(file, name)]
    name = meaning.named_label_column(columns, hints.label_column)
    if name is None and len(declaring) == 1 and not hints.label_column:
        return declaring[0]
    return name


def read_parquet(tree: Tree, entry: Entry, hints: Hints, needs_labels: bool) -> Bundle:
    folders, path = entry
    with open_parquet(Path(path), tree.content(path)) as file:
        images = _image_columns(file)
        if len(images) > 1:
            raise ValueError(f"it needs one column of images, but has {', '.join(images)}")
        columns = _columns(file, images, hints.label_column)
        blanks = [""] * file.metadata.num_rows
        label = _label_column(file, columns, hints)
        if label is None and needs_labels:
            raise meaning.no_label_column(columns, hints.label_column)
        declared = _declared(file, label) if label else []
        labels = classes_of(columns.pop(label), declared, blank=-1) if label else blanks  # the Hub writes -1 for none
        _, splits = meaning.split_column(columns) or ("", blanks)
        task = meaning.task_column(columns)
        tasks = list(map(meaning.cell_text, columns[task])) if task else blanks

    def contents() -> Iterator[bytes]:
        yield from encoded_images(Path(path), images[0], tree.content(path))

    names = [f"{path}[{row}]" for row in range(len(labels))]
    return Bundle(Path(path), folders, contents(), names, labels, splits, tasks, declared)


def read_paths(tree: Tree, path: str, hints: Hints) -> Table:
    """A file without images, as a table that may name some."""
    with open_parquet(Path(path), tree.content(path)) as file:
        columns = _columns(file, [], hints.label_column)
        for name in columns:
            if declared := _declared(file, name):
                columns[name] = classes_of(columns[name], declared, blank=-1)
    rows = [list(map(meaning.cell_text, row)) for row in zip(*columns.values(), strict=True)]
    return Table(path, [list(columns), *rows])
