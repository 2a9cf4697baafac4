"""Decode images as a program of its own may: in several processes, and into a temporary file when they are many."""

import math
import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from halrp.data.decoding import check_decoded_size, decode_into
from halrp.data.pixels import ImageSource, Reading
from pipeline import workspace

IN_MEMORY_BYTES = 128 << 20  # a larger array lives in a temporary file
MAX_BATCH = 256


def allocate(count: int, shape: tuple[int, ...]) -> np.ndarray:
    check_decoded_size(count, shape)
    if count * math.prod(shape) <= IN_MEMORY_BYTES:
        return np.empty((count, *shape), np.uint8)
    folder = workspace.work("prepared")  # the system's own may be in RAM
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.uint8, "w+", shape=(count, *shape))


def _processes(workers: int) -> ProcessPoolExecutor:
    """A small image's time goes to Python code, which threads cannot share out."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    return ProcessPoolExecutor(workers, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))


def decode_with_depth(
    sources: Iterable[ImageSource], names: Sequence[str], reading: Reading, side: int | None = None
) -> tuple[np.ndarray, Reading]:
    """One row per name, and `reading` with the bit depth that the images turned out to have."""
    images = allocate(len(names), reading.shape)
    return images, decode_into(images, sources, names, reading, side, make_pool=_processes, max_batch=MAX_BATCH)


def decode_images(
    sources: Iterable[ImageSource], names: Sequence[str], reading: Reading, side: int | None = None
) -> np.ndarray:
    return decode_with_depth(sources, names, reading, side)[0]
