"""The store's records: sweeps, finished trials, steps of unfinished ones, failures and heartbeats."""

import os
import socket
import time
from collections.abc import Iterable, Iterator

import psutil

from halrp.errors import InputError
from pipeline.plan import Plan
from pipeline.store.files import Files, each, open_files
from pipeline.store.manifests import read_steps
from pipeline.store.records import Record, read_folder, read_record, write_record
from pipeline.store.results import Result, Step
from pipeline.store.sweeps import Sweep, current_commit

MODELS = "tensors"
SHARED = "shared"
SHARED_TENSORS = f"{SHARED}/{MODELS}"
HEARTBEAT_SECONDS = 5


def tensor_path(folder: str, name: str) -> str:
    return f"{folder}/{name}.safetensors"


class Store:
    def __init__(self, files: Files | str) -> None:
        self.files = open_files(files) if isinstance(files, str) else files
        self.checked_tensors: set[str] = set()  # the files of a frozen base that were found whole, or written

    def result(self, key: str) -> Result | None:
        for path in self._result_paths(key):
            if record := read_record(self.files, path):
                return Result.from_json(record)
        return None

    def results(self, keys: Iterable[str]) -> Iterator[Result | None]:
        listed = {name.partition(".")[0] for name in self.files.names("results")}
        return each(self.files, lambda key: self.result(key) if key in listed else None, keys)

    def finished(self, keys: Iterable[str]) -> set[str]:
        return {result.key for result in self.results(set(keys)) if result}

    def finish(self, result: Result, replacing: Result | None = None) -> None:
        """Of two sweeps that finish one trial, the first one's result stands."""
        standing = self.result(result.key)
        if standing in (None, replacing) and standing != result:
            record = result.to_json()
            for path in self._result_paths(result.key):
                write_record(self.files, path, record, durable=True)
        self.discard_work(result.key)

    @staticmethod
    def _result_paths(key: str) -> tuple[str, str]:
        """Hours of training end in a few kilobytes, so these are written twice."""
        return f"results/{key}.json", f"results/{key}.copy.json"

    def tensor_files(self, folder: str = MODELS) -> set[str]:
        """The digests that name the files in `folder`."""
        return {name.removesuffix(".safetensors") for name in self.files.names(folder)}

    @staticmethod
    def work_folder(key: str) -> str:
        return f"work/{key}"

    def steps(self, key: str) -> list[Step]:
        """The steps that a trial has done, finished or not."""
        result = self.result(key)
        if result is None:
            steps = read_steps(self.files, self.work_folder(key))
            result = self.result(key)  # it may have finished meanwhile
        return result.steps if result else steps

    def discard_work(self, key: str) -> None:
        self.files.remove(self.work_folder(key))
        self.files.remove(f"failures/{key}.json")

    def fail(self, key: str, cause: str, details: str) -> None:
        write_record(self.files, f"failures/{key}.json", {"key": key, "cause": cause, "details": details})

    def failures(self) -> dict[str, str]:
        return {record["key"]: record["cause"] for record in read_folder(self.files, "failures")}

    def add_sweep(self, plan: Plan, settings: Record | None = None) -> Sweep:
        """Record that `plan` is run now. One that has run before keeps its first time and commit."""
        path = f"sweeps/{plan.digest}.json"
        now = time.time()
        record = read_record(self.files, path) or {"plan": plan.to_json(), "started": now, "commit": current_commit()}
        record |= {"last_run": now, "settings": settings or record.get("settings", {})}
        write_record(self.files, path, record, durable=True)
        return Sweep.from_json(record)

    def sweeps(self) -> list[Sweep]:
        """The one that started first comes first."""
        return sorted(map(Sweep.from_json, read_folder(self.files, "sweeps")), key=lambda sweep: sweep.started)

    def sweep(self, start: str) -> Sweep:
        """The one whose id starts so."""
        sweeps = self.sweeps()
        found = [sweep for sweep in sweeps if sweep.id.startswith(start.strip().lower())]
        if len(found) != 1:
            ids = ", ".join(sweep.id for sweep in (found or sweeps)[-20:]) or "none"
            raise InputError(f"{start!r} starts the id of {len(found)} sweeps in {self.files.location}. It has: {ids}.")
        return found[0]

    def beat(self, driver: str, running: dict[str, int]) -> None:
        """Say which trials a driver is running, and how many steps each has done."""
        record = {"time": time.time(), "running": running, "machine": _machine(), "pid": os.getpid()}
        write_record(self.files, self.heartbeat_path(driver), record)

    @staticmethod
    def heartbeat_path(driver: str) -> str:
        return f"live/{driver}.json"

    def live(self) -> list[dict[str, int]]:
        """The running trials of each driver that was heard from lately, and is not known to have died since."""
        return [record["running"] for record in read_folder(self.files, "live") if _is_alive(record)]

    def leave(self, driver: str, complete: bool) -> None:
        """The last driver to leave, with its sweep complete, drops the tensors that were kept only for sharing."""
        self.files.remove(self.heartbeat_path(driver))
        present = self.tensor_files(SHARED_TENSORS) if complete and not self.live() else set()
        if present:
            written = {name for record in read_folder(self.files, SHARED) for name in record["tensors"].values()}
            self.remove(tensor_path(SHARED_TENSORS, name) for name in present & written)

    def remove(self, paths: Iterable[str]) -> None:
        for _ in each(self.files, self.files.remove, paths):
            pass


def _machine() -> str:
    """Equal for two processes only if a process id means the same to both, which containers can break."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.readlink(namespace) if os.path.islink(namespace) else ''}"


def _is_alive(heartbeat: Record) -> bool:
    if time.time() - heartbeat["time"] >= 6 * HEARTBEAT_SECONDS:
        return False
    if heartbeat.get("machine") != _machine():
        return True
    try:
        return bool(psutil.Process(heartbeat["pid"]).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return psutil.pid_exists(heartbeat["pid"])
