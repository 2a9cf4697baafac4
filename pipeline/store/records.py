"""JSON files that carry their format version and a checksum, so that a damaged one reads as absent."""

import json
from typing import Any

from halrp.errors import InputError
from pipeline.digests.content import digest_bytes
from pipeline.store.files import Files

FORMAT = 1
_SEPARATOR = b', "content": '


def write_record(files: Files, path: str, content: Any, durable: bool = False) -> None:
    body = json.dumps(content, separators=(",", ":"), allow_nan=False).encode()
    head = f'{{"format": {FORMAT}, "sha256": "{digest_bytes(body)}"'.encode()
    files.write(path, head + _SEPARATOR + body + b"}", durable)


def read_record(files: Files, path: str) -> Any | None:
    head, _, body = (files.read(path) or b"").partition(_SEPARATOR)
    try:
        about = json.loads(head + b"}")
        if about["sha256"] != digest_bytes(body[:-1]):
            return None
    except (ValueError, KeyError):
        return None
    if about.get("format") != FORMAT:
        raise InputError(f"{files.location}/{path} has format {about.get('format')}, from a newer halrp. Upgrade.")
    return json.loads(body[:-1])
