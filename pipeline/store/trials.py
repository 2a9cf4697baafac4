"""The store's records: sweeps, finished trials, steps of unfinished ones, failures and heartbeats."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from pipeline.digests.content import digest
from pipeline.store.files import Files, each, open_files
from pipeline.store.records import read_record, write_record

if TYPE_CHECKING:
    from pipeline.plan import Plan

Record = dict[str, Any]

MODELS = "tensors"
SHARED = "shared"
HEARTBEAT_SECONDS = 5


class Store:
    def __init__(self, files: Files | str) -> None:
        self.files = open_files(files) if isinstance(files, str) else files

    def result(self, key: str) -> Record | None:
        """A finished trial: its definition, `steps`, and `model` if that was kept."""
        return next(filter(None, (read_record(self.files, path) for path in self._result_paths(key))), None)

    def results(self, keys: Iterable[str]) -> Iterator[Record | None]:
        listed = {name.partition(".")[0] for name in self.files.names("results")}
        return each(self.files, lambda key: self.result(key) if key in listed else None, keys)

    def finished(self, keys: Iterable[str]) -> set[str]:
        return {result["key"] for result in self.results(set(keys)) if result}

    def finish(self, result: Record) -> None:
        """Of two sweeps that finish one trial, the first one's result stands."""
        key = result["key"]
        if self.result(key) is None:
            for path in self._result_paths(key):
                write_record(self.files, path, result, durable=True)
        self.discard_work(key)

    @staticmethod
    def _result_paths(key: str) -> tuple[str, str]:
        """Hours of training end in a few kilobytes, so these are written twice."""
        return f"results/{key}.json", f"results/{key}.copy.json"

    @staticmethod
    def work_folder(key: str) -> str:
        return f"work/{key}"

    def checkpoint_path(self, key: str, step: int) -> str:
        return f"{self.work_folder(key)}/step-{step:05}.json"

    def checkpoints(self, key: str) -> Iterator[Record]:
        """An unfinished trial's whole step manifests, the latest first. Each has `steps` so far and `model`."""
        folder = self.work_folder(key)
        names = sorted((name for name in self.files.names(folder) if name.startswith("step-")), reverse=True)
        return filter(None, (read_record(self.files, f"{folder}/{name}") for name in names))

    def steps(self, key: str) -> list[Record]:
        """The steps that a trial has done, finished or not."""
        record = self.result(key) or next(self.checkpoints(key), None) or self.result(key)  # it may finish meanwhile
        return list(record["steps"]) if record else []

    def discard_work(self, key: str) -> None:
        self.files.remove(self.work_folder(key))
        self.files.remove(f"failures/{key}.json")

    def fail(self, key: str, cause: str, details: str) -> None:
        write_record(self.files, f"failures/{key}.json", {"key": key, "cause": cause, "details": details})

    def failures(self) -> dict[str, str]:
        return {record["key"]: record["cause"] for record in self._all("failures")}

    def add_sweep(self, plan: "Plan") -> None:
        content = plan.to_json()
        path = f"sweeps/{digest(content)}.json"
        if read_record(self.files, path) is None:
            write_record(self.files, path, {"started": time.time(), "plan": content}, durable=True)

    def sweeps(self) -> "list[tuple[float, Plan]]":
        """(when it first ran, its plan), the oldest first."""
        from pipeline.plan import Plan

        records = sorted(self._all("sweeps"), key=lambda record: record["started"])
        return [(record["started"], Plan.from_json(record["plan"])) for record in records]

    def beat(self, driver: str, running: dict[str, int]) -> None:
        """Say which trials a driver is running, and how many steps each has done."""
        write_record(self.files, self.heartbeat_path(driver), {"time": time.time(), "running": running})

    @staticmethod
    def heartbeat_path(driver: str) -> str:
        return f"live/{driver}.json"

    def live(self) -> list[dict[str, int]]:
        """The running trials of each driver that was heard from lately."""
        now = time.time()
        return [record["running"] for record in self._all("live") if now - record["time"] < 6 * HEARTBEAT_SECONDS]

    def leave(self, driver: str, complete: bool) -> None:
        """The last driver to leave, with its sweep complete, drops the tensors that were kept only for sharing."""
        self.files.remove(self.heartbeat_path(driver))
        if complete and not self.live():
            self.files.remove(f"{SHARED}/{MODELS}")

    def _all(self, folder: str) -> Iterator[Record]:
        paths = [f"{folder}/{name}" for name in self.files.names(folder)]
        return filter(None, each(self.files, lambda path: read_record(self.files, path), paths))
