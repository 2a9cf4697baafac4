"""Where relative paths point: the current folder, unless that is a Ray job's throw-away copy."""

import os
import shlex
from datetime import datetime
from pathlib import Path

RESULTS = "results"


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def cluster_address() -> str | None:
    """None where a sweep starts a Ray of its own."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def home() -> Path:
    """The folder for what must outlive the run."""
    if "runtime_resources" in Path.cwd().parts:
        return Path(os.environ.get("HALRP_HOME") or "~/halrp").expanduser()
    return Path.cwd()


def is_uri(location: str) -> bool:
    return "://" in location


def output(location: str) -> str:
    """A place to write to, as a URI or an absolute path."""
    return location if is_uri(location) else str(home() / Path(location).expanduser())


def source(location: str) -> Path:
    """A place to read from: in the current folder if it came along with a job, else under `home`."""
    path = Path(location).expanduser()
    return path.absolute() if path.exists() else home() / path


def work(name: str) -> Path:
    """A folder for what can be made again."""
    return home() / ".work" / name


def default_results() -> str:
    """Jobs that share a `home` each get a folder of their own."""
    if home() == Path.cwd():
        return RESULTS
    return f"{RESULTS}/{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"


def fetch_command(location: str) -> str:
    return f"halrp fetch {shlex.quote(location)}" + ("" if is_uri(location) else " --address <as for ray job submit>")
