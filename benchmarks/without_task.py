"""Last accuracy without the task, through `Learner` with no settings, on 40 training and 20 scored images a class.

python -m benchmarks.without_task data/raw --benchmark mixed-domains --method ranpac --first 2
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from halrp import Learner
from halrp.training.hardware import recycled_memory
from pipeline.config.loading import validate
from pipeline.data.benchmarks import load_benchmark
from pipeline.data.streams import make_streams
from pipeline.data.tasks import Prepared
from pipeline.plan import rows_key

PER_CLASS = {"train": 40, "val": 20, "test": 20}


def _images(prepared: Prepared, task: int, split: str) -> tuple[np.ndarray, np.ndarray]:
    rows = make_streams(prepared, [0], [1.0], validation=0.2)[rows_key(task, split, 0, 1.0)]
    rows = np.random.default_rng(0).permutation(rows)
    arrays = prepared.sources[prepared.tasks[task].source].arrays
    part = "test" if split == "test" else "train"
    labels = arrays[f"{part}_labels"][rows]
    chosen = np.concatenate([rows[labels == label][: PER_CLASS[split]] for label in np.unique(labels)])
    return arrays[f"{part}_images"][chosen], arrays[f"{part}_labels"][chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="data.root")
    parser.add_argument("--benchmark", choices=["cifar100-split", "mixed-domains"], default="cifar100-split")
    parser.add_argument("--method", default="halrp_plus")
    parser.add_argument("--model", default="hf:facebook/dinov2-small")
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--first", type=int, default=0, help="the task that the order is rotated to")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = {"benchmark": options.benchmark, "root": str(options.root)}
    config = validate({"data": data | ({"class_seed": 1993} if options.benchmark == "cifar100-split" else {})})
    prepared = load_benchmark(config.data)
    order = np.roll(np.arange(len(prepared.tasks)), -options.first).tolist()
    learner = Learner(options.model, options.method, image_size=options.image_size, progress=False)
    with recycled_memory():
        for task in order:
            learner.learn(str(task), *_images(prepared, task, "train"))
        accuracies = []
        for task in sorted(order):
            images, labels = _images(prepared, task, options.split)
            right = [
                answer == (str(task), label) for answer, label in zip(learner.identify(images), labels, strict=True)
            ]
            accuracies.append(100 * float(np.mean(right)))
    by_task = ", ".join(f"{value:.1f}" for value in accuracies)
    print(f"{options.benchmark}, {options.method}, task {options.first} first: {np.mean(accuracies):.1f} ({by_task})")


if __name__ == "__main__":
    main()
