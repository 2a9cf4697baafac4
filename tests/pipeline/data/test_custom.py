import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from halrp.errors import InputError
from pipeline.config.loading import validate
from pipeline.data.streams import make_streams
from pipeline.worker.tasks import TaskData
from tests.pipeline.data.files import encoded, pictures, prepared, write, write_folder, write_parquet

LABELS = np.arange(40) % 4
IMAGES, NAMES = pictures(LABELS), ["ant", "bee", "cat", "dog"]


def own(path="own", **data):
    return prepared(path=path, **{"image_size": 8} | data)


def sides(data, task=0, seed=0):
    """The pixels on each side of a task's split."""
    arrays, rows = data.sources["custom"].arrays, make_streams(data, [seed], [1.0], 0.25)
    found = [arrays["train_images"][rows[f"{task}/{split}/{seed}/1.0"]] for split in ("train", "val")]
    return [[image.tobytes() for image in part] for part in (*found, arrays["test_images"][rows[f"{task}/test"]])]


def test_folders_parquet_and_npz_of_the_same_pixels_are_the_same_source():
    names = np.array(NAMES)
    for row, (image, name) in enumerate(zip(IMAGES, names[LABELS], strict=True)):
        write(f"own/{name}/{row}.png", encoded(image))
        write(f"renamed/{name}/{99 - row}.{['BMP', 'TIFF'][row % 2]}", encoded(image, ["BMP", "TIFF"][row % 2]))
    write_parquet("declared.parquet", IMAGES, LABELS, names=NAMES)
    write_parquet("shards/a.parquet", IMAGES[25:], names[LABELS][25:], ("img", "Label"))
    write_parquet("shards/b.parquet", IMAGES[:25], names[LABELS][:25], ("img", "Label"))
    np.savez("plain.npz", images=IMAGES, labels=names[LABELS])
    np.savez("torch.npz", x=IMAGES.transpose(0, 3, 1, 2) / np.float32(255), y=LABELS[:, None], class_names=NAMES)
    np.savez("deep.npz", X=IMAGES.astype(np.uint16) * 257, Y=LABELS.astype(float), classes=names.astype(bytes))
    paths = ("own", "renamed", "declared.parquet", "shards", "plain.npz", "torch.npz", "deep.npz")
    first, *others = (own(path, classes_per_task=2) for path in paths)
    assert [task.classes for task in first.tasks] == [NAMES[:2], NAMES[2:]]
    for other in others:
        assert (other.sources["custom"].digest, other.tasks) == (first.sources["custom"].digest, first.tasks)
    assert np.bincount(first.sources["custom"].arrays["test_labels"]).tolist() == [2] * 4


def test_litter_is_passed_over_and_names_keep_their_script():
    write_folder("own", ["猫", unicodedata.normalize("NFD", "café"), "train", "10", "2", os.fsdecode(b"\xff")], count=3)
    for litter in (
        ".DS_Store",
        "猫/._0.png",
        "猫/Thumbs.db",
        "__MACOSX/猫/0.png",
        ".git/a.png",
        "2/notes.txt",
        "a.png",
    ):
        write(f"own/{litter}", b"litter")
    before = sorted(Path("own").rglob("*"))
    data = own(classes_per_task=6)
    assert data.tasks[0].classes == ["2", "10", "\\xff", "café", "train", "猫"]
    assert "Passed over 2 files" in data.sources["custom"].notes[0] and sorted(Path("own").rglob("*")) == before


@pytest.mark.parametrize("layout", ["{task}/{split}", "{split}/{task}"])
def test_task_folders_with_their_own_splits(layout):
    for seed, (split, count) in enumerate({"Train": 8, "valid": 3, "test": 2}.items()):
        write_folder("own/" + layout.format(task="pets", split=split), NAMES[:3], count, seed)
    write_folder("own/" + layout.format(task="insects", split="train"), NAMES[:2], 10, seed=3)
    data = own()
    assert [(task.name, task.classes) for task in data.tasks] == [("insects", NAMES[:2]), ("pets", NAMES[:3])]
    assert [[len(side) for side in sides(data, task)] for task in (0, 1)] == [[12, 4, 4], [24, 9, 6]]


def test_splits_of_parquet_and_npz_come_from_names():
    parts = {"train": slice(24), "validation": slice(24, 32), "test": slice(32, 40)}
    for split, rows in parts.items():
        write_parquet(f"hub/data/{split}-00000-of-00001.parquet", IMAGES[rows], LABELS[rows])
    write_parquet("hub/data/test-unlabelled.parquet", [b""], [-1])
    np.savez("own.npz", **{f"{k}_{s}": v[rows] for s, rows in parts.items() for k, v in (("x", IMAGES), ("y", LABELS))})
    for path in ("hub", "own.npz"):
        found = sides(own(path, classes_per_task=4))
        assert [set(side) for side in found] == [{image.tobytes() for image in IMAGES[rows]} for rows in parts.values()]


@pytest.mark.parametrize("has_test", [False, True])
def test_copies_stay_on_one_side_of_every_split(has_test):
    write_folder("own/train", NAMES[:2], 12)
    for path in list(Path("own").rglob("*.png")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
        if int(path.stem) < 4:
            shutil.copy(path, f"own/train/ant/misfiled {path.parent.name} {path.name}")
        if has_test and int(path.stem) > 9:
            write(str(path).replace("train", "test"), path.read_bytes())
    data = own(classes_per_task=2)
    for seed in range(5):
        distinct = [set(side) for side in sides(data, seed=seed)]
        assert all(distinct) and sum(map(len, distinct)) == len(set.union(*distinct)) == 24
        assert distinct[2] == set(sides(data)[2])


def test_tasks_may_differ_in_class_count():
    write_folder("own", list("abcdefg"), count=2)
    sizes = {size: [len(task.classes) for task in own(classes_per_task=size).tasks] for size in (3, 5)}
    assert sizes == {3: [3, 4], 5: [5, 2]}
    assert [task.classes for task in own(groups=[["G", "a"], ["b", "c", "d"]]).tasks] == [["g", "a"], ["b", "c", "d"]]


def test_a_change_inside_the_folder_is_noticed_and_nothing_else_decodes_again(monkeypatch):
    write_folder("own", NAMES[:2])
    first = own(classes_per_task=2).sources["custom"].digest
    write("own/ant/0.png", encoded(IMAGES[7]))
    second = own(classes_per_task=2).sources["custom"].digest
    write("own/.DS_Store", b"")
    monkeypatch.setattr("pipeline.data.own_source.decode_with_depth", None)
    assert own(classes_per_task=2).sources["custom"].digest == second != first


def test_unreadable_files_are_all_named():
    write_folder("own", NAMES[:2])
    write("own/ant/empty.JPG", b"")
    write("own/bee/phone.heic", b"not readable")
    Path("own/bee/link.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)3 of 23 images.*empty\.JPG.*link\.png.*phone\.heic"):
        own(classes_per_task=2)


@pytest.mark.parametrize(
    ("folders", "data", "message"),
    [
        (["a", "b"], {"classes_per_task": 3}, "3 is more than the 2 classes"),
        (["a", "b"], {"classes_per_task": 2, "tasks": 2}, "2 is more than the 1"),
        (["cat", "dog"], {"groups": [["cat", "dogs"]]}, "Did you mean 'dog'"),
        (["a", "b", "c"], {"groups": [["a", "b"], ["b", "c"]]}, "'b' is listed twice"),
        (["a", "b"], {"groups": [["a"]]}, "at least 2 classes"),
        (["t/a", "t/b", "u/a", "u/b"], {"classes_per_task": 2}, "has task folders.*task_folders: false"),
        (["train/a", "train/b", "extra/a", "extra/b"], {}, "not laid out alike.*call that train, val or test"),
        (["train", "test"], {}, "not in a class's"),
        (["train/a", "train/b", "test/a", "test/c"], {"classes_per_task": 3}, "no training images of 'c'"),
        ([""], {}, "no class folders"),
        ([], {}, "does not exist"),
    ],
)
def test_a_wrong_layout_or_cut_is_refused(folders, data, message):
    write_folder("own", folders, count=3)
    with pytest.raises(InputError, match=message):
        own(**data)


def test_a_link_loop_is_refused():
    write_folder("own", NAMES[:2], count=2)
    Path("own/ant/up").symlink_to("..")
    with pytest.raises(InputError, match="links to a folder that holds it"):
        own(classes_per_task=2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES, "labels": LABELS.astype(object)}, "allow_pickle=False"),
        ({"data": IMAGES}, "needs `images` and `labels`"),
        ({"images": IMAGES, "labels": np.ones((40, 4))}, "one label each"),
        ({"images": IMAGES, "labels": LABELS / 2}, "whole numbers"),
        ({"images": IMAGES / 128 - 1, "labels": LABELS}, "not normalised"),
        ({"images": IMAGES.reshape(40, -1), "labels": LABELS}, "of shape"),
        ({"images": IMAGES, "labels": LABELS, "classes": NAMES[:2]}, "names only 2 classes"),
        ({"images": IMAGES[:4], "labels": LABELS[:4]}, "no test images"),
    ],
)
def test_a_wrong_npz_is_refused(arrays, message):
    np.savez("own.npz", **arrays)
    with pytest.raises(InputError, match=rf"own\.npz: .*{message}"):
        own("own.npz", classes_per_task=2)


@pytest.mark.parametrize("name", ["own.npz", "own.parquet", "own.csv"])
def test_a_file_of_another_kind_is_refused(name):
    write(name, b"image,label\n")
    with pytest.raises(InputError, match=name):
        own(name, classes_per_task=2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"benchmark": "pmnist", "path": "own"}, "data.path: 'own' applies only to your own data"),
        ({"bit_depth": 12}, "data.bit_depth: 12 applies only to your own data.*Set data.path"),
        ({"benchmark": "pmnist", "image_size": 64}, "data.image_size: 64 applies only"),
        ({"benchmark": "custom"}, "data.path: benchmark custom needs it"),
        ({"benchmark": "custom", "path": "own", "classes_per_task": 2, "groups": [["a", "b"]]}, "not both"),
    ],
)
def test_custom_keys_go_with_custom_only(data, message):
    with pytest.raises(InputError, match=message):
        validate({"data": data})


STATING = """
from torch import nn

class OnClass(nn.Flatten):
    image_size, image_mean, image_std = 12, (0.1, 0.2, 0.3), 0.5

def on_module():
    model = nn.Flatten()
    model.image_mean, model.image_std = (0.1, 0.2, 0.3), 0.5
    return model

on_module.image_size = 12
"""


@pytest.mark.parametrize("model", ["stating:OnClass", "stating:on_module"])
def test_a_model_states_its_size_and_normalisation(model):
    Path("stating.py").write_text(STATING)
    write_folder("own", NAMES[:2], count=2)
    data = prepared(model=model, path="own", classes_per_task=2)
    assert data.shape == (3, 12, 12) and data.tasks[0].transform["mean"] == [0.1, 0.2, 0.3]
    assert own(model=model, classes_per_task=2).shape == (3, 8, 8)
    assert prepared(path="own", classes_per_task=2).shape == (3, 32, 32)
    digits = prepared("pmnist-5k", model)
    examples = TaskData(0, digits.tasks[0], digits.sources["mnist"].arrays, {"test": np.arange(2)}).examples("test")
    assert next(examples.batches(2))[0].shape[1:] == digits.shape == (3, 12, 12)
