"""How the pipeline's errors, and the signals that stop it, reach a user: one message and an exit status."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from halrp.errors import DivergenceError, InputError

# A scheduler sends the first, and a terminal that closes sends the second. Windows lacks that one.
STOP_SIGNALS = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class SweepError(RuntimeError):
    """Trials are left unfinished. The message names them, and why."""

    def __str__(self) -> str:
        return f"{super().__str__()}\nAll finished work is kept: the same command goes on from there."


class Interrupted(SweepError):
    """By Ctrl-C or by one of `STOP_SIGNALS`."""


class _StopHandler:
    """Interrupts as Ctrl-C does, but once: a closing terminal sends two signals, and the clean-up must go on.

    It keeps the signal because the exception cannot: Ray's core raises a new KeyboardInterrupt in its place.
    """

    def __init__(self) -> None:
        self.received: signal.Signals | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = signal.Signals(number)
            raise KeyboardInterrupt


def _received() -> signal.Signals | None:
    handlers = [signal.getsignal(number) for number in STOP_SIGNALS]
    return next((handler.received for handler in handlers if isinstance(handler, _StopHandler)), None)


def interrupted_by() -> str:
    """The start of a message, for whoever has caught a KeyboardInterrupt."""
    received = _received()
    return f"Interrupted by {received.name if received else 'Ctrl-C'}"


def raise_if_signalled() -> None:
    """For long loops. Python drops an interrupt that lands in a destructor, and a scheduler does not ask twice."""
    if _received():
        raise KeyboardInterrupt


@contextmanager
def stopped_by_signals() -> Iterator[None]:
    """Let `STOP_SIGNALS` interrupt, but for one that is ignored, as under `nohup`, or that has a handler already."""
    taken = []
    if threading.current_thread() is threading.main_thread():
        taken = [number for number in STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    handler = _StopHandler()
    for number in taken:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _exit(message: str, status: int) -> None:
    with suppress(OSError):  # after SIGHUP there is no terminal
        print(message, file=sys.stderr)
    sys.exit(status)


@contextmanager
def reported() -> Iterator[None]:
    """Exit with 2 for wrong input, with 128 plus its number for a signal, and with 1 for other failures."""
    with stopped_by_signals():
        try:
            yield
        except (KeyboardInterrupt, Interrupted) as error:
            message = f"Error: {error}" if isinstance(error, Interrupted) else f"{interrupted_by()}."
            _exit(message, 128 + (_received() or signal.SIGINT))
        except InputError as error:
            _exit(f"Error: {error}", 2)
        except (DivergenceError, SweepError, OSError) as error:
            _exit(f"Error: {error}", 1)
