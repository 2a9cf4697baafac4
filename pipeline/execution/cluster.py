"""Join the cluster that RAY_ADDRESS names, or start a private Ray on this machine."""

import gc
import json
import logging
import os
import secrets
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import ray

from halrp.errors import InputError
from pipeline.digests.code import PROJECT
from pipeline.errors import SweepError

_OBJECT_STORE_SLACK = 256 << 20


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


def nodes() -> list[Node]:
    """Those that are alive now."""
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in resources]


def cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    if address and address.startswith(("ray://", "http://", "https://")):
        raise InputError(
            f"RAY_ADDRESS={address} reaches a cluster from outside. Use `ray job submit -- python -m pipeline.sweep` "
            "from here, or run on one of its nodes with RAY_ADDRESS=auto."
        )
    return None if address == "local" else address or None


def _copy_code(folder: Path, user_files: Mapping[Path, Path]) -> None:
    """Workers run a copy, so that edits during a sweep cannot reach trials that were keyed by the old code."""
    for package in PROJECT:
        shutil.copytree(str(files(package)), folder / package)
    for relative, path in user_files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / relative)


def _shell_safe_python(folder: Path) -> str:
    """Ray puts the interpreter's path in a shell command unquoted. A link gives it one without spaces."""
    if os.name == "nt" or shlex.quote(sys.executable) == sys.executable:
        return sys.executable
    (folder / "python").symlink_to(sys.prefix)
    return str(folder / "python" / os.path.relpath(sys.executable, sys.prefix))


def _start_private(folder: Path, data_bytes: int, gpus: int) -> None:
    # A new head asks cloud metadata addresses where it runs, with usage reports off too. No setting
    # stops that; only this file in its home folder does.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    python = patch.object(sys, "executable", _shell_safe_python(folder))
    with python, patch.dict(os.environ, HOME=str(folder), USERPROFILE=str(folder)):
        ray.init(
            address="local",
            num_cpus=len(os.sched_getaffinity(0)) if _pinned() else None,
            num_gpus=gpus,
            include_dashboard=False,
            object_store_memory=data_bytes + _OBJECT_STORE_SLACK,
            logging_level=logging.ERROR,
            _temp_dir=str(folder / "ray"),
        )


def _pinned() -> bool:
    """Ray counts the machine's or the container's cores, even where `taskset` or Slurm allows fewer."""
    return hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 0)


def _join(address: str, code: Path) -> None:
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
    modules = [*map(str, sorted(code.iterdir())), *job.get("py_modules", [])]
    try:
        with patch.dict(os.environ, RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(address=address, runtime_env={"py_modules": modules}, logging_level=logging.ERROR)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Could not join the Ray cluster at RAY_ADDRESS={address}: {error}") from error


@contextmanager
def connect(user_files: Mapping[Path, Path], data_bytes: int, local_gpus: int) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as the connection."""
    address = cluster_address()
    # Ray's socket paths, some 70 bytes below this folder, must stay under about 100.
    parent = os.environ.get("RAY_TMPDIR") or (None if len(tempfile.gettempdir()) < 16 or os.name == "nt" else "/tmp")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)))
        _copy_code(folder / "code", user_files)
        stack.callback(ray.shutdown)
        # First: Ray ends the process if another thread frees one of its handles while it shuts down.
        stack.callback(gc.collect)
        with chdir(folder / "code"):  # workers import from the driver's folder first
            try:
                if address:
                    _join(address, folder / "code")
                else:
                    _start_private(folder, data_bytes, local_gpus)
            except InputError:
                raise
            except Exception as error:  # Ray raises bare exceptions, such as a time-out on an overloaded machine
                raise SweepError(f"Ray did not start: {error}") from error
        yield folder
