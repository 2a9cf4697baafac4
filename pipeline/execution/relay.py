"""Give every worker a way to the store, with or without a shared disk."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from halrp.errors import InputError
from pipeline.store.files import Files, LocalFiles, open_files


class RelayedFiles:
    """A folder on the driver's node, reached through an actor there."""

    def __init__(self, location: str, actor: Any) -> None:
        self.location, self.actor = location, actor

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(self.actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def read(self, path: str) -> bytes | None:
        return self._call("read", path)

    def write(self, path: str, data: bytes, durable: bool = False) -> None:
        self._call("write", path, data, durable)

    def size(self, path: str) -> int | None:
        return self._call("size", path)

    def names(self, folder: str) -> list[str]:
        return self._call("names", folder)

    def remove(self, path: str) -> None:
        self._call("remove", path)


@dataclass(frozen=True)
class StoreAccess:
    location: str
    probe: str  # a file that only this run's store has
    relay: Any = None

    def open(self) -> Files:
        try:
            files = open_files(self.location)
            if files.size(self.probe) is not None:
                return files
            cause = "it sees other content there"
        except (OSError, InputError) as error:
            cause = str(error)
        if self.relay is not None:
            return RelayedFiles(self.location, self.relay)
        raise InputError(
            f"The node {ray.util.get_node_ip_address()} cannot use the store {self.location}: {cause}\n"
            "Give every node the driver's credentials and endpoint, or set run.store to a folder."
        )


def _on(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def _problem(access: StoreAccess) -> str | None:
    try:
        access.open()
    except InputError as error:
        return str(error)
    return None


def share_store(files: Files, probe: str) -> StoreAccess:
    """On a cluster: relay a folder for the nodes that lack it, or check that each node can read a URI."""
    if isinstance(files, LocalFiles):
        here = ray.get_runtime_context().get_node_id()
        options: dict[str, Any] = _on(here) | {"max_concurrency": 8, "max_restarts": -1, "max_task_retries": 3}
        return StoreAccess(files.location, probe, ray.remote(**options)(LocalFiles).remote(files.location))
    access = StoreAccess(files.location, probe)
    workers = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    for answer in [ray.remote(**_on(node))(_problem).remote(access) for node in workers]:
        try:
            if problem := ray.get(answer):
                raise InputError(problem)
        except (ray.exceptions.TaskUnschedulableError, ray.exceptions.WorkerCrashedError):
            continue  # the node has just left
    return access
