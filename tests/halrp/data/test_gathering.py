import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from halrp.data.gathering import gather, gather_labelled, gather_task, is_image_files
from halrp.errors import InputError
from tests.pipeline.data.files import encoded, pictures, write

LABELS = [0, 1, 2, 1, 0, 2]
IMAGES = pictures(LABELS, (8, 6, 3))
EXPECTED = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
READING = {"height": 8, "width": 6}


class Pairs(Dataset):
    def __len__(self):
        return len(LABELS)

    def __getitem__(self, index):
        return Image.fromarray(IMAGES[index]), LABELS[index]


class Once(IterableDataset):
    def __init__(self):
        self.items = zip(map(Image.fromarray, IMAGES), LABELS, strict=True)

    def __iter__(self):
        return self.items


@pytest.fixture
def paths(tmp_path):
    found = [tmp_path / f"{row}.png" for row in range(len(IMAGES))]
    for path, image in zip(found, IMAGES, strict=True):
        write(path, encoded(image))
    return found


def test_every_way_to_hold_images_gives_the_same_tensor(paths, tmp_path):
    texts = [str(path) for path in paths]
    shuffled_index = pd.Series(texts, index=[5, 3, 1, 0, 2, 4])
    for data in (paths, tuple(texts), np.array(texts), shuffled_index, list(map(Image.fromarray, IMAGES)), tmp_path):
        assert is_image_files(data)
        assert torch.equal(gather(data, None, READING)[0], EXPECTED)
    for data in (IMAGES, list(IMAGES), EXPECTED):
        assert not is_image_files(data)
        assert torch.equal(gather(data, None, READING)[0], EXPECTED)
    for data in (paths[0], texts[0], Image.fromarray(IMAGES[0])):
        assert torch.equal(gather(data, None, READING)[0], EXPECTED[:1])
    rows = [{"image": image, "label": label} for image, label in Once()]
    for data in (Pairs(), Once(), rows, list(zip(paths, LABELS, strict=True))):
        is_image_files(data)
        inputs, labels = gather_labelled(data, None, READING)
        assert torch.equal(inputs, EXPECTED) and labels == LABELS


def test_a_folder_gives_its_labels_and_keeps_its_splits_apart(tmp_path):
    for row, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        write(tmp_path / ("train" if row < 3 else "test") / "abc"[label] / f"{row}.png", encoded(image))
    write(tmp_path / "notes.txt", b"")
    trained = gather_task(tmp_path, None, READING)
    assert torch.equal(trained.inputs, EXPECTED[:3]) and trained.labels == ["a", "b", "c"]
    assert trained.reading["height"] == 8 and "notes.txt" in trained.notes[0]
    inputs, labels = gather_labelled(tmp_path, None, READING, split="test")
    assert torch.equal(inputs, EXPECTED[[4, 3, 5]]) and labels == ["a", "b", "c"]
    assert torch.equal(gather_labelled(tmp_path / "test", None, READING, split="test")[0], inputs)
    assert len(gather(tmp_path, None, READING)[0]) == 6


def test_the_users_images_are_left_as_they_are():
    image = Image.fromarray(IMAGES[0])
    image.getexif()[0x0112] = 3
    inputs, _ = gather([image], None, READING)
    assert torch.equal(inputs[0], EXPECTED[0].flip(1, 2))
    assert np.array_equal(image, IMAGES[0]) and image.getexif()[0x0112] == 3


@pytest.mark.parametrize(
    ("given", "dtype", "shape", "expected"),
    [
        ((8, 6), torch.uint8, None, (1, 8, 6)),
        ((8, 6), torch.uint8, (8, 6), (8, 6)),
        ((8, 6), torch.float32, None, (8, 6)),
        ((8, 6), torch.float32, (1, 8, 6), (1, 8, 6)),
        ((8, 6, 3), torch.float32, None, (3, 8, 6)),
        ((8, 6, 1), torch.uint8, None, (1, 8, 6)),
        ((8, 6, 3), torch.float32, (8, 6, 3), (8, 6, 3)),
        ((64, 3, 3), torch.float32, None, (64, 3, 3)),
        ((4, 4, 3), torch.uint8, (3, 4, 4), (3, 4, 4)),
        ((3, 8, 3), torch.uint8, None, (3, 8, 3)),
        ((2, 8, 6, 3), torch.float32, None, (2, 8, 6, 3)),
        ((7,), torch.float32, None, (7,)),
    ],
)
def test_shapes(given, dtype, shape, expected):
    assert gather(torch.zeros(2, *given, dtype=dtype), shape=shape)[0].shape[1:] == expected


@pytest.mark.parametrize(
    "labels",
    [
        np.array(LABELS)[:, None],
        np.eye(3)[LABELS],
        torch.eye(3, dtype=torch.bool)[LABELS],
        torch.tensor(LABELS).float(),
        list(torch.tensor(LABELS)),
        pd.Series(LABELS, index=range(6, 0, -1)),
        pd.Series(LABELS, dtype="category"),
        pd.DataFrame({"label": LABELS}),
    ],
)
def test_labels(labels):
    found = gather_labelled(IMAGES, labels)[1]
    assert found == LABELS and {type(label) for label in found} == {int}


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (IMAGES, np.full((6, 2), 0.5), "one-hot"),
        (IMAGES, np.ones((6, 2)), "one-hot"),
        (IMAGES, [0, 1, 0, 1, 0, float("nan")], "whole number or a name"),
        (IMAGES, "abcabc", "a sequence"),
        ([Image.fromarray(IMAGES[0]), IMAGES[1]], [0, 1], "Item 1 is a ndarray"),
        ([IMAGES[0], IMAGES[1] / 255], [0, 1], "mix uint8"),
        (["absent.png", "gone.png"], [0, 1], r"(?s)2 of 2 images.*absent\.png.*gone\.png"),
        ("absent", None, "does not exist"),
    ],
)
def test_refusals(data, labels, message):
    with pytest.raises(InputError, match=message):
        gather_labelled(data, labels, READING)


def test_tensors_need_no_pillow():
    code = (
        "import sys; sys.modules['PIL'] = None\n"
        "import torch; from halrp.data.gathering import gather\n"
        "gather([torch.zeros(3)]); gather('a.png', None, {'height': 8, 'width': 8})"
    )
    assert "needs Pillow" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
