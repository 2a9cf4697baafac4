"""Time what surrounds training, through the command line and in a temporary folder.

python -m benchmarks.orchestration scaling | overhead | planning | storage
"""

import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import pyarrow.parquet as pq
import safetensors.torch

from benchmarks.synthetic_store import UnsyncedFiles, fill
from pipeline.config.loading import load_config
from pipeline.experiment import Experiment
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files
from pipeline.store.trials import Store
from pipeline.worker.trial import Placement, TrialRun

# The functions that hash, copy or store tensors, or read them back, by their module or class.
BOOKKEEPING = {
    "halrp.method:Method": "_settled",
    "halrp.training.bodies": "copy_module",
    "halrp.training.bodies:Bodies": "holding",
    "pipeline.store.models:Checkpoints": "resume save",
    "pipeline.store.tensors:Packed": "write",
    "pipeline.store.tensors:Packer": "add_base base_is_intact digest pack",
    "pipeline.store.trials:Store": "finish result",
    "pipeline.worker.backbone": "describe _digest",
    "pipeline.worker.sharing": "read_parts read_record write_record _settled",
    "pipeline.worker.trial": "keep_model load_model",
}
TINY_MODEL = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8))
"""
# 25 million fixed weights, in layers that see each patch of an image, as a transformer's do.
FROZEN_MODEL = """
from pathlib import Path

import safetensors.torch
from torch import nn

def build():
    blocks = [nn.Sequential(nn.Conv2d(1024, 1024, 1), nn.BatchNorm2d(1024), nn.ReLU()) for _ in range(24)]
    body = nn.Sequential(nn.Conv2d(1, 1024, {patch}, {patch}), *blocks, nn.AdaptiveAvgPool2d(1))
    if Path("base.safetensors").exists():
        body.load_state_dict(safetensors.torch.load_file("base.safetensors"))
    return body
"""


@contextmanager
def empty_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("tiny.py").write_text(TINY_MODEL)
        yield


def sweep(*settings: str) -> tuple[float, list[tuple[int, int]]]:
    """Runs it with no work to share. Returns its wall time, and each second (finished trials, the driver's memory)."""
    options = [word for setting in (*settings, "sweep.seeding=position") for word in ("--set", setting)]
    store = Store(".store")
    samples = []
    start = time.perf_counter()
    driver = psutil.Popen([sys.executable, "-m", "pipeline.sweep", *options], stdout=subprocess.DEVNULL)
    while True:
        samples.append((len(store.files.names("results")) // 2, driver.memory_info().rss))
        try:
            if driver.wait(1):
                raise click.ClickException("The sweep failed.")
            return time.perf_counter() - start, samples
        except psutil.TimeoutExpired:
            continue


def training_span() -> float:
    """From the start of the first step to the end of the last."""
    store = Store(".store")
    results = store.results(pq.read_table("results/trials.parquet")["trial"].to_pylist())
    steps = [step for result in results if result for step in result.steps]
    return float(max(step.time for step in steps) - min(step.time - step.seconds for step in steps))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--workers", default=2)
@click.option("--trials", default=4, help="for each worker")
@click.option("--epochs", default=20)
def scaling(workers: int, trials: int, epochs: int) -> None:
    """The throughput of several workers against that of one, on HALRP trials of the demo's data."""
    rates = []
    for count in (1, workers):
        with empty_folder():
            grid = "sweep.methods=halrp", "sweep.orders=A", f"sweep.seeds={list(range(count * trials))}"
            wall, _ = sweep(*grid, "sweep.fractions=1", f"train.epochs={epochs}", f"run.max_concurrent={count}")
            rates.append(3600 * count * trials / np.array([wall, training_span()]))
        print(f"{count} at once: {rates[-1][0]:.0f} trials per hour, or {rates[-1][1]:.0f} without start and end")
    print("Ratio: {:.2f}x, or {:.2f}x".format(*(rates[1] / rates[0])))


@main.command()
@click.option("--trials", default=2000)
def overhead(trials: int) -> None:
    """All of a sweep's wall time that is not learning or evaluating, on one worker: Ray, store, MLflow and tables."""
    with empty_folder():
        grid = "sweep.methods=stl", "sweep.orders=2", f"sweep.seeds={list(range(trials // 2))}", "sweep.fractions=0.01"
        wall, samples = sweep(*grid, "data.tasks=2", "model=tiny:build", "train.epochs=1", "run.max_concurrent=1")
        seconds = pq.read_table("results/trials.parquet")["seconds"].to_numpy()
    print(f"{len(seconds)} trials: {wall:.0f} s, of which {seconds.sum():.0f} s in the trials")
    print(f"Overhead: {(wall - seconds.sum()) / len(seconds):.3f} s per trial")
    for share in (0.1, 0.25, 0.5, 0.75, 1):
        memory = next((rss for done, rss in samples if done >= share * len(seconds)), samples[-1][1])
        print(f"The driver's memory after {share:4.0%} of them: {memory / 1e6:.0f} MB")


@main.command()
@click.option("--trials", default=6000)
def planning(trials: int) -> None:
    """Plan a finished sweep of 10 tasks and turn it into tables, at this size and at ten times it."""
    for size in (trials, 10 * trials):
        variants = [f"v{index}" for index in range(size // 100)]
        settings = [f"methods.{name}={{method: halrp, max_rank: {i + 1}}}" for i, name in enumerate(variants)]
        settings += [f"sweep.methods={variants}", "sweep.orders=5", "sweep.seeds=[0,1,2,3,4]"]
        with empty_folder():
            start = time.perf_counter()
            experiment = Experiment.create(load_config(None, [*settings, "sweep.fractions=[0.05,0.25,0.5,1]"]))
            planned = time.perf_counter() - start
            fill(Store(UnsyncedFiles(experiment.store.files.location)), experiment.plan)
            start = time.perf_counter()
            assert not experiment.left()
            checked = time.perf_counter()
            planned += checked - start
            tables = evaluate(experiment.plan, experiment.store)
            write_tables(open_files("results"), tables | aggregate(tables))
            tabled = time.perf_counter() - checked
        print(f"{len(experiment.plan.trials)} trials: planning {planned:.1f} s, tables and summary {tabled:.1f} s")


def clocks() -> np.ndarray:
    """Wall time and processor time."""
    return np.array([time.perf_counter(), time.process_time()])


class Stopwatch:
    """Adds up the time within some functions, which may call each other."""

    def __init__(self, functions: dict[str, str]) -> None:
        self.seconds = np.zeros(2)
        self.depth = 0
        for place, names in functions.items():
            owner = pkgutil.resolve_name(place)
            for name in names.split():
                setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            self.depth += 1
            start = clocks()
            try:
                return function(*arguments, **keywords)
            finally:
                self.depth -= 1
                if not self.depth:
                    self.seconds += clocks() - start

        return timed


@main.command()
@click.option("--method", default="bn")
@click.option("--trials", default=6)
@click.option("--patch", default=28, help="The side of a patch. An image has 28 pixels, so a larger one is quicker.")
def storage(method: str, trials: int, patch: int) -> None:
    """The share of a trial's time that hashing, copying and storing take, on a frozen base of 100 MB and 10 tasks."""
    with empty_folder():
        sys.path.insert(0, str(Path.cwd()))
        Path("frozen.py").write_text(FROZEN_MODEL.format(patch=patch))
        safetensors.torch.save_file(import_module("frozen").build().state_dict(), "base.safetensors")
        settings = ["model=frozen:build", "pretrained=true", "train.epochs=2", f"sweep.methods={method}"]
        settings += ["sweep.orders=A", f"sweep.seeds={list(range(trials))}", "sweep.fractions=0.05"]
        experiment = Experiment.create(load_config(None, settings))
        stopwatch = Stopwatch(BOOKKEEPING)
        start = clocks()
        for trial in experiment.plan.trials:
            list(TrialRun(experiment.inputs(), trial, experiment.store, Placement()).run(keep=True))
        for clock, spent, seconds in zip(("Wall", "Processor"), stopwatch.seconds, clocks() - start, strict=True):
            print(f"{clock} time per trial: {spent / trials:.2f} s of {seconds / trials:.1f}, or {spent / seconds:.1%}")
        base = Path("base.safetensors").stat().st_size
        stored = sum(path.stat().st_size for path in Path(".store/tensors").iterdir())
        everything = sum(path.stat().st_size for path in Path(".store").rglob("*") if path.is_file())
    print(f"The base has {base / 1e6:.0f} MB, all models {stored / 1e6:.0f} and the whole store {everything / 1e6:.0f}")


if __name__ == "__main__":
    main()
