"""Copy a sweep's results to this machine, from a URI or from the disk of a Ray cluster's head."""

import base64
import io
import shlex
import time
import zipfile
from pathlib import Path

from halrp.errors import InputError
from pipeline.console import console
from pipeline.results.folder import ResultsFolder
from pipeline.store.files import open_files
from pipeline.workspace import is_uri

TIMEOUT_SECONDS = 300
SUFFIXES = (".parquet", ".json", ".html")
_MARK = "halrp-results:"
# Only a job's log comes back through the Jobs API, so this job prints the folder. It needs just the standard library.
_PRINT_FOLDER = f"""
import base64, io, pathlib, sys, zipfile
buffer = io.BytesIO()
with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
    for path in pathlib.Path(sys.argv[1]).glob("*"):
        if path.suffix in {SUFFIXES!r}:
            archive.write(path, path.name)
print({_MARK!r} + base64.b64encode(buffer.getvalue()).decode())
"""


def _from_head(folder: str, address: str | None) -> dict[str, bytes]:
    import pipeline.execution  # noqa: F401  (Ray's settings come first, and a URI needs no Ray)

    # isort: split
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    try:
        client = JobSubmissionClient(address)
        job = client.submit_job(entrypoint=shlex.join(["python", "-c", _PRINT_FOLDER, folder]))
    except (ConnectionError, RuntimeError, ValueError, AuthenticationError) as error:
        raise InputError(f"Could not reach Ray's Jobs API. Give its --address. {error}") from error
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not client.get_job_status(job).is_terminal():
        if time.monotonic() > deadline:
            raise InputError(f"The cluster did not run the job {job} within {TIMEOUT_SECONDS} s.")
        time.sleep(0.2)
    log = client.get_job_logs(job)
    client.delete_job(job)
    lines = [line.removeprefix(_MARK) for line in log.splitlines() if line.startswith(_MARK)]
    if not lines:
        raise InputError(f"The cluster could not read {folder}:\n{log[-1000:]}")
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(lines[0]))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def fetch(location: str, out: Path, address: str | None, force: bool) -> None:
    folder = ResultsFolder(out, force)
    folder.claim_for_sweep()
    if is_uri(location):
        files = open_files(location)
        contents = {name: files.read(name) or b"" for name in files.names("") if name.endswith(SUFFIXES)}
    else:
        contents = _from_head(location, address)
    if not contents:
        raise InputError(f"{location} holds no results.")
    folder.write_sweep({Path(name).name: data for name, data in contents.items()})
    console.print(f"Copied {', '.join(sorted(contents))} to {out}")
