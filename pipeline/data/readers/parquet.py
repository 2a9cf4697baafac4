"""Parquet files in the Hugging Face image layout, and the published data sets that come in it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from halrp.data.pixels import Reading
from halrp.errors import InputError
from pipeline.data.decoding import decode_images
from pipeline.data.download import Check
from pipeline.data.source import Arrays, Decoded


@contextmanager
def open_parquet(path: Path, content: bytes | None = None) -> Iterator[pq.ParquetFile]:
    """What goes wrong while it is read becomes an error that names the file. `content` stands in for the file."""
    try:
        with pq.ParquetFile(
            path if content is None else pa.BufferReader(content), buffer_size=1 << 20, pre_buffer=False
        ) as file:
            yield file
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from error


def class_names(schema: pa.Schema, column: str) -> list[str]:
    """Those that the file declares for a column of labels, if any."""
    try:
        return [str(name) for name in json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]]
    except KeyError, TypeError, ValueError:
        return []


def holds_images(field: pa.Field) -> bool:
    return pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0


def encoded_images(path: Path, column: str, content: bytes | None = None) -> Iterator[bytes]:
    """Each row's file, read a few rows at a time."""
    with open_parquet(path, content) as file:
        is_struct = holds_images(file.schema_arrow.field(column))
        for batch in file.iter_batches(64, columns=[f"{column}.bytes" if is_struct else column], use_threads=False):
            cells = batch[0].flatten()[0] if is_struct else batch[0]
            yield from (cell or b"" for cell in cells.to_pylist())


def has_rows(count: int) -> Check:
    """For a download that has no published hash."""

    def check(path: Path) -> None:
        if (found := pq.read_metadata(path).num_rows) != count:
            raise ValueError(f"it has {found:,} rows, not {count:,}")

    return check


@dataclass(frozen=True)
class Layout:
    """What a published data set's files must hold."""

    image: str
    label: str
    classes: int
    side: int
    superclass: str | None = None  # a column that groups the classes


def _read(path: Path, split: str, layout: Layout, reading: Reading) -> tuple[list[str], Arrays]:
    with open_parquet(path) as file:
        schema = file.schema_arrow
        numbers = {"labels": layout.label, "superclasses": layout.superclass}
        for column in filter(None, (layout.image, *numbers.values())):
            if column not in schema.names:
                raise ValueError(f"it has no column {column!r}, only {', '.join(schema.names)}")
        if not holds_images(schema.field(layout.image)):
            raise ValueError(f"{layout.image!r} must be a struct with each image's `bytes`")
        arrays = {f"{split}_{key}": file.read([column])[0].to_numpy() for key, column in numbers.items() if column}
        labels = arrays[f"{split}_labels"]
        if labels.dtype.kind not in "iu" or not np.isin(labels, range(layout.classes)).all():
            raise ValueError(f"{layout.label!r} must hold whole numbers from 0 to {layout.classes - 1}")
    rows = [f"{path}, row {row}" for row in range(len(labels))]
    arrays[f"{split}_images"] = decode_images(encoded_images(path, layout.image), rows, reading, layout.side)
    arrays[f"{split}_labels"] = labels.astype(np.int64)
    return class_names(schema, layout.label), arrays


def decode_parquet(train: Path, test: Path, layout: Layout, reading: Reading) -> Decoded:
    names, train_arrays = _read(train, "train", layout, reading)
    _, test_arrays = _read(test, "test", layout, reading)
    if len(names) != layout.classes:
        names = [str(label) for label in range(layout.classes)]
    return names, train_arrays | test_arrays
