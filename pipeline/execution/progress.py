"""Progress and time left: a bar on a terminal, a line now and then in a log."""

import time
from collections.abc import Iterable
from contextlib import suppress

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from pipeline.console import console, duration
from pipeline.plan import Plan, Trial

LOG_SECONDS = 10


class Display:
    def __init__(self, plan: Plan, trials: Iterable[Trial]) -> None:
        self.steps = len(plan.tasks)
        self.work = {trial.key: plan.work(trial) for trial in trials}
        self.total = sum(self.work.values())
        self.finished = 0
        self.counted: dict[str, int] = {}
        self.done = 0.0
        self.first: tuple[float, float] | None = None  # the first report's time and work: start-up is no guide
        self.logged = time.monotonic()
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self.task = self.bar.add_task("starting workers", total=self.total)

    def __enter__(self) -> Display:
        if console.is_terminal:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            with suppress(OSError):  # after SIGHUP there is no terminal
                self.bar.stop()

    def update(self, trial: Trial, steps: int | None) -> None:
        """`steps` is None once the trial has ended."""
        now = time.monotonic()
        new_steps = (steps or self.steps) - self.counted.pop(trial.key, 0)
        self.done += self.work[trial.key] * new_steps / self.steps
        if steps is None:
            self.finished += 1
        else:
            self.counted[trial.key] = steps
        if self.first is None:
            self.first = now, self.done
        since, before = self.first
        text = f"{self.finished}/{len(self.work)} trials"
        if self.done > before and now > since:
            speed = (self.done - before) / (now - since)
            text += f", about {duration(max(0, self.total - self.done) / speed)} left"
        self.bar.update(self.task, completed=self.done, description=text)
        if not console.is_terminal and now - self.logged > LOG_SECONDS:
            self.logged = now
            console.print(f"{self.done / self.total:4.0%}  {text}")
