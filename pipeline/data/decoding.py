"""Decode many images into one array, on all allowed cores and with few of them in memory at once."""

import math
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from itertools import islice

import numpy as np

from halrp.data.pixels import ImageSource, Reading, open_image
from halrp.errors import InputError
from pipeline import workspace

MAX_DECODED_BYTES = 64 << 30
IN_MEMORY_BYTES = 128 << 20  # a larger array lives in a temporary file
CHUNK_BYTES = 4 << 20
IMAGES_PER_WORKER = 64  # fewer do not pay for starting a process

Chunk = tuple[np.ndarray, dict[int, str]]  # pixels, and the cause by row for those that failed


def allocate(count: int, shape: tuple[int, ...]) -> np.ndarray:
    if (size := count * math.prod(shape)) <= IN_MEMORY_BYTES:
        return np.empty((count, *shape), np.uint8)
    if size > MAX_DECODED_BYTES:
        raise InputError(
            f"{count:,} images of {shape[1]}x{shape[0]} pixels take {size / 2**30:.0f} GiB, above the limit of "
            f"{MAX_DECODED_BYTES >> 30} GiB. Use fewer, or a smaller data.image_size."
        )
    (folder := workspace.work("prepared")).mkdir(parents=True, exist_ok=True)  # the system's own may be in RAM
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.uint8, "w+", shape=(count, *shape))


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _decode_chunk(reading: Reading, side: int | None, sources: list[ImageSource]) -> Chunk:
    pixels, failures = np.zeros((len(sources), *reading.shape), np.uint8), {}
    with warnings.catch_warnings(action="ignore"):  # of odd metadata; odd pixels raise
        for row, source in enumerate(sources):
            try:
                image = open_image(source)
                if side and image.size != (side, side):
                    raise ValueError(f"it is {image.width}x{image.height}, not {side}x{side}")
                pixels[row] = reading.pixels(image)
            except Exception as error:  # Pillow's decoders raise many kinds
                failures[row] = getattr(error, "strerror", None) or str(error)
    return pixels, failures


def _in_parallel(
    decode: Callable[[list[ImageSource]], Chunk], chunks: Iterable[list[ImageSource]], workers: int
) -> Iterator[Chunk]:
    """In order. Processes, since a small image's time goes to Python code, which threads cannot share out."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    with ProcessPoolExecutor(workers, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        waiting: deque[Future[Chunk]] = deque()
        for chunk in chunks:
            waiting.append(pool.submit(decode, chunk))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def decode_images(
    sources: Iterable[ImageSource], names: Sequence[str], reading: Reading, side: int | None = None
) -> np.ndarray:
    """One row per name. Each image that cannot be read, or is not `side` pixels square, is named in one error."""
    images, sources = allocate(len(names), reading.shape), iter(sources)
    workers = max(1, min(allowed_cores(), len(names) // IMAGES_PER_WORKER))
    size = max(1, min(CHUNK_BYTES // math.prod(reading.shape), len(names) // (4 * workers), 256))
    chunks, decode = iter(lambda: list(islice(sources, size)), []), partial(_decode_chunk, reading, side)
    done, lines = 0, []
    for pixels, failures in _in_parallel(decode, chunks, workers) if workers > 1 else map(decode, chunks):
        images[done : done + len(pixels)] = pixels
        lines += [f"  {names[done + row]}: {cause}" for row, cause in failures.items()]
        done += len(pixels)
    assert done == len(names)
    if lines:
        raise InputError("\n".join([f"{len(lines)} of {len(names)} images cannot be read:", *lines]))
    return images
