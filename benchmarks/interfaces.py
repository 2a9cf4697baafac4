"""Time the commands, the DVC stages and the library on a folder of made-up images, and on one ten times as large.

python -m benchmarks.interfaces [--images 10000]      (from a checkout, on Linux)
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks.checkout import copy_stages

CLASSES = 20
PARAMS = """
data: {benchmark: custom, path: images, classes_per_task: 10}
sweep: {methods: halrp, orders: A, seeds: 0, fractions: 0.1}
train: {recipe: fast, epochs: 1}
"""
LIBRARY = """
import torch, halrp
torch.set_num_threads(1)
images, labels = torch.randint(256, ({count}, 3, 32, 32), dtype=torch.uint8), torch.arange({count}) % 10
learner = halrp.Learner("lenet", "halrp", recipe="fast", epochs=1)
for task in "ab":
    learner.learn(task, images, labels)
learner.predict("b", images)
learner.save("library.safetensors")
"""
COMMANDS = {
    "halrp --help": "halrp --help",
    "A refused setting": "! halrp run --set methods.halrp.alhpa=1",
    "DVC: decode and split, cold": "dvc repro streams",
    "DVC: the other stages": "dvc repro",
    "DVC: nothing to do": "dvc repro",
    "halrp run, one more seed": "halrp run --set sweep.seeds=[0,1]",
    "halrp run, nothing to train": "halrp run",
    "halrp status": "halrp status",
    "halrp predict, one image": "halrp predict --seed 0 --task 1 images/c0/0.png",
    "halrp predict, a twentieth of the images": "halrp predict --seed 0 --task 1 images/c0",
    "halrp export": "halrp export --seed 0 --task 1 --out exported",
    "Library: learn two tasks of a twentieth each, predict, save": "python library.py",
}


def make_project(folder: Path, images: int) -> None:
    copy_stages(folder)
    (folder / "params.yaml").write_text(PARAMS)
    (folder / "library.py").write_text(LIBRARY.format(count=images // CLASSES))
    random = np.random.default_rng(0)
    for label in range(CLASSES):
        own = folder / "images" / f"c{label}"
        own.mkdir(parents=True)
        for index in range(images // CLASSES):
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(own / f"{index}.png")


def measure(command: str, folder: Path) -> str:
    """Its wall time, and the peak memory of its largest process."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (folder / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{command}\n{(folder / 'log').read_text()}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


@click.command(help=__doc__)
@click.option("--images", default=10_000)
def main(images: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(scratch) / str(count) for count in (images, 10 * images)}
        for count, folder in folders.items():
            make_project(folder, count)
        print(f"| | {' | '.join(f'{count:,} images' for count in folders)} |\n|---|---|---|")
        for name, command in COMMANDS.items():
            print(f"| {name} | {' | '.join(measure(command, folder) for folder in folders.values())} |", flush=True)


if __name__ == "__main__":
    main()
