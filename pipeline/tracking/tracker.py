"""Mirror a running sweep from a thread, so that training waits neither for MLflow nor for its return."""

import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from pipeline.console import console, redact
from pipeline.errors import Interrupted, interrupted_by, stopped_by_signals
from pipeline.plan import Plan, Trial
from pipeline.store.trials import Store
from pipeline.tracking.experiments import open_client, our_experiments
from pipeline.tracking.mirror import Mirror
from pipeline.tracking.sync import describe_problems, mirror_experiment

PAUSE_SECONDS = 1
RETRY_SECONDS = 10


class Tracker:
    """A context manager, to be entered once the store has the sweep and left once the driver has gone."""

    def __init__(self, uri: str, plan: Plan, store: Store) -> None:
        self.uri = uri
        self.plan = plan
        self.store = store
        self.notices: SimpleQueue[str] = SimpleQueue()
        self.seen: set[str] = set()  # the keys of all notices
        self.mirror: Mirror | None = None
        self.down = False
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def notify(self, trial: Trial) -> None:
        """Say that the store may have more of this trial."""
        self.seen.add(trial.key)
        self.notices.put(trial.key)
        if self.thread.ident is None:
            self.thread.start()

    def _open(self) -> Mirror:
        return Mirror(open_client(self.uri), self.plan.name, self.store, self.store.sweeps())

    def _follow(self) -> None:
        waiting: dict[str, None] = {}
        while not self.closing.wait(RETRY_SECONDS if self.down else PAUSE_SECONDS):
            with suppress(Empty):
                while True:
                    waiting[self.notices.get_nowait()] = None
            if not waiting:
                continue
            try:
                self.mirror = self.mirror or self._open()
                self.mirror.update(waiting, own=True)
            except Exception as error:  # whatever goes wrong with MLflow, the sweep goes on
                self._went_down(error)
            else:
                self.down = False
                waiting.clear()

    def _went_down(self, error: Exception) -> None:
        if not self.down:
            console.print(redact(f"MLflow at {self.uri} cannot be written; training goes on. {error}")[:500])
        self.mirror = None
        self.down = True

    def _mirror_stopped_trials(self) -> list[Mirror]:
        """Only what this sweep has touched or an earlier one left running, since a scheduler will not wait long."""
        if not self.seen:
            return []
        mirror = self._open()
        left_running = [key for key, runs in mirror.runs.items() if any(run.status == "RUNNING" for run in runs)]
        mirror.update(dict.fromkeys([*left_running, *self.seen]))
        return [mirror]

    def _mirror_everything(self) -> list[Mirror]:
        """Trials of earlier runs included, and any other experiment that shows a trial which was trained now."""
        client = open_client(self.uri)
        sweeps = self.store.sweeps()
        sharing = {sweep.plan.name for sweep in sweeps if any(trial.key in self.seen for trial in sweep.plan.trials)}
        others = [experiment.name for experiment in our_experiments(client) if experiment.name in sharing]
        return [
            mirror_experiment(client, name, self.store, sweeps) for name in dict.fromkeys([self.plan.name, *others])
        ]

    def _finish(self, interrupted: bool) -> None:
        self.closing.set()
        if self.thread.ident is not None:
            self.thread.join()
        try:
            mirrors = self._mirror_stopped_trials() if interrupted else self._mirror_everything()
        except Exception as error:
            self._went_down(error)
            console.print("MLflow is not up to date. Once it is back, run: halrp sync")
            return
        if problems := describe_problems(self.uri, mirrors):
            console.print(problems)

    def __enter__(self) -> Tracker:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with stopped_by_signals():
                self._finish(interrupted=isinstance(error, KeyboardInterrupt | Interrupted))
        except KeyboardInterrupt:
            raise Interrupted(f"{interrupted_by()}, while writing to MLflow.") from None
