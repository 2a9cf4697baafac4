"""Give every worker a way to the store, with or without a shared disk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from halrp.errors import InputError
from pipeline.store.files import Files, LocalFiles, open_files


class RelayedFiles:
    """A folder on the driver's node, reached through an actor there."""

    def __init__(self, location: str, actor: Any) -> None:
        self.location = location
        self.actor = actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """Any method of `Files`."""
        if method not in vars(Files) or method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return ray.get(getattr(self.actor, method).remote(*arguments, **options))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayActorError as error:
            raise ConnectionError(f"The driver's node, which holds {self.location}, does not answer.") from error


@dataclass(frozen=True)
class StoreAccess:
    location: str
    probe: str  # a file that only this run's store has
    relay: Any = None

    def open(self) -> Files:
        failure = None
        try:
            files = open_files(self.location)
            if files.size(self.probe) is not None:
                return files
        except (OSError, InputError) as error:
            failure = error
        if self.relay is not None:
            return cast(Files, RelayedFiles(self.location, self.relay))
        cause = failure or "it sees other content there"
        raise InputError(
            f"The node {ray.util.get_node_ip_address()} cannot use the store {self.location}: {cause}\n"
            "Give every node the driver's credentials and endpoint, or set run.store to a folder."
        ) from failure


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
        except ray.exceptions.TaskUnschedulableError, ray.exceptions.WorkerCrashedError:
            continue  # the node has just left
    return access
