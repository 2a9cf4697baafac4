"""Time HALRP beside plain eager PyTorch and the device's best rates, on synthetic data of each benchmark's shape.

    python -m benchmarks.trainer [--device cuda] [--precision bfloat16] [--cuda-graphs] [--only lenet]

It needs only torch and numpy. The baseline is the same network, made of stock layers in the default memory layout,
trained whole for the same steps with `torch.optim.Adam` on batches that are already on the device.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from halrp import Examples, Task, Trainer, Transform
from halrp.kernels.norm_pool import NormPool
from halrp.kernels.processor import cpu_info
from halrp.method import train_whole
from halrp.methods.halrp import HALRPSettings, perturb
from halrp.network import split_head
from halrp.registry import find_model
from halrp.settings import Recipe
from halrp.training.hardware import pick_device, recycled_memory

ROUNDS = 3  # in which the baseline and HALRP take turns. The best of each counts, as other load only ever adds time


@dataclass(frozen=True)
class Case:
    benchmark: str
    model: str
    shape: tuple[int, int, int]
    batch: int
    epochs: int = 20
    permutation: int | None = None


CASES = [
    Case("pmnist-5k", "mlp", (1, 28, 28), 128, 3, permutation=0),
    Case("cifar100", "lenet", (3, 32, 32), 128),
    Case("pmnist", "lenet", (3, 32, 32), 128, 12, permutation=0),
    Case("five-datasets", "alexnet", (3, 32, 32), 128, 12),
    Case("five-datasets", "resnet18", (3, 32, 32), 128, 12),
    Case("tinyimagenet", "alexnet", (3, 64, 64), 32, 50),
    Case("tinyimagenet", "resnet18", (3, 64, 64), 32, 50),
    Case("omniglot-rotation", "lenet_wide", (1, 32, 32), 128),
]


def seconds(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    best = float("inf")
    for _ in range(repeats):
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        best = min(best, time.perf_counter() - start)
    return best


def best_rates(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """FLOP/s of a large matrix product and of a well-shaped convolution."""
    size = 8192 if device.type == "cuda" else 1536
    count = 1024 if device.type == "cuda" else 32
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    images = torch.randn(count, 128, 32, 32, device=device, dtype=dtype).to(memory_format=torch.channels_last)
    kernel = torch.randn(128, 128, 3, 3, device=device, dtype=dtype).to(memory_format=torch.channels_last)
    product = 2 * size**3 / seconds(lambda: matrix @ matrix, device, 5)
    convolution = 2 * images.numel() * 128 * 9 / seconds(lambda: F.conv2d(images, kernel, padding=1), device, 5)
    return product, convolution


def plain_step(case: Case, features: int, task: Task, device: torch.device) -> Callable[[], None]:
    layers = [
        nn.Sequential(nn.BatchNorm2d(layer.num_features), nn.ReLU(), nn.MaxPool2d(2))
        if isinstance(layer, NormPool)
        else layer
        for layer in find_model(case.model, case.shape)().children()
    ]
    network = nn.Sequential(*layers, nn.Linear(features, task.n_classes)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), weight_decay=1e-4)
    inputs, labels = (tensor.contiguous() for tensor in next(task.train.batches(case.batch)))

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(network(inputs), labels).backward()
        optimizer.step()

    return step


def measure(case: Case, recipe: Recipe, device: torch.device, budget: float) -> tuple[float, float, float, float]:
    """Seconds per step of the baseline, of a first task and of a later one, and the baseline's FLOP per step."""
    channels, height, width = case.shape
    images = torch.randint(256, (4 * case.batch, height, width, channels), dtype=torch.uint8).permute(0, 3, 1, 2)
    data = Examples(images, torch.arange(len(images)) % 10, Transform((0.5,), (0.25,), permutation=case.permutation))
    one_batch = replace(data, inputs=images[: case.batch], labels=data.labels[: case.batch])
    task = Task("0", 10, data, one_batch).to(device)
    trainer = Trainer(find_model(case.model, case.shape), case.shape, replace(recipe, epochs=0.25), device=device)
    step = plain_step(case, trainer.n_features, task, device)
    with FlopCounterMode(display=False) as counter:
        step()
    base, _ = split_head(train_whole(trainer, task))
    steps = max(4, round(budget / ROUNDS / seconds(step, device)))
    trainer.recipe = replace(recipe, batch_size=case.batch, epochs=steps / 4)

    # Only `fit` is timed, so that a few steps stand for a whole task's hundreds.
    phases: dict[str, list[float]] = defaultdict(list)
    fit = trainer.fit

    def timed_fit(task: Task, phase: str, *arguments: object) -> None:
        before = trainer.updates
        elapsed = seconds(lambda: fit(task, phase, *arguments), device)  # type: ignore[arg-type]
        phases[phase].append(elapsed / (trainer.updates - before))

    trainer.fit = timed_fit  # type: ignore[assignment, method-assign]
    for _ in range(ROUNDS):
        phases["plain"].append(seconds(lambda: [step() for _ in range(steps)], device) / steps)
        with recycled_memory():  # as in a sweep's workers
            train_whole(trainer, task)
            perturb(trainer, task, base, HALRPSettings(warmup_epochs=trainer.recipe.epochs / case.epochs))
    return min(phases["plain"]), min(phases["whole"]), min(phases["fine-tune"]), counter.get_total_flops()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--seconds", type=float, default=4, help="spent on the baseline of each case")
    parser.add_argument("--only", default="", help="the cases whose benchmark/model contains this")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    device = pick_device(options.device)
    recipe = Recipe(precision=options.precision, cuda_graphs=options.cuda_graphs, running_statistics="lagging")
    product, convolution = best_rates(device, getattr(torch, options.precision))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_info().get("model name", "CPU")
    print(f"{name}, {options.threads} threads, torch {torch.__version__}, {options.precision}")
    print(f"Best rates: matrix product {product / 1e9:.0f} GFLOP/s, convolution {convolution / 1e9:.0f} GFLOP/s")
    print("ms per step; `limit` is the baseline's arithmetic at the best rate")
    time_columns = "".join(f"{title:>8}" for title in ("limit", "plain", "first", "later"))
    ratio_columns = "".join(f"{title:>13}" for title in ("plain/first", "plain/later", "limit/later"))
    print(f"{'':30}{time_columns}{ratio_columns}")
    for case in CASES:
        label = f"{case.benchmark}/{case.model}"
        if options.only in label:
            plain, first, later, flops = measure(case, recipe, device, options.seconds)
            limit = flops / max(product, convolution)
            times = "".join(f"{1e3 * value:8.1f}" for value in (limit, plain, first, later))
            print(f"{label:30}{times}{plain / first:12.2f}x{plain / later:12.2f}x{limit / later:13.0%}", flush=True)


if __name__ == "__main__":
    main()
