"""The steps of an experiment, in the order in which `halrp run` and the DVC stages take them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from halrp.errors import InputError
from pipeline import workspace
from pipeline.config.orders import parse_orders
from pipeline.config.schema import Config
from pipeline.config.setups import make_setups, model_name, user_modules, validation_share
from pipeline.console import console, redact
from pipeline.data.benchmarks import prepare
from pipeline.data.source import Arrays
from pipeline.data.streams import make_streams
from pipeline.data.tasks import Prepared
from pipeline.digests.code import user_files
from pipeline.errors import Interrupted, SweepError
from pipeline.plan import Plan, Setup, Trial
from pipeline.planning import check_grid, make_plan
from pipeline.results.protocol import departures
from pipeline.store.files import Files, open_files
from pipeline.store.trials import Store

if TYPE_CHECKING:
    from pipeline.worker.trial import Inputs

_LISTED_FAILURES = 20


def check(config: Config) -> dict[str, Setup]:
    """Refuse wrong settings before any work."""
    model_name(config)
    check_grid(config, len(config.sweep.methods) * len(parse_orders(config.sweep.orders) or [None]))
    return make_setups(config)


def streams(config: Config, prepared: Prepared) -> Arrays:
    return make_streams(prepared, config.sweep.seeds, config.sweep.fractions, validation_share(config))


def open_store(config: Config) -> Store:
    return Store(workspace.output(config.run.store))


@dataclass(frozen=True)
class Experiment:
    config: Config
    plan: Plan
    prepared: Prepared
    rows: Arrays
    store: Store

    @staticmethod
    def create(config: Config, rows: Arrays | None = None, setups: dict[str, Setup] | None = None) -> "Experiment":
        """With `setups`, these are tuned: they replace the config's methods, and test data is left out."""
        store, chosen = open_store(config), setups or check(config)
        prepared = prepare(config)
        rows = rows or streams(config, prepared)
        return Experiment(config, make_plan(config, chosen, prepared, rows, test=not setups), prepared, rows, store)

    def inputs(self) -> "Inputs":
        from pipeline.worker.trial import Inputs

        def wanted(arrays: Arrays) -> Arrays:
            return {key: each for key, each in arrays.items() if self.plan.test_counts or "test" not in key}

        used = {task.source for task in self.plan.tasks}
        return Inputs(self.plan, {name: wanted(self.prepared.sources[name].arrays) for name in used}, wanted(self.rows))

    def user_files(self) -> dict[Path, Path]:
        return user_files(*user_modules(self.config))

    def left(self) -> list[Trial]:
        """The trials that the store lacks. Variants with equal settings share a key, and are trained once."""
        finished = self.store.finished(trial.key for trial in self.plan.trials)
        return list({trial.key: trial for trial in self.plan.trials if trial.key not in finished}.values())

    def keeps_model(self, trial: Trial) -> bool:
        is_first = (trial.order, trial.seed) == (next(iter(self.plan.orders)), self.config.sweep.seeds[0])
        return self.config.run.keep_models == "all" or (self.config.run.keep_models == "first" and is_first)

    def describe(self, left: list[Trial]) -> None:
        plan, sweep = self.plan, self.config.sweep
        cells = len(sweep.seeds) * len(sweep.fractions)
        orders = " or ".join(str(n // cells) for n in sorted(set(Counter(t.method for t in plan.trials).values())))
        console.print(
            f"{plan.benchmark} on {plan.model.name}, {len(plan.tasks)} tasks, recipe {plan.recipe}. "
            f"Methods x orders x seeds x fractions: {len(plan.setups)} x {orders} x {len(sweep.seeds)} x "
            f"{len(sweep.fractions)} = {len(plan.trials)} trials, {len(left)} left to train."
        )
        console.print("Departures from the published protocol: " + ("; ".join(departures(self.config, plan)) or "none"))

    def train(self) -> None:
        """Train what the store lacks, mirror it to MLflow, and raise unless every trial is then finished."""
        from pipeline.tracking.mirror import Tracker, tracking_uri

        left, failures = self.left(), dict[Trial, str]()
        self.describe(left)
        self.store.add_sweep(self.plan)
        tracker = Tracker(tracking_uri(self.config.run.tracking_uri), self.plan, self.store)
        if left:
            from pipeline.execution import driver
            from pipeline.execution.queue import Job

            jobs = [Job(trial, self.keeps_model(trial)) for trial in left]
            with driver.start(self.inputs(), self.config.run, self.store, self.user_files()) as ray:
                failures = ray.train(jobs, tracker.notify)
        try:
            tracker.close()
        except KeyboardInterrupt:
            raise Interrupted("Interrupted by Ctrl-C, while writing to MLflow.") from None
        if left and (left := self.left()):
            lines = [f"  {trial} [{trial.key[:8]}]: {cause}" for trial, cause in failures.items()]
            more = ["  ... `halrp status` lists them all."] if len(lines) > _LISTED_FAILURES else []
            heading = f"{len(left)} of {len(self.plan.trials)} trials did not finish."
            raise SweepError("\n".join([heading, *lines[:_LISTED_FAILURES], *more]))


def run(config: Config, out: str) -> None:
    """All five steps."""
    files = open_files(workspace.output(out))
    experiment = Experiment.create(config)
    try:  # now, and not after hours of training
        files.write(".writable", b"")
        files.remove(".writable")
    except OSError as error:
        raise InputError(f"--out: cannot write to {files.location}: {error}") from error
    experiment.train()
    _write_results(experiment, files)


def _write_results(experiment: Experiment, files: Files) -> None:
    """Its imports take half a second, which a refused setting should not wait for."""
    from pipeline.report.contents import sections
    from pipeline.report.page import REPORT, write_report
    from pipeline.results.summary import print_summary, write_summary
    from pipeline.results.tables import evaluate, write_tables
    from pipeline.tracking.mirror import tracking_uri

    tables = evaluate(experiment.plan, experiment.store)
    write_tables(files, tables)
    tables |= write_summary(files, tables)
    print_summary(tables["summary"])
    write_report(files, sections(tables))
    uri = tracking_uri(experiment.config.run.tracking_uri)
    console.print(redact(f"Store: {experiment.store.files.location}\nMLflow: {uri}"))
    console.print(f"Report: {files.location}/{REPORT}\nResults: {files.location}")
    if workspace.in_ray_job() or workspace.is_uri(files.location):
        from pipeline.workspace import fetch_command

        console.print(f"To copy them to your machine: {fetch_command(files.location)}")
