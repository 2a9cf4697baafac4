"""List the images in a user's Parquet files. A file's name or folder says which split it is."""

from collections.abc import Iterable
from itertools import chain, compress
from pathlib import Path

import pyarrow as pa

from halrp.data.layouts.listing import Listing, Place
from halrp.data.layouts.names import as_text, split_and_subject
from halrp.errors import InputError
from pipeline.console import console
from pipeline.data.readers.parquet import class_names, encoded_images, holds_images, open_parquet

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class")


def has_images(path: Path) -> bool:
    with open_parquet(path) as file:
        return any(map(holds_images, file.schema_arrow))


def _columns(schema: pa.Schema) -> tuple[str, str]:
    images = [field.name for field in schema if holds_images(field)]
    others = [name for name in schema.names if name not in images]
    labels = [name for known in _LABEL_COLUMNS for name in others if name.lower() == known][:1]
    labels = labels or [name for name in others if class_names(schema, name)]
    if len(images) != 1 or len(labels) != 1:
        raise ValueError(
            "it needs one column of images, a struct with each file's `bytes`, and one called `label`, "
            f"but has {', '.join(schema.names)}"
        )
    return images[0], labels[0]


def _class_of(label: object, declared: list[str]) -> str | None:
    """None for a row without a label, which the Hub writes as -1."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if label is None or label == -1:
        return None
    if not isinstance(label, int | str):
        raise ValueError(f"a label must be a whole number or a name, not {label!r:.40}")
    if declared and isinstance(label, int) and not 0 <= label < len(declared):
        raise ValueError(f"it has label {label}, but names only {len(declared)} classes")
    return as_text(declared[label] if declared and isinstance(label, int) else str(label))


def list_parquet(root: Path, paths: list[Path]) -> Listing:
    """`root` is their folder, or the only file."""
    splits = {path: split_and_subject(str(path.relative_to(root)))[0] if len(paths) > 1 else None for path in paths}
    if any(splits.values()) and (unnamed := [path for path, split in splits.items() if not split]):
        raise InputError(f"{unnamed[0]}: the other files have train, val or test in their names, and this has none.")
    listing, parts = Listing(), list[Iterable[bytes]]()
    for path, split in splits.items():
        with open_parquet(path) as file:
            image, label = _columns(file.schema_arrow)
            declared, labels = class_names(file.schema_arrow, label), file.read([label])[0].to_pylist()
            classes = [_class_of(value, declared) for value in labels]
        kept = [name is not None for name in classes]
        if not all(kept):
            console.print(f"Passed over {kept.count(False)} rows without a label in {path}")
        parts.append(compress(encoded_images(path, image), kept))
        listing.names += [f"{path}, row {row}" for row in compress(range(len(kept)), kept)]
        listing.places += [Place("", name, split or "train") for name in classes if name is not None]
        listing.declared = listing.declared or list(map(as_text, declared))
    listing.images = chain.from_iterable(parts)
    return listing
