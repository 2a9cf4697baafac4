"""Connect to Ray, whether that is the cluster that RAY_ADDRESS names or a private one, and read its size."""

import gc
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import ray

from halrp.errors import InputError
from halrp.garbage import collected_after
from pipeline.digests.code import PROJECT
from pipeline.errors import SweepError
from pipeline.execution import overrides, private
from pipeline.execution.gpus import usable_gpus
from pipeline.workspace import cluster_address


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


def nodes() -> list[Node]:
    """Those that are alive now."""
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in resources]


def node_types() -> list[Node]:
    """Those that the cluster's autoscaler may start, if it has one."""
    config = ray._private.state.state.get_cluster_config()
    groups = [group for group in config.node_group_configs if group.max_count] if config else []
    return [Node(group.resources.get("CPU", 0), group.resources.get("GPU", 0)) for group in groups]


def wait_for_a_node() -> None:
    """Ask for one CPU, and wait until some node has it."""
    ray.get(ray.remote(num_cpus=1, max_retries=-1)(lambda: None).remote())


def _copy_code(folder: Path, user_files: Mapping[Path, Path]) -> None:
    """Workers run a copy, so that edits during a sweep cannot reach trials that were keyed by the old code."""
    for package in PROJECT:
        shutil.copytree(str(files(package)), folder / package)
    for relative, path in user_files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / relative)


def _join(address: str, code: Path) -> None:
    if address.startswith(("ray://", "http://", "https://")):
        raise InputError(
            f"RAY_ADDRESS={address} reaches a cluster from outside. Use `ray job submit -- python -m pipeline.sweep` "
            "from here, or run on one of its nodes with RAY_ADDRESS=auto."
        )
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
    modules = [*map(str, sorted(code.iterdir())), *job.get("py_modules", [])]
    try:
        with overrides.environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
            ray.init(address=address, runtime_env={"py_modules": modules}, logging_level=logging.ERROR)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Could not join the Ray cluster at RAY_ADDRESS={address}: {error}") from error


def _scratch_parent() -> str | None:
    """Ray's socket paths, some 70 bytes below the scratch folder, must stay under about 100."""
    if given := os.environ.get("RAY_TMPDIR"):
        return given
    return None if len(tempfile.gettempdir()) < 16 or os.name == "nt" else "/tmp"


def _start(folder: Path, data_bytes: int, device: str) -> None:
    # Workers import from the driver's folder first. Ray's own answer to SIGTERM would skip our clean-up.
    with chdir(folder / "code"), overrides.attribute(ray._private.utils, "set_sigterm_handler", lambda handler: None):
        try:
            if address := cluster_address():
                _join(address, folder / "code")
            else:
                private.start(folder, data_bytes, usable_gpus(device))
        except InputError:
            raise
        except Exception as error:  # Ray raises bare exceptions, such as a time-out on an overloaded machine
            raise SweepError(f"Ray did not start: {error}") from error


def _shut_down() -> None:
    """Ray ends the process if another thread frees one of its handles meanwhile, so the collector waits."""
    with collected_after():
        private.shut_down()
        gc.collect()


@contextmanager
def connect(user_files: Mapping[Path, Path], data_bytes: int, device: str) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as the connection."""
    if ray.is_initialized():
        raise InputError("This process is connected to Ray already. Call ray.shutdown(), and set RAY_ADDRESS to join.")
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(dir=_scratch_parent(), ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        _copy_code(folder / "code", user_files)
        stack.callback(private.end_processes, folder)
        stack.callback(_shut_down)
        _start(folder, data_bytes, device)
        yield folder
