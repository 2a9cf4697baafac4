"""`halrp_plus` beside the peft library on `mixed-domains`, at the same size and precision, on one CPU thread.

    python -m benchmarks.pretrained DATA_ROOT [--parts main quick ...] [--seeds 3] [--results FILE] [--report]

Each run has a process of its own and adds a line to the results, so the command continues where it was stopped.
Seconds and peak memory are those of learning one task; loading the model is not timed.
"""

import argparse
import hashlib
import json
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from benchmarks import pretrained_peft
from halrp import Examples, Task, Trainer
from halrp.checkpoints.loading import load
from halrp.inputs import Resizing
from halrp.recipes import preset, resolve
from halrp.registry import find_method
from halrp.training.hardware import recycled_memory
from pipeline.config.loading import validate
from pipeline.data.benchmarks import load_benchmark
from pipeline.data.streams import make_streams, rows_key
from pipeline.data.tasks import Prepared

SHARE = 0.015
TASKS = ("people_and_trees", "aquatic_animals", "korean", "notmnist", "fashion_mnist", "mnist")
TWO = ("people_and_trees", "korean")
THREE = (*TWO, "fashion_mnist")
RATES = (1e-3, 3e-3, 3e-4)  # the first wins a tie
EPOCHS = (2, 4, 8)
QUICK = {"epochs": 2}
FIRST_BLOCK = 2  # of DINOv2's 12, the first that `halrp_plus` adapts
PEFT = ("lora", "dora", "adalora")
PARTS = ("tuning", "main", "rivals", "quick", "quarter", "resnet", "five-shot", "full-size", "ablation")


@dataclass(frozen=True)
class Run:
    method: str  # one of `PEFT`, or a built-in method
    task: str = ""
    seed: int = 0
    split: str = "test"
    model: str = "facebook/dinov2-small"
    size: int = 112
    shots: int | None = None  # training images per class, if not all
    settings: dict[str, Any] = field(default_factory=dict)


@cache
def _prepared(root: Path) -> Prepared:
    config = validate({"data": {"benchmark": "mixed-domains", "root": str(root)}, "model": f"hf:{Run.model}"})
    return load_benchmark(config.data, config.model)


def _task(root: Path, run: Run) -> tuple[Task, Examples]:
    """What to learn, and what to score. Both checkpoints have the same normalisation."""
    prepared = _prepared(root)
    index = TASKS.index(run.task)
    definition = prepared.tasks[index]
    rows = make_streams(prepared, [run.seed], [1.0], validation=0.2)
    arrays = prepared.sources[definition.source].arrays
    transform = replace(Resizing(**definition.transform), size=run.size)

    def examples(split: str, shots: int | None = None) -> Examples:
        part = "test" if split == "test" else "train"
        chosen = rows[rows_key(index, split, run.seed, 1.0)]
        images = torch.tensor(arrays[f"{part}_images"][chosen]).permute(0, 3, 1, 2)
        labels = torch.tensor(arrays[f"{part}_labels"][chosen]) - definition.labels[0]
        kept = torch.cat([(labels == label).nonzero()[:shots, 0] for label in labels.unique()]).sort().values
        return Examples(images[kept], labels[kept], transform)

    return Task(run.task, len(definition.labels), examples("train", run.shots)), examples(run.split)


Trained = tuple[Callable[[Examples], Tensor], int]  # what gives the logits, and the task's parameters


def _rival(run: Run, task: Task) -> Callable[[], Trained]:
    torch.manual_seed(run.seed)
    base = pretrained_peft.load(run.model, task.n_classes)

    def learn() -> Trained:
        model = pretrained_peft.train(base, task, run.method, share=SHARE, **run.settings)
        trained = sum(tensor.numel() for tensor in model.parameters() if tensor.requires_grad)
        return partial(pretrained_peft.logits, model), trained

    return learn


def _built_in(run: Run, task: Task) -> Callable[[], Trained]:
    kind = find_method(run.method)
    values = preset("paper", method=kind, pretrained=True)
    recipe, settings = resolve(kind, values, run.settings | {"precision": "bfloat16"})
    body = partial(load, f"hf:{run.model}", run.size)
    method = kind(
        Trainer(body, (3, run.size, run.size), recipe, seed=run.seed, device="cpu", pretrained=True), settings
    )

    def learn() -> Trained:
        method.step(task)
        own = sum(tensor.numel() for tensor in method.tasks[task.name].values())
        return lambda examples: method.logits(task.name, examples)[0], own

    return learn


def _measure(root: Path, run: Run) -> dict[str, Any]:
    task, scored = _task(root, run)
    learn = (_rival if run.method in PEFT else _built_in)(run, task)
    with recycled_memory():  # a sweep's workers set the allocator so, and peft gains from it too
        cpu = time.process_time()
        wall = time.perf_counter()
        logits, parameters = learn()
        measured = {
            "cpu_seconds": time.process_time() - cpu,
            "wall_seconds": time.perf_counter() - wall,
            "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "parameters": parameters,
        }
        accuracy = 100 * float((logits(scored).argmax(1) == scored.labels).float().mean())
    data = task.train.inputs.contiguous().numpy().tobytes() + task.train.labels.numpy().tobytes()
    return {"run": asdict(run), "accuracy": accuracy, **measured, "data": hashlib.sha256(data).hexdigest()[:12]}


class Benchmark:
    def __init__(self, root: Path, results: Path, seeds: int, only_report: bool) -> None:
        self.root = root
        self.results = results
        self.seeds = range(seeds)
        self.only_report = only_report

    def result(self, run: Run) -> dict[str, Any] | None:
        lines = self.results.read_text().splitlines() if self.results.exists() else []
        for result in map(json.loads, lines):
            if result["run"] == asdict(run):
                return result
        if self.only_report:
            return None
        _prepared(self.root)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            result = pool.apply(_measure, (self.root, run))
        with self.results.open("a") as file:
            print(json.dumps(result), file=file)
        return result

    def accuracy(self, run: Run) -> float:
        """On the validation images of two tasks."""
        results = [self.result(replace(run, task=task, split="val")) for task in TWO]
        return round(statistics.mean(result["accuracy"] if result else 0 for result in results), 3)

    def tuned_lora(self) -> Run:
        """The best rate at 4 epochs; then the fewest epochs that come within 0.5 of the best."""
        lr = max(RATES, key=lambda lr: self.accuracy(Run("lora", settings={"lr": lr, "epochs": 4})))
        runs = [Run("lora", settings={"lr": lr, "epochs": epochs}) for epochs in EPOCHS]
        best = max(map(self.accuracy, runs))
        return next(run for run in runs if self.accuracy(run) >= best - 0.5)

    def table(self, title: str, runs: dict[str, Run], tasks: Iterable[str], seeds: Iterable[int] = (0,)) -> None:
        """The rows take turns, so that a change in the machine's load reaches all of them."""
        cases = [(seed, task) for seed in seeds for task in tasks]
        results = {
            (label, seed, task): self.result(replace(run, task=task, seed=seed))
            for seed, task in cases
            for label, run in runs.items()
        }
        columns = [*tasks, "Mean", "CPU s", "Wall s", "Peak MiB", "Parameters", "Runs"]
        print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for label in runs:
            done = [result for (its, _, _), result in results.items() if its == label and result]
            by_task = [
                _mean([result for result in done if result["run"]["task"] == task], "accuracy") for task in tasks
            ]
            means = [_mean(done, key) for key in ("accuracy", "cpu_seconds", "wall_seconds")]
            largest = [f"{max((result[key] for result in done), default=0):,.0f}" for key in ("peak_mib", "parameters")]
            print(f"| {label} | {' | '.join([*by_task, *means, *largest])} | {len(done)} of {len(cases)} |", flush=True)

    def part(self, name: str) -> None:
        lora = self.tuned_lora()
        ours = Run("halrp_plus")
        three = {"probe": Run("probe"), "LoRA": lora, "halrp_plus": ours}
        match name:
            case "tuning":
                grid = [(lr, 4) for lr in sorted(RATES)] + [(lora.settings["lr"], epochs) for epochs in EPOCHS]
                runs = {f"{lr:g}, {n}": Run("lora", split="val", settings={"lr": lr, "epochs": n}) for lr, n in grid}
                self.table("LoRA's rate and epochs", runs, TWO)
            case "main":
                self.table(name, {"LoRA": lora, "halrp_plus": ours}, TASKS, self.seeds)
            case "rivals":
                runs = {
                    "DoRA": replace(lora, method="dora"),
                    "AdaLoRA": replace(lora, method="adalora"),
                    "LoRA on the same blocks": replace(lora, settings=lora.settings | {"first_block": FIRST_BLOCK}),
                }
                self.table(name, runs | three, TWO)
            case "quick":
                self.table(name, {"LoRA": lora, "halrp_plus": replace(ours, settings=QUICK)}, TASKS, self.seeds)
            case "quarter":
                small = replace(ours, settings={"task_increment": SHARE / 4})
                self.table(name, {"LoRA": lora, "halrp_plus": small}, TASKS, self.seeds)
            case "resnet":
                runs = three | {"LoRA, lr 0.01": replace(lora, settings=lora.settings | {"lr": 0.01})}
                self.table(name, {label: replace(run, model="microsoft/resnet-50") for label, run in runs.items()}, TWO)
            case "five-shot":
                self.table(name, {label: replace(run, shots=5) for label, run in three.items()}, TWO)
            case "full-size":
                self.table(name, {label: replace(run, size=224) for label, run in three.items()}, TWO)
            case "ablation":
                changes: dict[str, dict[str, Any]] = {
                    "defaults": {},
                    "uniform ranks": {"ranking": "uniform"},
                    "random directions": {"directions": "random"},
                    "from the first block": {"frozen_share": 0},
                }
                self.table(
                    name, {label: replace(ours, settings=QUICK | each) for label, each in changes.items()}, THREE
                )


def _mean(results: list[dict[str, Any]], key: str) -> str:
    return f"{statistics.mean(result[key] for result in results):.1f}" if results else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="where the data sets are, or are downloaded to")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=Path("pretrained.jsonl"))
    parser.add_argument("--report", action="store_true", help="print what the results hold, and train nothing")
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    benchmark = Benchmark(options.root, options.results, options.seeds, options.report)
    for part in options.parts:
        benchmark.part(part)


if __name__ == "__main__":
    main()
