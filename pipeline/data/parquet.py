"""Read a published data set from Parquet files in the Hugging Face image layout."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from halrp.errors import InputError
from pipeline.data.source import Arrays, Decoded


@dataclass(frozen=True)
class Layout:
    """What the files must hold."""

    image: str
    label: str
    classes: int
    side: int
    mode: str = "RGB"
    resize: int | None = None
    superclass: str | None = None  # a column that groups the classes


def _class_names(schema: pa.Schema, layout: Layout) -> list[str]:
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][layout.label]["names"]
    except (KeyError, TypeError, ValueError):
        names = []
    return names if len(names) == layout.classes else [str(label) for label in range(layout.classes)]


def _images(column: pa.ChunkedArray, layout: Layout) -> np.ndarray:
    side = layout.resize or layout.side
    images = np.empty((len(column), side, side, len(layout.mode)), np.uint8)
    for row, cell in enumerate(column.to_pylist()):
        try:
            image = Image.open(io.BytesIO(cell["bytes"]))
            if image.size != (layout.side, layout.side):
                raise ValueError(f"it is {image.width}x{image.height}, not {layout.side}x{layout.side}")
            pixels = image.convert(layout.mode).resize((side, side), Image.Resampling.BILINEAR)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise ValueError(f"the image in row {row} cannot be used: {error}") from error
        images[row] = np.asarray(pixels).reshape(side, side, -1)
    return images


def _read(path: Path, split: str, layout: Layout) -> Arrays:
    table = pq.read_table(path)
    for column in filter(None, (layout.image, layout.label, layout.superclass)):
        if column not in table.column_names:
            raise ValueError(f"it has no column {column!r}, only {', '.join(table.column_names)}")
    labels = table[layout.label].to_numpy()
    if not np.array_equal(found := np.unique(labels), np.arange(layout.classes)):
        raise ValueError(f"{layout.label!r} must hold each of 0 to {layout.classes - 1}, but has {len(found)} values")
    arrays = {f"{split}_images": _images(table[layout.image], layout), f"{split}_labels": labels.astype(np.int64)}
    if layout.superclass:
        arrays[f"{split}_superclasses"] = table[layout.superclass].to_numpy()
    return arrays


def decode_parquet(train: Path, test: Path, layout: Layout) -> Decoded:
    arrays: Arrays = {}
    for split, path in (("train", train), ("test", test)):
        try:
            arrays |= _read(path, split, layout)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{path}: {error}. Delete it to have it downloaded again.") from error
    return _class_names(pq.read_schema(train), layout), arrays
