"""Read MNIST, Fashion-MNIST and CIFAR from their makers' own files, which is what torchvision downloads."""

import gzip
import math
import struct
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from halrp.data.pixels import Reading
from halrp.errors import InputError
from pipeline.data.decoding import decode_images
from pipeline.data.readers import pickles
from pipeline.data.source import Arrays, Decoded

MAX_UNPACKED_BYTES = 256 << 20
IDX_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, struct.error, zlib.error, tarfile.TarError, *pickles.ERRORS) as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from error


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")


def find_idx(*folders: Path) -> list[Path] | None:
    """The four files, packed or not, in the first folder that has them all."""
    for folder in folders:
        choices = [(folder / name, folder / f"{name}.gz") for name in IDX_FILES]
        found = [plain if plain.is_file() else packed for plain, packed in choices]
        if all(path.is_file() for path in found):
            return found
    return None


def _read_idx(path: Path, item: tuple[int, ...]) -> np.ndarray:
    rank = 1 + len(item)
    with _naming(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        kind, *shape = struct.unpack(f">{1 + rank}I", file.read(4 + 4 * rank))
        if kind != 0x800 + rank or tuple(shape[1:]) != item:
            raise ValueError(f"it is not an IDX file of bytes whose items have the shape {item}")
        _check_size(math.prod(shape))
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def _checked(labels: np.ndarray, count: int, classes: int) -> np.ndarray:
    if labels.shape != (count,) or not np.isin(labels, range(classes)).all():
        raise ValueError(f"it must hold {count} labels from 0 to {classes - 1}")
    return labels.astype(np.int64)


def decode_idx(
    train: Path, train_labels: Path, test: Path, test_labels: Path, classes: list[str], reading: Reading
) -> Decoded:
    arrays: Arrays = {}
    for split, image_file, label_file in (("train", train, train_labels), ("test", test, test_labels)):
        images = _read_idx(image_file, (28, 28))
        labels = _read_idx(label_file, ())
        with _naming(label_file):
            arrays[f"{split}_labels"] = _checked(labels, len(images), len(classes))
        names = [f"{image_file}, image {row}" for row in range(len(images))]
        arrays[f"{split}_images"] = decode_images(images, names, reading)
    return classes, arrays


@dataclass(frozen=True)
class Cifar:
    archive: str
    folder: str  # in the archive, or beside it once unpacked
    train: tuple[str, ...]
    test: str
    meta: str
    classes: int
    label: str  # the key of the labels; that of the names follows from it
    superclass: str | None = None

    def members(self) -> list[str]:
        return [*self.train, self.test, self.meta]

    def find(self, root: Path) -> Path | None:
        if all((root / self.folder / name).is_file() for name in self.members()):
            return root / self.folder
        return root / self.archive if (root / self.archive).is_file() else None


CIFAR10 = Cifar(
    archive="cifar-10-python.tar.gz",
    folder="cifar-10-batches-py",
    train=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test="test_batch",
    meta="batches.meta",
    classes=10,
    label="labels",
)
CIFAR100 = Cifar(
    archive="cifar-100-python.tar.gz",
    folder="cifar-100-python",
    train=("train",),
    test="test",
    meta="meta",
    classes=100,
    label="fine_labels",
    superclass="coarse_labels",
)


def _read_members(path: Path, names: list[str]) -> dict[str, bytes]:
    if path.is_dir():
        _check_size(sum((path / name).stat().st_size for name in names))
        return {name: (path / name).read_bytes() for name in names}
    contents = {}
    size = 0
    with tarfile.open(path) as archive:
        for member in archive:
            size += member.size
            _check_size(size)
            name = PurePosixPath(member.name).name
            if member.isfile() and name in names and (file := archive.extractfile(member)):
                contents[name] = file.read()
    if missing := [name for name in names if name not in contents]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return contents


def decode_cifar(path: Path, kind: Cifar) -> Decoded:
    """`path` is the archive, or its unpacked folder."""
    arrays: Arrays = {}
    with _naming(path):
        contents = _read_members(path, kind.members())
        for split, members in (("train", kind.train), ("test", (kind.test,))):
            batches = [pickles.load_inert(contents[name]) for name in members]
            images = np.concatenate([pickles.as_array(batch["data"]) for batch in batches]).reshape(-1, 3, 32, 32)
            arrays[f"{split}_images"] = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
            for role, key in (("labels", kind.label), ("superclasses", kind.superclass)):
                if key:
                    labels = np.concatenate([batch[key] for batch in batches])
                    arrays[f"{split}_{role}"] = _checked(labels, len(images), kind.classes)
        classes = [str(name) for name in pickles.load_inert(contents[kind.meta])[kind.label[:-1] + "_names"]]
        if len(classes) != kind.classes:
            raise ValueError(f"it names {len(classes)} classes, not {kind.classes}")
    return classes, arrays
