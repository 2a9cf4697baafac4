"""A sweep of any size with made-up results, for timing and testing all that comes after training.

python -m benchmarks.synthetic_store FOLDER --methods 15 --orders 5 --seeds 10 --fractions 4
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np

from halrp.settings import Recipe
from pipeline.config.orders import resolve_orders
from pipeline.digests.content import digest
from pipeline.plan import Backbone, Plan, Setup, Split, TaskDefinition, Trial
from pipeline.store.files import LocalFiles
from pipeline.store.manifests import Manifest, first_link, write_manifest
from pipeline.store.records import Record
from pipeline.store.results import Result, Step
from pipeline.store.trials import Store

# By method: (accuracy lost per later task, growth per task as a share of the base).
TRAITS = {
    "halrp": (0.05, 0.02),
    "stl": (0.0, 1.0),
    "mtl": (0.0, 0.002),
    "l2": (1.6, 0.002),
    "ewc": (1.2, 0.002),
    "bn": (0.0, 0.004),
    "be": (0.0, 0.006),
    "apd": (0.3, 0.05),
    "apdfix": (0.1, 0.05),
    "ibpwf": (0.2, 0.03),
    "gpm": (0.4, 0.002),
    "wsn": (0.0, 0.03),
    "bmkp": (0.0, 0.08),
    "clr": (0.0, 0.01),
    "prd": (0.8, 0.003),
}
LAYERS = {"conv1": 3, "conv2": 20, "fc1": 800, "fc2": 500}  # with their full ranks
BASE_PARAMETERS = 3_000_000
START = 1.7e9


class UnsyncedFiles(LocalFiles):
    """Made-up results need not outlast a power cut, and waiting for the disk would take most of the time."""

    def write(self, path: str, data: bytes, durable: bool = False) -> None:
        super().write(path, data)


def synthetic_plan(
    methods: int | Sequence[str] = 2,
    orders: int | Sequence[str] = 3,
    seeds: int | Sequence[int] = 2,
    fractions: Sequence[float] = (0.25, 1.0),
    tasks: int = 10,
    name: str = "synthetic",
    benchmark: str = "custom",
    model: str = "lenet",
    recipe: str = "paper",
    seeding: str = "task",
    scenario: str = "task",
) -> Plan:
    """Counts stand for the first so many. A trial's key and result do not depend on the rest of the grid."""
    if isinstance(methods, int):
        methods = [*TRAITS, *(f"variant{index}" for index in range(len(TRAITS), methods))][:methods]
    sequences = resolve_orders(orders if isinstance(orders, int) else list(orders), tasks)
    cells = list(itertools.product(range(seeds) if isinstance(seeds, int) else seeds, fractions))
    labels = [list(range(5 * task, 5 * task + 5)) for task in range(tasks)]
    common = [benchmark, model, recipe, seeding]
    if scenario != "task":
        common.append(scenario)
    return Plan(
        name=name,
        benchmark=benchmark,
        recipe=recipe,
        seeding=seeding,
        scenario=scenario,
        model=Backbone(model, (3, 32, 32), False, digest(model), digest()),
        sources={"synthetic": digest(benchmark)},
        tasks=[TaskDefinition("synthetic", own, [f"class {label}" for label in own], {}) for own in labels],
        test_counts=[500] * tasks,
        orders=sequences,
        setups={method: Setup(method, asdict(Recipe()), {}, digest(method), {}) for method in methods},
        splits={
            f"{seed}/{fraction}": Split(
                [digest(benchmark, task, seed, fraction) for task in range(tasks)], [int(2000 * fraction) + 1] * tasks
            )
            for seed, fraction in cells
        },
        trials=[
            Trial(digest(common, method, sequences[order], seed, fraction), method, order, seed, fraction)
            for method, order, (seed, fraction) in itertools.product(methods, sequences, cells)
        ],
    )


def synthetic_steps(plan: Plan, trial: Trial) -> list[Step]:
    order = plan.orders[trial.order]
    count = len(order)
    random = np.random.default_rng(int(trial.key, 16))
    talent = int(digest(trial.method), 16) % 100 / 100
    decay, growth = TRAITS.get(trial.method, (talent, 0.05 * talent))
    difficulty = np.random.default_rng(0).normal(0, 4, count)[list(order)]
    learned = 66 + 8 * talent + 7 * np.log(trial.fraction) + difficulty + random.normal(0, 0.8, count)
    lost = decay * random.gamma(4, 0.25, (count, count)) * np.tri(count, k=-1) * min(1, 10 / count)
    matrix = np.clip(learned - lost.cumsum(axis=0), 0, 100).round(1)
    validation = np.clip(matrix + random.normal(0, 1, count), 0, 100).round(1)
    seconds = (20 + 40 * talent) * trial.fraction * random.uniform(0.95, 1.05, count)
    ranks = np.minimum(random.integers(2, 20, (count, len(LAYERS))), list(LAYERS.values())).tolist()
    steps = []
    for step, task in enumerate(order):
        parameters = round(BASE_PARAMETERS * (1 + growth * step))
        has_ranks = step > 0 and trial.method in ("halrp", "gpm", "bmkp")
        layers = {name: [rank, LAYERS[name]] for name, rank in zip(LAYERS, ranks[step], strict=True)}
        losses = [round((2 - talent) / epoch, 4) for epoch in (1, 2, 3)]
        known = matrix[step, : step + 1]
        share = (step + 1) ** -0.25 if plan.scenario == "class" else 1  # of the answers stay right
        is_perturbed = step > 0 and trial.method == "halrp"
        steps.append(
            Step(
                task=task,
                accuracy=(share * known).round(1).tolist(),
                val_accuracy=(share * validation[step, : step + 1]).round(1).tolist(),
                task_accuracy=known.tolist() if plan.scenario == "class" else None,
                ranks=layers if has_ranks else {},
                history=[("warm-up", losses[:1]), ("fine-tune", losses[1:])] if is_perturbed else [("whole", losses)],
                scalars=[("pruned", 0.01 * step)] if is_perturbed else [],
                seconds=float(seconds[step]),
                train_seconds=0.9 * float(seconds[step]),
                updates=plan.split(trial).examples[task] // 6 + 1,
                peak_memory_bytes=int(5e8 + 1e8 * talent) + 4 * parameters,
                parameters=parameters,
                stored_bytes=4 * parameters,
                learning_parameters=parameters,
                learning_bytes=4 * parameters,
                increment=parameters / BASE_PARAMETERS - 1,
                device="cpu",
                device_name="synthetic",
                host="synthetic",
                threads=1,
                torch="none",
                time=START + float(seconds[: step + 1].sum()),
            )
        )
    return steps


def fill(store: Store, plan: Plan, trials: Iterable[Trial] | None = None, settings: Record | None = None) -> None:
    """Record the sweep, and finish `trials`, or else all of them. No model is kept."""
    store.add_sweep(plan, settings)
    setups = {name: asdict(setup) for name, setup in plan.setups.items()}
    network = plan.model.to_json()
    tasks = {str(index): asdict(task) for index, task in enumerate(plan.tasks)}
    for trial in plan.trials if trials is None else trials:
        labels = plan.labels(trial)
        steps = synthetic_steps(plan, trial)
        store.finish(Result(trial.key, labels, setups[trial.method], network, tasks, steps, None, plan.scoring))


def fill_steps(store: Store, key: str, steps: Iterable[Step]) -> None:
    """Record the first steps of an unfinished trial."""
    link = first_link("")
    for index, step in enumerate(steps):
        manifest = Manifest(step, {}, link)
        write_manifest(store.files, store.work_folder(key), index, manifest)
        link = manifest.link


def synthetic_store(folder: str | Path, plan: Plan) -> Store:
    """The store in `folder`, with all of `plan` finished."""
    store = Store(UnsyncedFiles(str(folder)))
    fill(store, plan)
    return store


@click.command()
@click.argument("folder")
@click.option("--methods", default=2)
@click.option("--orders", default=3)
@click.option("--seeds", default=2)
@click.option("--fractions", default=2, help="How many, spread evenly up to 1.")
@click.option("--tasks", default=10)
def main(folder: str, methods: int, orders: int, seeds: int, fractions: int, tasks: int) -> None:
    """Write a trial store with made-up results to FOLDER."""
    plan = synthetic_plan(methods, orders, seeds, [(index + 1) / fractions for index in range(fractions)], tasks)
    synthetic_store(folder, plan)
    click.echo(f"{len(plan.trials)} trials in {folder}")


if __name__ == "__main__":
    main()
