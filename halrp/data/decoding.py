"""Decode many images into one array, on all allowed cores and with few of them in memory at once."""

import math
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from halrp.data.pixels import ImageSource, Reading, read_image
from halrp.errors import InputError

MAX_DECODED_BYTES = 64 << 30
CHUNK_BYTES = 4 << 20
IMAGES_PER_WORKER = 64  # fewer do not pay for starting one
SURELY_16_BITS = 0.25  # of the range: 14 bits and fewer stay below it


@dataclass
class _Chunk:
    pixels: np.ndarray
    failures: dict[int, str] = field(default_factory=dict)  # the cause, by row
    brightest: dict[int, float] = field(default_factory=dict)  # by row, where the bit depth is not known


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def check_decoded_size(count: int, shape: tuple[int, ...]) -> None:
    size = count * math.prod(shape)
    if size > MAX_DECODED_BYTES:
        raise InputError(
            f"{count:,} images of {shape[1]}x{shape[0]} pixels take {size / 2**30:.0f} GiB, above the limit of "
            f"{MAX_DECODED_BYTES >> 30} GiB. Use fewer, or a smaller image_size."
        )


def ambiguous_depth(what: str, brightest: float) -> InputError:
    bits = max(math.ceil(math.log2(brightest + 1)), 1)
    return InputError(
        f"{what} reach only {brightest:g}, so it is not clear which value is white. Set bit_depth (data.bit_depth in a "
        f"params file) to the number of bits that they use: {bits} or more."
    )


def _decode_chunk(reading: Reading, side: int | None, sources: list[ImageSource]) -> _Chunk:
    chunk = _Chunk(np.zeros((len(sources), *reading.shape), np.uint8))
    for row, source in enumerate(sources):
        try:
            image, brightest = read_image(source, reading.bit_depth)
            if side and image.size != (side, side):
                raise ValueError(f"it is {image.width}x{image.height}, not {side}x{side}")
            chunk.pixels[row] = reading.pixels(image)
        except Exception as error:  # Pillow's decoders raise many kinds
            chunk.failures[row] = getattr(error, "strerror", None) or str(error).strip()
            continue
        if brightest is not None:
            chunk.brightest[row] = brightest
    return chunk


def _in_parallel(
    decode: Callable[[list[ImageSource]], _Chunk], batches: Iterable[list[ImageSource]], pool: Executor, ahead: int
) -> Iterator[_Chunk]:
    """In order."""
    with pool:
        waiting: deque[Future[_Chunk]] = deque()
        for batch in batches:
            waiting.append(pool.submit(decode, batch))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()


def _batches(sources: Iterable[ImageSource], size: int) -> Iterator[list[ImageSource]]:
    remaining = iter(sources)
    while batch := list(islice(remaining, size)):
        yield batch


def _settle_depth(reading: Reading, brightest: dict[str, float]) -> Reading:
    if not brightest:
        return reading
    name = max(brightest, key=brightest.__getitem__)
    if brightest[name] < SURELY_16_BITS:
        raise ambiguous_depth(f"The values of 16-bit images, such as {name},", round(brightest[name] * 65535))
    return replace(reading, bit_depth=16)


def decode_into(
    images: np.ndarray,
    sources: Iterable[ImageSource],
    names: Sequence[str],
    reading: Reading,
    side: int | None = None,
    *,
    make_pool: Callable[[int], Executor] = ThreadPoolExecutor,
    max_batch: int = 4,
) -> Reading:
    """Fill one row per name. Returns `reading`, with the bit depth that the images turned out to have.

    Each image that cannot be read, or is not `side` pixels square, is named in one error.
    """
    workers = max(1, min(allowed_cores(), len(names) // IMAGES_PER_WORKER))
    size = max(1, min(CHUNK_BYTES // math.prod(reading.shape), len(names) // (4 * workers), max_batch))
    batches = _batches(sources, size)
    decode = partial(_decode_chunk, reading, side)
    chunks = _in_parallel(decode, batches, make_pool(workers), 2 * workers) if workers > 1 else map(decode, batches)
    done = 0
    failures: list[str] = []
    brightest: dict[str, float] = {}
    with warnings.catch_warnings(action="ignore"):  # of odd metadata; odd pixels raise
        for chunk in chunks:
            images[done : done + len(chunk.pixels)] = chunk.pixels
            failures += [f"  {names[done + row]}: {cause}" for row, cause in chunk.failures.items()]
            brightest |= {names[done + row]: share for row, share in chunk.brightest.items()}
            done += len(chunk.pixels)
    assert done == len(names)
    if failures:
        raise InputError("\n".join([f"{len(failures)} of {len(names)} images cannot be read:", *failures]))
    return _settle_depth(reading, brightest)
