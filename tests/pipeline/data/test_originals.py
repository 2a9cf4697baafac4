import gzip
import io
import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

from halrp.errors import InputError
from pipeline.data import published
from pipeline.data.readers import originals
from tests.pipeline.data.files import pictures, write, write_hub, write_idx

LABELS = list(range(10)) * 2


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST/raw"), ("fashion_mnist", "FashionMNIST/raw")])
def test_idx_files_give_the_source_that_the_hubs_files_give(name, folder, packed):
    write_hub(f"hub/{name}/{name}", (28, 28))
    write_idx(f"torchvision/{folder}", LABELS, packed)
    load = getattr(published, name)
    assert load(Path("torchvision")).digest == load(Path("hub")).digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (struct.pack(">4I", 0x803, 20, 32, 32), "not an IDX file"),
        (struct.pack(">4I", 0x803, 2**30, 28, 28), "more than the limit"),
        (struct.pack(">4I", 0x803, 20, 28, 28), "cannot reshape"),
        (b"", "unpack requires"),
    ],
)
def test_a_wrong_idx_file_is_named(content, message):
    write_idx("raw/MNIST/raw", LABELS, packed=True)
    write("raw/MNIST/raw/t10k-images-idx3-ubyte.gz", gzip.compress(content))
    with pytest.raises(InputError, match=f"t10k-images.*{message}"):
        published.mnist(Path("raw"))


def write_cifar(root, kind, members, packed):
    if not packed:
        for name, content in members.items():
            write(Path(root, kind.folder, name), pickle.dumps(content, 2))
        return
    Path(root).mkdir()
    with tarfile.open(Path(root, kind.archive), "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            data = pickle.dumps(content, 2)
            member = tarfile.TarInfo(f"{kind.folder}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def planes(labels, seed):
    return pictures(labels, (32, 32, 3), seed).transpose(0, 3, 1, 2).reshape(len(labels), -1)


@pytest.mark.parametrize("packed", [False, True])
def test_cifar10s_archive_gives_the_source_that_the_hubs_files_give(packed):
    write_hub("hub/cifar10/plain_text", (32, 32, 3), columns=("img", "label"))
    train = planes(LABELS, 0)
    members = {
        f"data_batch_{part + 1}": {"data": train[4 * part : 4 * part + 4], "labels": LABELS[4 * part : 4 * part + 4]}
        for part in range(5)
    }
    members["test_batch"] = {"data": planes(LABELS, 1), "labels": LABELS}
    members["batches.meta"] = {"label_names": list("abcdefghij")}
    write_cifar("torchvision", originals.CIFAR10, members, packed)
    source = published.cifar10(Path("torchvision"))
    assert source.digest == published.cifar10(Path("hub")).digest and source.classes == list("abcdefghij")


def test_cifar100s_archive_gives_its_superclasses_too():
    fine = list(range(100))
    coarse = [label % 20 for label in fine]
    write_hub("hub/cifar100/cifar100", (32, 32, 3), 100, 1, ("img", "fine_label"), coarse_label=np.array(coarse))
    members = {
        split: {"data": planes(fine, seed), "fine_labels": fine, "coarse_labels": coarse}
        for seed, split in enumerate(("train", "test"))
    }
    write_cifar("torchvision", originals.CIFAR100, members | {"meta": {"fine_label_names": fine}}, packed=True)
    assert published.cifar100(Path("torchvision")).digest == published.cifar100(Path("hub")).digest


class Maker:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nothing_in_cifars_pickles_is_run():
    write_cifar("raw", originals.CIFAR100, dict.fromkeys(("train", "test", "meta"), Maker()), packed=True)
    with pytest.raises(InputError, match=r"cifar-100-python\.tar\.gz: .*only arrays are allowed"):
        published.cifar100(Path("raw"))
    assert not Path("ran").exists()
