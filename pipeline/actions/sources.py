"""The tables of the sweeps that a user names: by a results folder, a URI or an id."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline import workspace
from pipeline.results.folder import ResultsFolder
from pipeline.results.merge import merge
from pipeline.results.tables import Tables, evaluate
from pipeline.store.trials import Store

OpenStore = Callable[[], Store]  # only an id needs the store, and params.yaml to find it


def is_id(source: str) -> bool:
    """A folder of that name comes first."""
    return re.fullmatch(r"[0-9a-fA-F]{4,32}", source) is not None and not Path(workspace.output(source)).exists()


def read_source(source: str, open_store: OpenStore) -> Tables:
    """The per-trial tables of a results folder, a URI or a sweep's id."""
    if not is_id(source):
        return ResultsFolder(source).tables()
    store = open_store()
    return evaluate(store.sweep(source).plan, store)


def read_merged(sources: Sequence[str], open_store: OpenStore) -> Tables:
    return merge({source: read_source(source, open_store) for source in sources})
