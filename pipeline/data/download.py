"""Published files: taken from `data.root` if they are there, else downloaded and checked."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from halrp.errors import InputError
from pipeline.console import console, redact

HUB = "https://huggingface.co"
GITHUB = "https://raw.githubusercontent.com"
PAUSES = (1.0, 2.0, 4.0)  # in seconds, before each further attempt
TIMEOUT_SECONDS = 30
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

Check = Callable[[Path], None]  # raises ValueError for a wrong file


@dataclass(frozen=True)
class Published:
    path: str  # under data.root
    url: str
    check: Check

    def download(self, folder: Path) -> Path:
        """Into `folder`, going on from what an earlier attempt left there."""
        path = folder / "download"
        path.touch()
        have = path.stat().st_size
        request = Request(self.url, headers={"Range": f"bytes={have}-"} if have else {})
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            with path.open("ab" if response.status == 206 else "wb") as file:
                while block := response.read(1 << 16):
                    file.write(block)
            if response.length:
                raise IncompleteRead(b"", response.length)
        return path

    def is_passing(self, error: Exception) -> bool:
        if isinstance(error, HTTPError):
            return error.code in _PASSING_STATUSES
        return isinstance(error, OSError | HTTPException)


@dataclass(frozen=True)
class OnHub(Published):
    endpoint: str
    repo: str
    revision: str
    file: str

    def download(self, folder: Path) -> Path:
        """huggingface_hub resumes a broken transfer, and knows the user's token and cache."""
        from huggingface_hub import hf_hub_download  # slow to import

        path = hf_hub_download(
            self.repo, self.file, repo_type="dataset", revision=self.revision, local_dir=folder, endpoint=self.endpoint
        )
        return Path(path)

    def is_passing(self, error: Exception) -> bool:
        """It has tried again itself, unless the server failed on the content."""
        return getattr(getattr(error, "response", None), "status_code", None) in _PASSING_STATUSES


def on_hub(repo: str, revision: str, file: str, check: Check) -> OnHub:
    endpoint = (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")
    url = f"{endpoint}/datasets/{repo}/resolve/{revision}/{file}"
    return OnHub(f"{repo.partition('/')[2]}/{file}", url, check, endpoint, repo, revision, file)


def _hashed(kind: str, expected: str, prefix: Callable[[int], bytes]) -> Check:
    def check(path: Path) -> None:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(kind, prefix(path.stat().st_size))).hexdigest()
        if found != expected:
            raise ValueError(f"its {kind} is {found}, not {expected}")

    return check


def sha256(expected: str) -> Check:
    return _hashed("sha256", expected, lambda size: b"")


def git_blob(expected: str) -> Check:
    """The id that Git gives the file's content."""
    return _hashed("sha1", expected, lambda size: b"blob %d\0" % size)


def _download(file: Published, folder: Path) -> Path:
    for pause in PAUSES:
        try:
            return file.download(folder)
        except Exception as error:
            if not file.is_passing(error):
                raise
        time.sleep(pause)
    return file.download(folder)


def fetch(file: Published, root: Path) -> Path:
    """The file's place under `root`. One that is there already is judged by its content, when it is read."""
    path = root / file.path
    if path.exists():
        return path
    console.print(redact(f"Downloading {file.url}"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as folder:
            downloaded = _download(file, Path(folder))
            file.check(downloaded)
            downloaded.replace(path)
    except Exception as error:  # the HTTP libraries' own errors share no class
        message = f"Could not download {file.url}: {error}\nFetch it by hand and save it as {path}"
        raise InputError(redact(message)) from error
    return path
