"""The former interface, until its callers have moved to `tracker`, `sync` and `location`."""

from collections.abc import Iterable

from pipeline.plan import Plan, Trial
from pipeline.store.trials import Store
from pipeline.tracking import sync, tracker
from pipeline.tracking.experiments import open_client
from pipeline.tracking.location import database_file, tracking_uri

__all__ = ["Mirror", "Tracker", "database_file", "tracking_uri"]


class Tracker(tracker.Tracker):
    def close(self) -> None:
        self.__exit__(None, None, None)


class Mirror:
    def __init__(self, uri: str, name: str, store: Store) -> None:
        self.uri = uri
        self.name = name
        self.store = store

    def write_all(self, plan: Plan, trials: Iterable[Trial]) -> None:
        self.runs = sync.mirror_experiment(open_client(self.uri), self.name, self.store, self.store.sweeps()).runs

    def delete(self, keys: Iterable[str]) -> None:
        sync.forget(self.store, self.uri, list(keys))
