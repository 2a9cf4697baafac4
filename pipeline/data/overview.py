"""Say what was read: the tasks, their classes, and the images in each split."""

import numpy as np

from pipeline.console import console
from pipeline.data.streams import make_streams
from pipeline.data.tasks import Prepared
from pipeline.plan import rows_key

MAX_TASKS = 20
MAX_CLASSES = 20
_SPLITS = {"train": "training", "val": "validation", "test": "test"}


def _counted(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def _classes(names: list[str], counts: np.ndarray) -> str:
    """`counts` has a row per class and a column per split."""
    if (counts == counts[0]).all():
        items = names[:MAX_CLASSES]
    else:
        items = [f"{name} ({'/'.join(map(str, row))})" for name, row in zip(names[:MAX_CLASSES], counts, strict=False)]
    more = f" and {len(names) - MAX_CLASSES:,} more" if len(names) > MAX_CLASSES else ""
    return ", ".join(items) + more


def overview(prepared: Prepared, validation: float) -> list[str]:
    """At a fraction of 1. The counts are the same under every seed, but for copies of an image, which go together."""
    rows = make_streams(prepared, [0], [1.0], validation)
    classes = sum(len(task.labels) for task in prepared.tasks)
    lines = [
        f"Read {_counted(len(prepared.tasks), 'task', 'tasks')} with {_counted(classes, 'class', 'classes')}. "
        f"Images for {'/'.join(_SPLITS.values())}:"
    ]
    for index, task in enumerate(prepared.tasks[:MAX_TASKS]):
        arrays = prepared.sources[task.source].arrays
        columns = []
        for split in _SPLITS:
            labels = arrays["test_labels" if split == "test" else "train_labels"][rows[rows_key(index, split, 0, 1.0)]]
            columns.append(np.bincount(labels, minlength=max(task.labels) + 1)[task.labels])
        counts = np.stack(columns, 1)
        name = f" ({task.name})" if task.name else ""
        lines.append(f"  Task {index}{name}, {'/'.join(map(str, counts.sum(0)))}: {_classes(task.classes, counts)}")
    if len(prepared.tasks) > MAX_TASKS:
        lines.append(f"  and {len(prepared.tasks) - MAX_TASKS:,} more tasks, which tasks.parquet lists")
    return lines + [note for source in prepared.sources.values() for note in source.notes]


def print_overview(prepared: Prepared, validation: float) -> None:
    console.print("\n".join(overview(prepared, validation)))
