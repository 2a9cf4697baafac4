"""`Learner("lenet")` with no settings on small real tasks, beside the other recipes and logistic regression on pixels.

python -m benchmarks.defaults data/raw
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from halrp import Learner
from pipeline.data import published
from pipeline.data.source import Arrays

SOURCES = ("mnist", "notmnist", "fashion_mnist", "cifar10")
TEST_IMAGES_PER_CLASS = 200


def _sample(arrays: Arrays, split: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.asarray(arrays[f"{split}_labels"])
    random = np.random.default_rng(0)
    chosen = [random.permutation(np.flatnonzero(labels == label))[:per_class] for label in np.unique(labels)]
    rows = np.concatenate(chosen)
    return arrays[f"{split}_images"][rows], labels[rows]


def accuracies(arrays: Arrays, per_class: int) -> dict[str, float]:
    images, labels = _sample(arrays, "train", per_class)
    test_images, test_labels = _sample(arrays, "test", TEST_IMAGES_PER_CLASS)
    regression = LogisticRegression(max_iter=1000).fit(images.reshape(len(images), -1) / 255, labels)
    found = {
        "logistic regression": 100 * regression.score(test_images.reshape(len(test_images), -1) / 255, test_labels)
    }
    learners = {"paper": Learner("lenet", recipe="paper"), "fast": Learner("lenet", recipe="fast")}
    for name, learner in (learners | {"no settings": Learner("lenet")}).items():
        learner.learn("task", images, labels)
        found[name] = learner.accuracy("task", test_images, test_labels)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="data.root")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--per-class", nargs="+", type=int, default=[10, 40, 400])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for source in options.sources:
        arrays = getattr(published, source)(options.root).arrays
        available = np.bincount(arrays["train_labels"]).min()
        for per_class in options.per_class:
            if per_class <= available:
                cells = [f"{name} {value:.1f}" for name, value in accuracies(arrays, per_class).items()]
                print(f"{source}, {per_class} a class: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
