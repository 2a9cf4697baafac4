"""The params file, store and MLflow address that a command works with, where its options name none."""

from collections.abc import Iterable
from pathlib import Path

from pipeline.config.loading import find_file, load_config
from pipeline.config.schema import Config
from pipeline.console import console
from pipeline.store.trials import Store
from pipeline.workspace import output


def announced_config(params: Path | None, assignments: Iterable[str] = ()) -> Config:
    path = find_file(params)
    console.print(f"Settings: {path or 'the defaults, since there is no params.yaml here'}")
    return load_config(path, assignments)


def local_config() -> Config:
    return load_config(find_file(None))


def chosen_store(location: str | None) -> Store:
    return Store(output(location or local_config().run.store))
