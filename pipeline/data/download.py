"""Published files: taken from `data.root` if they are there, else downloaded and checked."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halrp.errors import InputError
from pipeline.console import console

HUB = "https://huggingface.co/datasets"
GITHUB = "https://raw.githubusercontent.com"

Check = Callable[[Path], None]  # raises ValueError for a wrong file


@dataclass(frozen=True)
class Published:
    path: str  # under data.root
    url: str
    check: Check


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


def fetch(file: Published, root: Path) -> Path:
    """The file's place under `root`. One that is there already is judged by its content, when it is read."""
    path = root / file.path
    if path.exists():
        return path
    import pooch

    pooch.get_logger().setLevel("WARNING")  # or it advises on a hash that it was not given
    console.print(f"Downloading {file.url}")

    def download(url: str, scratch: str, _: Any) -> None:
        pooch.HTTPDownloader()(url, scratch, None)
        file.check(Path(scratch))

    try:  # pooch moves a download into place only if `download` returns
        pooch.retrieve(file.url, None, fname=path.name, path=path.parent, downloader=download)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not download {file.url}: {error}\nFetch it by hand and save it as {path}") from error
    return path
