"""JSON files that carry their format version and a checksum, so that a damaged one reads as absent."""

import json
import re
from collections.abc import Iterator
from typing import Any

from halrp.errors import InputError
from pipeline.digests.content import digest_bytes
from pipeline.store.files import Files, each

Record = dict[str, Any]

FORMAT = 2
DIGEST = "[0-9a-f]{32}"  # the pattern of a key, and of the name of any other file of the store
_HEAD = re.compile(rb'\{"format": (\d+), "sha256": "(\w+)", "content": ')


def write_record(files: Files, path: str, content: Any, durable: bool = False) -> None:
    body = json.dumps(content, separators=(",", ":"), allow_nan=False).encode()
    head = f'{{"format": {FORMAT}, "sha256": "{digest_bytes(body)}", "content": '
    files.write(path, head.encode() + body + b"}", durable)


def is_record(files: Files, path: str) -> bool:
    """Whether the store wrote this file, be it whole or not."""
    return _HEAD.match(files.read(path) or b"") is not None


def read_record(files: Files, path: str) -> Any | None:
    data = files.read(path) or b""
    head = _HEAD.match(data)
    if head is None:
        return None
    body = data[head.end() : -1]
    if head[2].decode() != digest_bytes(body):
        return None
    if int(head[1]) > FORMAT:
        raise InputError(f"{files.location}/{path} has format {int(head[1])}, from a newer halrp. Upgrade.")
    return json.loads(body)


def read_folder(files: Files, folder: str, pattern: str = rf"{DIGEST}\.json") -> Iterator[Record]:
    """The whole records in `folder` whose names match, in the order of their names."""
    paths = [f"{folder}/{name}" for name in sorted(files.names(folder)) if re.fullmatch(pattern, name)]
    return filter(None, each(files, lambda path: read_record(files, path), paths))
