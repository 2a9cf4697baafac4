"""Say on standard error how far a long phase has come."""

import sys
import time

_QUIET_SECONDS = 2.0  # shorter phases say nothing
_LIVE_SECONDS = 0.25
_LOG_SECONDS = 15.0


def silent(label: str, done: int, total: int) -> None:
    """Shows nothing."""


class Progress:
    """Call it with (label, steps done, steps). A terminal or a notebook gets one line that changes; a log, a few."""

    def __init__(self) -> None:
        self.label = ""
        self.started = 0.0
        self.due = 0.0
        self.width = 0  # of the line that is on show

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        if done == 0 or label != self.label:
            self.label = label
            self.started = now
            self.due = now + (_QUIET_SECONDS if is_live else _LOG_SECONDS)
        if done >= total:
            self.clear()
        elif done and now >= self.due:
            self.due = now + (_LIVE_SECONDS if is_live else _LOG_SECONDS)
            left = (now - self.started) * (total - done) / done
            self._show(f"{label}: {done / total:.0%}, about {left:.0f} s left", is_live)

    def _show(self, text: str, is_live: bool) -> None:
        if is_live:
            print(f"\r{text:{self.width}}", end="", file=sys.stderr, flush=True)
            self.width = len(text)
        else:
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.width:
            print(f"\r{'':{self.width}}\r", end="", file=sys.stderr, flush=True)
        self.width = 0
