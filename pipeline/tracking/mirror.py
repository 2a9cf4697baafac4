"""Bring one MLflow experiment into agreement with the store: a run for each trial, written by the driver alone."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from pipeline.console import redact
from pipeline.digests.content import digest
from pipeline.store.records import read_record, write_record
from pipeline.store.results import Result, Reuse
from pipeline.store.sweeps import Sweep
from pipeline.store.trials import Store
from pipeline.tracking import runs, view
from pipeline.tracking.catalogue import Catalogue, Cell
from pipeline.tracking.experiments import open_experiment, pages
from pipeline.tracking.location import database_file
from pipeline.tracking.points import Final, Point, group_points
from pipeline.tracking.runs import OWNER, Progress, Run, Target, steps_digest

if TYPE_CHECKING:
    from mlflow import MlflowClient

STORE_ID = "halrp-store-id.json"


def owner_of(store: Store) -> str:
    """Tells this store's runs from those of another under the same name, even of one at the same path elsewhere."""
    if read_record(store.files, STORE_ID) is None:
        with suppress(OSError):  # it may be read-only
            write_record(store.files, STORE_ID, uuid.uuid4().hex, durable=True)
    return digest(read_record(store.files, STORE_ID), store.files.location)


@dataclass(frozen=True)
class _Finished:
    """Small enough to keep for every trial of a store."""

    count: int
    digest: str
    final: Final
    has_model: bool
    reused: Reuse | None

    @staticmethod
    def of(result: Result) -> _Finished:
        steps = result.steps
        return _Finished(len(steps), steps_digest(steps), Final.of(steps), result.model is not None, result.reused)


class Mirror:
    def __init__(self, client: MlflowClient, name: str, store: Store, sweeps: Sequence[Sweep]) -> None:
        """`sweeps` are all of the store's."""
        self.client = client
        self.store = store
        self.catalogue = Catalogue([sweep for sweep in sweeps if sweep.plan.name == name])
        self.owner = owner_of(store)
        self.experiment = open_experiment(client, name, self._experiment_tags())
        self.finished: dict[str, _Finished] = {}
        self.problems: dict[str, str] = {}  # by key: why MLflow has refused a write
        self.created_runs = False
        self.load_runs()

    def _experiment_tags(self) -> dict[str, str]:
        page = view.LARGEST_PAGE if database_file(self.client.tracking_uri) else view.USUAL_PAGE
        count = sum(map(len, self.catalogue.entries.values()))
        return view.experiment_tags(set(self.catalogue.labels.values()), count <= page)

    def load_runs(self) -> None:
        self.runs: dict[str, list[Run]] = defaultdict(list)
        for run in sorted(map(Run.of, pages(self.client.search_runs, [self.experiment])), key=lambda run: run.id):
            if "trial" in run.tags:
                self.runs[run.tags["trial"]].append(run)

    def update_all(self, removed: Collection[str] = ()) -> None:
        """The runs of `removed` trials go even if another store, or an older release, wrote them."""
        self.update(dict.fromkeys([*self.catalogue.entries, *self.runs]), removed=removed)

    def update(self, keys: Collection[str], own: bool = False, removed: Collection[str] = ()) -> None:
        """With `own`, the caller is running these trials, which its heartbeat may not say yet."""
        peers = self.catalogue.peers(keys).difference(keys)
        self._read_results([*keys, *(peers - self.finished.keys())])
        failures = self.store.failures()
        running = {key for driver in self.store.live() for key in driver}
        if own:
            running.update(key for key in keys if key not in failures)
        figures: dict[Cell, tuple[str, list[Point]] | None] = {}
        for key in [*keys, *(peers & self.finished.keys())]:
            progress = self._progress(key, failures.get(key), key in running)
            targets = self._targets(key, progress, figures) if progress else []
            self._write_or_note(key, targets, key in removed)

    def _read_results(self, keys: list[str]) -> None:
        keys = [key for key in keys if key in self.catalogue.entries]
        for key, result in zip(keys, self.store.results(keys), strict=True):
            if result:
                self.finished[key] = _Finished.of(result)
            else:
                self.finished.pop(key, None)

    def _progress(self, key: str, failure: str | None, is_running: bool) -> Progress | None:
        """None if the store has nothing of this trial."""
        if key not in self.catalogue.entries:
            return None
        steps = cache(partial(self.store.steps, key))
        if finished := self.finished.get(key):
            tags = {"error": None, "reused": str(finished.reused)[:4000] if finished.reused else None}
            model_store = self.store.files.location if finished.has_model else None
            return Progress("FINISHED", finished.count, finished.digest, steps, tags, model_store)
        if not steps() and not failure:
            return None
        status = "RUNNING" if is_running else "FAILED" if failure else "KILLED"
        error = redact(str(failure))[:4000] if status == "FAILED" else None
        return Progress(status, len(steps()), steps_digest(steps()), steps, {"error": error, "reused": None})

    def _figures(self, cell: Cell) -> tuple[str, list[Point]] | None:
        """With their digest. None until all of the cell is finished."""
        if any(trial.key not in self.finished for trial in cell.trials):
            return None
        points = group_points([self.finished[trial.key].final for trial in cell.trials], cell.orders)
        return digest(points)[:12], points

    def _targets(
        self, key: str, progress: Progress, figures: dict[Cell, tuple[str, list[Point]] | None]
    ) -> list[Target]:
        by_size = {}
        for cell in self.catalogue.cells[key]:
            if cell not in figures:
                figures[cell] = self._figures(cell)
            if found := figures[cell]:
                by_size[len(cell.trials)] = found
        groups = dict(by_size.values())
        reused = self.finished[key].reused if key in self.finished else None
        targets = []
        for entry in self.catalogue.entries[key]:
            params = entry.params(reused.settings if reused else {})
            tags = self.catalogue.tags(entry) | {OWNER: self.owner}
            targets.append(Target(key, entry.name, params, tags, progress, groups))
        return targets

    def _write_or_note(self, key: str, targets: list[Target], removed: bool) -> None:
        """A run that MLflow refuses holds up no other. If MLflow itself is down, this raises."""
        try:
            self._write(key, targets, removed)
        except Exception as error:
            self.client.get_experiment(self.experiment)
            self.problems[key] = redact(f"{targets[0].name if targets else key}: {error}")[:500]
        else:
            self.problems.pop(key, None)

    def _write(self, key: str, targets: list[Target], removed: bool) -> None:
        """Where two sweeps each made a run for one trial, both keep the same and delete the other."""
        present = self.runs[key]
        kept = [next((run for run in present if run.can_become(target)), None) for target in targets]
        stale = [run for run in present if run not in kept]
        if not targets and not removed:
            stale = [run for run in stale if run.tags.get(OWNER) == self.owner]
        users_tags = {name: value for run in stale for name, value in run.users_tags().items()}
        self._delete(key, stale)
        for target, run in zip(targets, kept, strict=True):
            if run is None:
                self.created_runs = True
                run = runs.create(self.client, self.experiment, target, users_tags)
                present.append(run)
            runs.update(self.client, run, target)

    def _delete(self, key: str, stale: Iterable[Run]) -> None:
        for run in stale:
            self.client.delete_run(run.id)
            self.runs[key].remove(run)
