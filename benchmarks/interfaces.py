"""Time the commands, the DVC stages and the library on a folder of made-up images, and on one ten times as large.

python -m benchmarks.interfaces [--images 10000] [--only TEXT]      (from a checkout, on Linux; it downloads a model)
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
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
PRETRAINED = """
import glob, torch, halrp
torch.set_num_threads(1)
learner = halrp.Learner("hf:facebook/dinov2-small", image_size=56)
for task in range(2):
    files = [sorted(glob.glob(f"images/c{{2 * task + label}}/*"))[:{count}] for label in range(2)]
    learner.learn(f"t{{task}}", files[0] + files[1], [0] * {count} + [1] * {count})
learner.identify(files[0])
learner.save("pretrained.safetensors")
"""
_CLASS_SWEEP = "--set sweep.scenario=class --set sweep.methods=halrp_plus"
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
    "Class scenario: halrp run": f"halrp run {_CLASS_SWEEP} --out class",
    "Class scenario: predict a twentieth without the task": "halrp predict --method halrp_plus images/c0",
    "Class scenario: export as ONNX": "halrp export --method halrp_plus --task 1 --format onnx --out onnx",
    "Pretrained: learn two tasks of a hundredth each, identify, save": "python pretrained.py",
    "Pretrained: predict one image": "halrp predict --file pretrained.safetensors images/c0/0.png",
    "Pretrained: predict a twentieth without the task": "halrp predict --file pretrained.safetensors images/c0",
    "Pretrained: export for peft": "halrp export --file pretrained.safetensors --task t1 --format peft --out peft",
    "Pretrained: export as ONNX": "halrp export --file pretrained.safetensors --task t1 --format onnx --out onnx2",
    **{
        f"Reading: a dry run on {name}": f"halrp run --dry-run --set data.path={name}"
        for name in ("images.zip", "labels.csv", "images.parquet", "images.npz")
    },
}


def make_project(folder: Path, images: int) -> None:
    import pyarrow as pa  # only here, to keep the process that measures small
    from pyarrow import csv, parquet

    copy_stages(folder)
    (folder / "params.yaml").write_text(PARAMS)
    (folder / "library.py").write_text(LIBRARY.format(count=images // CLASSES))
    (folder / "pretrained.py").write_text(PRETRAINED.format(count=images // 200))
    pixels = np.random.default_rng(0).integers(256, size=(images, 32, 32, 3), dtype=np.uint8)
    labels = [f"c{index % CLASSES}" for index in range(images)]
    names = [f"images/{label}/{index // CLASSES}.png" for index, label in enumerate(labels)]
    for name, image in zip(names, pixels, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    shutil.make_archive(str(folder / "images"), "zip", folder / "images")
    csv.write_csv(pa.table({"file": names, "label": labels}), folder / "labels.csv")
    encoded = [{"bytes": (folder / name).read_bytes()} for name in names]
    parquet.write_table(pa.table({"image": encoded, "label": labels}), folder / "images.parquet")
    np.savez(folder / "images.npz", images=pixels, labels=labels)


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
@click.option("--only", default="", help="The rows whose name starts with this. A row may need those above it.")
def main(images: int, only: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(scratch) / str(count) for count in (images, 10 * images)}
        with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from that of this process
            list(pool.map(make_project, folders.values(), folders))
        print(f"| | {' | '.join(f'{count:,} images' for count in folders)} |\n|---|---|---|")
        for name, command in COMMANDS.items():
            if name.startswith(only):
                cells = [measure(command, folder) for folder in folders.values()]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
