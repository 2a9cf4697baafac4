"""Whole-file reads and writes under a folder or a URI."""

import os
import random
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from halrp.errors import InputError
from halrp.storage.atomic import write_atomically
from pipeline.workspace import is_uri

RETRY_SECONDS = 90.0  # for so long an object store may answer with passing errors
# pyarrow raises a plain OSError for all of them. These are the words of its S3 and GCS clients.
_BUSY = re.compile(
    r"AWS Error (SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|REQUEST_TIMEOUT)"
    r"|HTTP status (5\d\d|408|429)|Status\((UNAVAILABLE|INTERNAL|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED)"
)
_UNREACHABLE = re.compile("AWS Error NETWORK_CONNECTION")


class StoreUnavailable(ConnectionError):
    """An object store's passing error has outlasted the retries."""


class Files(Protocol):
    location: str

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, path: str, data: bytes, durable: bool = False) -> None:
        """Readers see all of the file or none of it. A `durable` one also outlasts a power cut."""

    def size(self, path: str) -> int | None: ...

    def names(self, folder: str) -> list[str]: ...

    def remove(self, path: str) -> None:
        """A file, or a folder with its content. It need not exist."""


class LocalFiles:
    def __init__(self, location: str) -> None:
        self.location = location
        self.root = Path(location)

    def read(self, path: str) -> bytes | None:
        try:
            return (self.root / path).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes, durable: bool = False) -> None:
        write_atomically(self.root / path, data, durable)

    def size(self, path: str) -> int | None:
        try:
            return (self.root / path).stat().st_size
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        try:
            return [name for name in os.listdir(self.root / folder) if not name.startswith(".")]
        except FileNotFoundError:
            return []

    def walk(self, folder: str) -> dict[str, int]:
        """The size of each file under `folder`, hidden ones included, by its path from there."""
        sizes = {}
        for parent, _, names in os.walk(self.root / folder):
            inside = Path(parent).relative_to(self.root / folder)
            for name in names:
                with suppress(FileNotFoundError):
                    sizes[(inside / name).as_posix()] = os.path.getsize(os.path.join(parent, name))
        return sizes

    def remove(self, path: str) -> None:
        if (self.root / path).is_dir():
            shutil.rmtree(self.root / path, ignore_errors=True)
        else:
            (self.root / path).unlink(missing_ok=True)


class ObjectFiles:
    """An object store, where an upload appears whole or not at all, and folders need not be made."""

    def __init__(self, location: str) -> None:
        import pyarrow.fs  # a local store's commands start 0.1 s sooner without it

        try:
            self.fs, root = pyarrow.fs.FileSystem.from_uri(location)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{location}: {error}") from error
        self.location = location
        self.root = root.rstrip("/")
        self._selector = pyarrow.fs.FileSelector
        self._has_answered = False

    def _patiently[R](self, request: Callable[[str], R], path: str) -> R:
        """Repeat a request through passing errors. No answer counts as one only from a store that has answered."""
        deadline = time.monotonic() + RETRY_SECONDS
        pause = 0.25
        while True:
            try:
                answer = request(f"{self.root}/{path}".rstrip("/"))
            except OSError as error:
                is_unreachable = _UNREACHABLE.search(str(error))
                if not is_unreachable and not _BUSY.search(str(error)):
                    raise
                if time.monotonic() + pause > deadline or (is_unreachable and not self._has_answered):
                    raise StoreUnavailable(f"{self.location} is not available: {error}") from error
                time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # so that workers do not return in step
                pause = min(2 * pause, 8)
            else:
                self._has_answered = True
                return answer

    def read(self, path: str) -> bytes | None:
        def download(target: str) -> bytes | None:
            try:
                with self.fs.open_input_file(target) as file:
                    return bytes(file.readall())
            except FileNotFoundError:  # even if another worker has written it since
                return None
            except OSError:
                if self.fs.get_file_info(target).is_file:
                    raise
                return None

        return self._patiently(download, path)

    def write(self, path: str, data: bytes, durable: bool = False) -> None:
        def upload(target: str) -> None:
            with self.fs.open_output_stream(target, compression=None) as file:
                file.write(data)

        self._patiently(upload, path)

    def size(self, path: str) -> int | None:
        info = self._patiently(self.fs.get_file_info, path)
        return int(info.size) if info.is_file else None

    def _list(self, folder: str, recursive: bool) -> list[Any]:
        def listing(target: str) -> list[Any]:
            return list(self.fs.get_file_info(self._selector(target, allow_not_found=True, recursive=recursive)))

        return self._patiently(listing, folder)

    def names(self, folder: str) -> list[str]:
        return [info.base_name for info in self._list(folder, recursive=False)]

    def walk(self, folder: str) -> dict[str, int]:
        infos = self._list(folder, recursive=True)
        return {info.path.removeprefix(f"{self.root}/{folder}/"): info.size for info in infos if info.is_file}

    def remove(self, path: str) -> None:
        def delete(target: str) -> None:
            """GCS reports a missing path with a plain OSError, so what counts is whether the path is gone."""
            kind = self.fs.get_file_info(target).type.name
            try:
                if kind == "File":
                    self.fs.delete_file(target)
                elif kind == "Directory":
                    self.fs.delete_dir_contents(target, missing_dir_ok=True)
                    self.fs.delete_dir(target)
            except OSError:
                if self.fs.get_file_info(target).type.name != "NotFound":
                    raise

        self._patiently(delete, path)


def open_files(location: str) -> Files:
    if not is_uri(location):
        return LocalFiles(location)
    parts = urlsplit(location)
    if parts.scheme == "file":
        return LocalFiles(url2pathname(parts.path))
    if ":" in location.partition("://")[2].rpartition("@")[0]:
        raise InputError(
            f"A {parts.scheme}:// location must not hold a password, which would reach the logs. "
            "Set it in the environment instead, for S3 as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return ObjectFiles(location)


def each[T, R](files: Files, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with many requests in flight where each one waits for the network."""
    if isinstance(files, LocalFiles):
        yield from map(function, items)
        return
    items = list(items)
    with ThreadPoolExecutor(16) as pool:
        for start in range(0, len(items), 512):
            yield from pool.map(function, items[start : start + 512])
