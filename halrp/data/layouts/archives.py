"""Open zip files, within a limit on what they unpack to."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from halrp.errors import InputError

MAX_UNPACKED_BYTES = 8 << 30


@contextmanager
def open_zip(path: Path, limit: int = MAX_UNPACKED_BYTES, content: bytes | None = None) -> Iterator[zipfile.ZipFile]:
    """What goes wrong while it is read becomes an error that names the file. `content` stands in for the file."""
    try:
        with zipfile.ZipFile(path if content is None else io.BytesIO(content)) as archive:
            # zipfile stops at a member's stated size, so an archive cannot unpack to more than it says.
            size = sum(member.file_size for member in archive.infolist())
            if size > limit:
                raise ValueError(f"it unpacks to {size:,} bytes, above the limit of {limit:,}")
            yield archive
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from error
