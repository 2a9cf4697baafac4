"""Whole-file reads and writes under a folder or a URI."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from halrp.errors import InputError
from halrp.storage.atomic import write_atomically
from pipeline.workspace import is_uri

T = TypeVar("T")
R = TypeVar("R")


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
        self.location, self.root = location, Path(location)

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

    def remove(self, path: str) -> None:
        if (self.root / path).is_dir():
            shutil.rmtree(self.root / path, ignore_errors=True)
        else:
            (self.root / path).unlink(missing_ok=True)


class ObjectFiles:
    """An object store, where an upload appears whole or not at all, and folders need not be made."""

    def __init__(self, location: str) -> None:
        from pyarrow import ArrowException, fs

        try:
            self.fs, root = fs.FileSystem.from_uri(location)
        except (ArrowException, OSError) as error:
            raise InputError(f"{location}: {error}") from error
        self.location, self.root = location, root.rstrip("/")

    def read(self, path: str) -> bytes | None:
        try:
            with self.fs.open_input_file(f"{self.root}/{path}") as file:
                return bytes(file.readall())
        except FileNotFoundError:  # even if another worker has written it since
            return None
        except OSError:
            if self.size(path) is None:
                return None
            raise

    def write(self, path: str, data: bytes, durable: bool = False) -> None:
        with self.fs.open_output_stream(f"{self.root}/{path}", compression=None) as file:
            file.write(data)

    def size(self, path: str) -> int | None:
        info = self.fs.get_file_info(f"{self.root}/{path}")
        return int(info.size) if info.is_file else None

    def names(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(f"{self.root}/{folder}".rstrip("/"), allow_not_found=True)
        return [info.base_name for info in self.fs.get_file_info(selector)]

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            (self.fs.delete_dir if self.size(path) is None else self.fs.delete_file)(f"{self.root}/{path}")


def open_files(location: str) -> Files:
    if not is_uri(location):
        return LocalFiles(location)
    parts = urlsplit(location)
    if parts.scheme == "file":
        from urllib.request import url2pathname

        return LocalFiles(url2pathname(parts.path))
    if ":" in location.partition("://")[2].rpartition("@")[0]:
        raise InputError(
            f"A {parts.scheme}:// location must not hold a password, which would reach the logs. "
            "Set it in the environment instead, for S3 as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return ObjectFiles(location)


def each(files: Files, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with many requests in flight where each one waits for the network."""
    if isinstance(files, LocalFiles):
        yield from map(function, items)
        return
    items = list(items)
    with ThreadPoolExecutor(16) as pool:
        for start in range(0, len(items), 512):
            yield from pool.map(function, items[start : start + 512])
