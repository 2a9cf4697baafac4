"""The columns of the result tables. They only ever gain some."""

import pyarrow as pa

TEXT = pa.string()
INT = pa.int64()
REAL = pa.float64()

GROUP = {
    "benchmark": TEXT,
    "model": TEXT,
    "method": TEXT,
    "recipe": TEXT,
    "seeding": TEXT,
    "fraction": REAL,
    "scenario": TEXT,
}
STUDY = ("benchmark", "model", "recipe", "seeding", "scenario")  # the labels that all groups of a sweep share
TRIAL = {"trial": TEXT, **GROUP, "order": TEXT, "seed": INT}
SIZES = {"parameters": INT, "stored_bytes": INT, "learning_parameters": INT, "learning_bytes": INT}
COSTS = {"seconds": REAL, "train_seconds": REAL, "updates": INT}
RESOURCES = {
    "task": INT,
    **COSTS,
    "peak_memory_bytes": INT,
    "peak_gpu_bytes": INT,
    **SIZES,
    "increment": REAL,
    "device": TEXT,
    "host": TEXT,
    "gpu": TEXT,
    "gpu_share": REAL,
    "threads": INT,
}
_DEFINITION = {"settings": TEXT, "changed": TEXT, "code": TEXT, "data": TEXT, "sequence": TEXT, "sweep": TEXT}

# By table: what follows the columns of `TRIAL`.
COLUMNS = {
    "accuracy": {
        "step": INT,
        "task": INT,
        "position": INT,
        "accuracy": REAL,
        "val_accuracy": REAL,
        "task_accuracy": REAL,
    },
    "ranks": {"task": INT, "layer": TEXT, "rank": INT, "full_rank": INT},
    "resources": {"step": INT, **RESOURCES},
    "losses": {"step": INT, "task": INT, "phase": TEXT, "epoch": INT, "loss": REAL},
    "scalars": {"step": INT, "task": INT, "name": TEXT, "index": INT, "value": REAL},
    "trials": {
        "acc": REAL,
        "val_acc": REAL,
        "bwt": REAL,
        "increment": REAL,
        **SIZES,
        **COSTS,
        "device": TEXT,
        "device_name": TEXT,
        "shared_gpu": pa.bool_(),
        **_DEFINITION,
        "reused": TEXT,
        "average_acc": REAL,
        "task_acc": REAL,
        "nondeterministic": pa.bool_(),
        "nondeterministic_kernels": TEXT,
    },
    "missing": {**_DEFINITION, "cause": TEXT},
}
_TASKS = {
    "benchmark": TEXT,
    "task": INT,
    "source": TEXT,
    "classes": pa.list_(TEXT),
    "transform": TEXT,
    "test_count": INT,
    "source_digest": TEXT,
    "input": TEXT,
}
SCHEMAS = {name: pa.schema(TRIAL | columns) for name, columns in COLUMNS.items()} | {"tasks": pa.schema(_TASKS)}

PER_TRIAL = tuple(SCHEMAS)  # what `evaluate` gives
COMBINED = ("opd", "summary")  # what `aggregate` makes of those

# What the files of release 0.1 lack, beside `scenario`. Such a table reads as empty.
LATER_TABLES = {"losses", "scalars", "missing"}
# Such a column repeats the one that is named here, or is null.
LATER_COLUMNS = {"task_accuracy": "accuracy", "task_acc": "acc"} | dict.fromkeys(
    ("sweep", "reused", "average_acc", "input", "nondeterministic", "nondeterministic_kernels")
)
