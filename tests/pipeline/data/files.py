"""Write small data sets in the layouts that the readers take."""

import gzip
import io
import json
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pipeline.config.loading import validate
from pipeline.data.benchmarks import load_benchmark

TINY = (
    "tiny-imagenet/data/train-00000-of-00001-1359597a978bc4fa.parquet",
    "tiny-imagenet/data/valid-00000-of-00001-70d52db3c749a935.parquet",
)


def pictures(labels, shape=(8, 8, 3), seed=0):
    """Noisy copies of one coarse pattern per label."""
    coarse = np.stack([np.random.RandomState(label).rand(2, 2, *shape[2:]) for label in labels])
    patterns = coarse.repeat(shape[0] // 2, 1).repeat(shape[1] // 2, 2)
    return (200 * patterns + 50 * np.random.RandomState(seed).rand(*patterns.shape)).astype(np.uint8)


def encoded(image, kind="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def write_folder(root, classes, count=10, seed=0, suffix="png", shape=(8, 8, 3)):
    for label, name in enumerate(classes):
        for index, image in enumerate(pictures([label + 100 * seed] * count, shape, seed=1000 * seed + label)):
            write(Path(root, name, f"{index}.{suffix}"), encoded(image, "JPEG" if suffix == "jpg" else suffix))


def write_parquet(path, images, labels, columns=("image", "label"), names=None, **more):
    cells = [{"bytes": each if isinstance(each, bytes) else encoded(each), "path": None} for each in images]
    about = {"huggingface": json.dumps({"info": {"features": {columns[1]: {"names": names}}}})} if names else None
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({columns[0]: cells, columns[1]: labels, **more}, metadata=about), path)


def write_hub(folder, shape, classes=10, count=2, columns=("image", "label"), **more):
    labels = list(range(classes)) * count
    for seed, split in enumerate(("train", "test")):
        path = Path(folder, f"{split}-00000-of-00001.parquet")
        write_parquet(path, pictures(labels, shape, seed), labels, columns, **more)


def write_zip(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def write_notmnist(root, protocol=3):
    content = {"features": pictures(range(10), (32, 32))[:, None].copy(), "labels": np.arange(10, dtype=np.uint8)}
    members = {f"notmnist_{split}.pkl": pickle.dumps(content, protocol) for split in ("train", "test")}
    write_zip(f"{root}/notmnist/notmnist.zip", members)
    return content


def prepared(benchmark="custom", model=None, scenario="task", **data):
    config = validate({"data": {"benchmark": benchmark, **data}, "model": model, "sweep": {"scenario": scenario}})
    return load_benchmark(config.data, config.model, config.sweep.scenario)


def write_idx(folder, labels, packed=False):
    """The images that `write_hub` writes, as MNIST's own files."""
    for seed, split in enumerate(("train", "t10k")):
        for role, array in (("images", pictures(labels, (28, 28), seed)), ("labels", np.array(labels, np.uint8))):
            content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            name = f"{split}-{role}-idx{array.ndim}-ubyte"
            write(Path(folder, f"{name}.gz" if packed else name), gzip.compress(content) if packed else content)
