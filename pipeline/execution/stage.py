"""End a sweep that runs as a DVC stage when DVC ends. DVC passes no signal on, so the stage would train on unseen."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_SET_FOR_STAGES = "DVC_STAGE"
_PAUSE_SECONDS = 0.5


def _dvc() -> psutil.Process | None:
    if _SET_FOR_STAGES in os.environ:
        with suppress(psutil.Error):
            return next((each for each in psutil.Process().parents() if _SET_FOR_STAGES not in each.environ()), None)
    return None


def _watch(dvc: psutil.Process, done: threading.Event) -> None:
    with suppress(psutil.NoSuchProcess):
        while dvc.status() != psutil.STATUS_ZOMBIE:
            if done.wait(_PAUSE_SECONDS):
                return
    os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def ending_with_dvc() -> Iterator[None]:
    done = threading.Event()
    if dvc := _dvc():
        threading.Thread(target=_watch, args=(dvc, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()
