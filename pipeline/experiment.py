"""The steps of an experiment up to training, in the order in which `halrp run` and the DVC stages take them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import workspace
from pipeline.config.orders import parse_orders
from pipeline.config.schema import Config
from pipeline.config.setups import make_setups, model_name, user_modules, validation_share
from pipeline.console import console, redact
from pipeline.data.benchmarks import load_benchmark
from pipeline.data.overview import print_overview
from pipeline.data.source import Arrays
from pipeline.data.streams import make_streams
from pipeline.data.tasks import Prepared
from pipeline.digests.code import user_files
from pipeline.errors import SweepError
from pipeline.plan import Plan, Setup, Trial
from pipeline.planning import check_grid, make_plan
from pipeline.results.protocol import departures
from pipeline.store.backlog import Backlog, find_backlog
from pipeline.store.records import Record
from pipeline.store.trials import Store
from pipeline.tracking.location import tracking_uri

if TYPE_CHECKING:  # torch, Ray and MLflow take seconds to import, and the first stages do without them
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


def recorded_settings(config: Config) -> Record:
    """What the store keeps of a sweep's params."""
    settings = config.model_dump(mode="json")
    if config.run.tracking_uri:
        settings["run"]["tracking_uri"] = redact(config.run.tracking_uri)
    return settings


@dataclass(frozen=True)
class Experiment:
    config: Config
    plan: Plan
    prepared: Prepared
    rows: Arrays
    store: Store
    reuse: bool = False  # whether to keep the results that a change of code outdated

    @staticmethod
    def create(
        config: Config, rows: Arrays | None = None, setups: dict[str, Setup] | None = None, reuse: bool = False
    ) -> Experiment:
        """With `setups`, these are tuned: they replace the config's methods, and test data is left out."""
        store = open_store(config)
        chosen = setups or check(config)
        prepared = load_benchmark(config.data, config.model, config.sweep.scenario)
        rows = rows or streams(config, prepared)
        plan = make_plan(config, chosen, prepared, rows, test=not setups)
        return Experiment(config, plan, prepared, rows, store, reuse)

    def inputs(self) -> Inputs:
        from pipeline.worker.trial import Inputs

        def wanted(arrays: Arrays) -> Arrays:
            return {key: each for key, each in arrays.items() if self.plan.test_counts or "test" not in key}

        used = {task.source for task in self.plan.tasks}
        return Inputs(self.plan, {name: wanted(self.prepared.sources[name].arrays) for name in used}, wanted(self.rows))

    def user_files(self) -> dict[Path, Path]:
        return user_files(*user_modules(self.config))

    def backlog(self) -> Backlog:
        return find_backlog(self.plan, self.store, self.keeps_model, self.reuse)

    def left(self) -> list[Trial]:
        """The trials to hand to workers. Variants with equal settings share a key, and are trained once."""
        return self.backlog().trials

    def keeps_model(self, trial: Trial) -> bool:
        if self.config.run.keep_models == "first":
            return trial.order == next(iter(self.plan.orders)) and trial.seed == self.config.sweep.seeds[0]
        return self.config.run.keep_models == "all"

    def describe(self, left: list[Trial]) -> None:
        plan = self.plan
        seeds = len(self.config.sweep.seeds)
        fractions = len(self.config.sweep.fractions)
        trials_by_method = Counter(trial.method for trial in plan.trials)
        orders = " or ".join(str(count // (seeds * fractions)) for count in sorted(set(trials_by_method.values())))
        print_overview(self.prepared, validation_share(self.config))
        console.print(
            f"Sweep {plan.id}: {plan.benchmark} on {plan.model.name}, {len(plan.tasks)} tasks, recipe {plan.recipe}. "
            f"Methods x orders x seeds x fractions: {len(plan.setups)} x {orders} x {seeds} x {fractions} "
            f"= {len(plan.trials)} trials, {len(left)} left to train."
        )
        if plan.benchmark != "custom":
            listed = "; ".join(departures(self.config, plan)) or "none"
            console.print(f"Departures from the published protocol: {listed}")
        for note in self.backlog().notes():
            console.print(note)

    def train(self) -> dict[Trial, str]:
        """Train what the store lacks, and mirror it to MLflow. Returns the trials that did not finish, with causes."""
        from pipeline.tracking.tracker import Tracker

        backlog = self.backlog()
        self.describe(backlog.trials)
        self.store.add_sweep(self.plan, recorded_settings(self.config))
        backlog.keep_reused()
        failures = {}
        with Tracker(tracking_uri(self.config.run.tracking_uri), self.plan, self.store) as tracker:
            if backlog.trials:
                from pipeline.execution import driver
                from pipeline.execution.queue import Job

                jobs = [Job(trial, self.keeps_model(trial)) for trial in backlog.trials]
                with driver.start(self.inputs(), self.config.run, self.store, self.user_files()) as ray:
                    failures = ray.train(jobs, tracker.notify)
        unfinished = self.left() if backlog.trials else []
        return {trial: failures.get(trial, "It left no result in the store.") for trial in unfinished}


def failure(plan: Plan, unfinished: dict[Trial, str]) -> SweepError:
    lines = [f"{len(unfinished)} of {len(plan.trials)} trials did not finish."]
    lines += [f"  {trial} [{trial.key[:8]}]: {cause}" for trial, cause in unfinished.items()][:_LISTED_FAILURES]
    if len(unfinished) > _LISTED_FAILURES:
        lines.append("  ... `halrp status` lists them all.")
    return SweepError("\n".join(lines))
