"""Published files: taken from `data.root` if they are there, else downloaded and checked."""

from dataclasses import dataclass
from pathlib import Path

from halrp.errors import InputError


@dataclass(frozen=True)
class Published:
    path: str  # under data.root
    url: str
    sha256: str | None


def hub_file(folder: str, repo: str, revision: str, file: str, sha256: str | None) -> Published:
    return Published(f"{folder}/{file}", f"https://huggingface.co/datasets/{repo}/resolve/{revision}/{file}", sha256)


def fetch(file: Published, root: Path) -> Path:
    """The file's place under `root`. One that is there already is judged by its content, when it is read."""
    path = root / file.path
    if path.exists():
        return path
    import pooch

    try:  # pooch moves a download into place only once its hash is right
        pooch.retrieve(file.url, file.sha256 and f"sha256:{file.sha256}", fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not download {file.url}: {error}\nFetch it by hand and save it as {path}") from error
    return path
