"""A Ray of the sweep's own: on this machine, on loopback only, and gone with all its processes at the end."""

import logging
import os
import secrets
import shlex
import signal
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray._private.node import Node

from pipeline.errors import STOP_SIGNALS
from pipeline.execution import overrides

_OBJECT_STORE_SLACK = 256 << 20
_MARK = "HALRP_PRIVATE_RAY"  # in the environment of each of its processes, with its folder as the value
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")


def _shell_safe_python(folder: Path) -> str:
    """Ray puts the interpreter's path in a shell command unquoted. A link gives it one without spaces."""
    if os.name == "nt" or shlex.quote(sys.executable) == sys.executable:
        return sys.executable
    (folder / "python").symlink_to(sys.prefix)
    return str(folder / "python" / os.path.relpath(sys.executable, sys.prefix))


def _allowed_cpus() -> int | None:
    """Ray counts the machine's or the container's cores, even where `taskset` or Slurm allows fewer."""
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 0):
        return len(os.sched_getaffinity(0))
    return None


def users_folders() -> dict[str, str]:
    """The variables that keep the user's caches and packages in reach of a process with another home folder."""
    given = {name: os.environ[name] for name in _CACHES if os.environ.get(name)}
    folders = {"XDG_CACHE_HOME": "~/.cache", "PYTHONUSERBASE": site.getuserbase()} | given
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in folders.items()}


@contextmanager
def _deaf_children() -> Iterator[None]:
    """A scheduler signals every process of a job. If Ray's servers died of that, Ray would end the driver unprepared.

    Processes started within this inherit its signal mask. Elsewhere than on Linux, Ray needs SIGTERM to reap them.
    """
    if sys.platform != "linux":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def hear_signals() -> None:
    """For a worker, which runs the user's code, and whose own children may have to be terminated."""
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def start(folder: Path, data_bytes: int, gpus: list[str]) -> None:
    # A new head asks cloud metadata addresses where it runs, with usage reports off too. No setting
    # stops that; only this file in its home folder does.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    variables = users_folders() | {"HOME": str(folder), "USERPROFILE": str(folder), _MARK: str(folder)}
    variables["SPT_NOENV"] = "1"  # or a worker's title overwrites its environment, and with it the mark
    if gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    with (
        overrides.attribute(sys, "executable", _shell_safe_python(folder)),
        overrides.environment(variables),
        _deaf_children(),
    ):
        ray.init(
            address="local",
            num_cpus=_allowed_cpus(),
            num_gpus=len(gpus),
            include_dashboard=False,
            object_store_memory=data_bytes + _OBJECT_STORE_SLACK,
            logging_level=logging.ERROR,
            _temp_dir=str(folder / "ray"),
        )


def shut_down() -> None:
    """`ray.shutdown`, without its second's wait for each process to answer SIGTERM."""
    kill = Node.kill_all_processes
    with overrides.attribute(Node, "kill_all_processes", lambda node, **_: kill(node, False, allow_graceful=False)):
        ray.shutdown()


def _processes(folder: Path) -> list[psutil.Process]:
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get(_MARK) == str(folder)]


def end_processes(folder: Path) -> None:
    """Those that `ray.shutdown` leaves: it knows of none after an interrupted start, and its agents outlive it."""
    while processes := _processes(folder):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.1)
        if all(process.is_running() for process in processes):  # stuck in the kernel, or not yet reaped
            return
