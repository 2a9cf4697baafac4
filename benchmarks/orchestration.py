"""Time what surrounds training, through the command line and in a temporary folder.

python -m benchmarks.orchestration scaling | overhead | planning
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import click
import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.synthetic_store import UnsyncedFiles, fill
from pipeline.config.loading import load_config
from pipeline.experiment import Experiment
from pipeline.results.summary import write_summary
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files
from pipeline.store.trials import Store

TINY_MODEL = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8))
"""


@contextmanager
def empty_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("tiny.py").write_text(TINY_MODEL)
        yield


def sweep(*settings: str) -> tuple[float, list[tuple[int, int]]]:
    """Runs it with no work to share. Returns its wall time, and each second (finished trials, the driver's memory)."""
    options = [word for setting in (*settings, "sweep.seeding=position") for word in ("--set", setting)]
    store, samples, start = Store(".store"), [], time.perf_counter()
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
    steps = [step for result in results if result for step in result["steps"]]
    return float(max(step["time"] for step in steps) - min(step["time"] - step["seconds"] for step in steps))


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
            checked, results = time.perf_counter(), open_files("results")
            write_tables(results, tables := evaluate(experiment.plan, experiment.store))
            write_summary(results, tables)
            planned, tabled = planned + checked - start, time.perf_counter() - checked
        print(f"{len(experiment.plan.trials)} trials: planning {planned:.1f} s, tables and summary {tabled:.1f} s")


if __name__ == "__main__":
    main()
