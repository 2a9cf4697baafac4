"""Parquet, .npz and tables as users publish them, what a run says of them, and the decoded copies."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from halrp.data.layouts.listing import Hints
from halrp.data.pixels import Reading
from halrp.errors import InputError
from pipeline.data.custom import read_task
from pipeline.data.overview import overview
from tests.pipeline.data.files import encoded, pictures, prepared, write, write_folder, write_parquet

LABELS = np.arange(24) % 2
IMAGES = pictures(LABELS)
OTHERS = pictures(LABELS + 2)
NAMES = np.array(["ant", "bee"])
SPLITS = ["train"] * 18 + ["test"] * 6
PARTS = {"train": slice(18), "test": slice(18, None)}


def own(path="own", **data):
    return prepared(path=path, image_size=8, **data)


def source(path="own", **data):
    return own(path, **data).sources["custom"]


def save_npz(path, **arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)


def test_every_container_of_the_same_split_images_is_the_same_source():
    names = NAMES[LABELS]
    files = [f"{row}.png" for row in range(24)]
    for file, image, name, split in zip(files, IMAGES, names, SPLITS, strict=True):
        write(f"folders/{split}ing_set/{name}/{file}", encoded(image))
        write(f"table/images/{file}", encoded(image))
    shutil.make_archive("top", "zip", ".", "folders")
    shutil.copytree("table", "paths")
    shutil.copytree("table", "no_bytes")
    write("table/all.csv", "\n".join(map(";".join, zip(files, names, SPLITS, strict=True))).encode())
    pq.write_table(pa.table({"path": files, "label": names, "split": SPLITS}), "paths/all.parquet")
    cells = [{"bytes": None, "path": f"images/{file}"} for file in files]
    pq.write_table(pa.table({"image": cells, "label": names, "split": SPLITS}), "no_bytes/all.parquet")
    write_parquet("column.parquet", IMAGES, names, split=SPLITS)
    pq.write_table(pa.table({"img": list(map(encoded, IMAGES)), "class": names, "set": SPLITS}), "binary.parquet")
    save_npz("column.npz", x=IMAGES, y=np.eye(2)[LABELS], label_names=NAMES, split=SPLITS, file_names=files)
    save_npz("flag.npz", data=IMAGES, target=names, is_test=np.arange(24) >= 18)
    for split, rows in PARTS.items():
        write_parquet(f"parquet/{split}_split/part-0.parquet", IMAGES[rows], LABELS[rows], names=list(NAMES))
        save_npz(f"npz/pets-{split}.npz", x=IMAGES[rows] / (255 if split == "test" else 1), y=names[rows])
    shutil.make_archive("arrays", "zip", "npz")
    expected = source("folders")
    assert {image.tobytes() for image in expected.arrays["test_images"]} == {each.tobytes() for each in IMAGES[18:]}
    for path in ("table", "table/all.csv", "paths", "paths/all.parquet", "no_bytes/all.parquet", "parquet", "npz"):
        assert (source(path).digest, source(path).classes) == (expected.digest, ["ant", "bee"]), path
    for path in ("column.parquet", "binary.parquet", "column.npz", "flag.npz", "arrays.zip"):
        assert (source(path).digest, source(path).classes) == (expected.digest, ["ant", "bee"]), path
    assert source("top.zip").test_names() == [f"folders/{name}" for name in expected.test_names()]
    for name, image in zip(expected.test_names(), expected.arrays["test_images"], strict=True):
        np.testing.assert_array_equal(Reading(8, 8).read(f"folders/{name}"), image)


@pytest.mark.parametrize(
    "layout",
    ["{task}/{split}-00000-of-00001.parquet", "{task}_{split}.npz", "{split}/{task}.npz", "{task}/data/{split}.npz"],
)
def test_a_file_or_folder_for_each_task_and_split(layout):
    for task, images in (("pets", IMAGES), ("birds", OTHERS)):
        for split, rows in PARTS.items():
            path = "own/" + layout.format(task=task, split=split)
            if path.endswith(".npz"):
                save_npz(path, x=images[rows], y=LABELS[rows])
            else:
                write_parquet(path, images[rows], LABELS[rows])
    assert overview(own(), 0)[1:] == ["  Task 0 (birds), 18/0/6: 0, 1", "  Task 1 (pets), 18/0/6: 0, 1"]


@pytest.mark.parametrize(
    ("stems", "tasks"),
    [(("task_1", "task_2"), ["task_1", "task_2"]), (("Birds", "pets"), ["Birds", "pets"]), (("part0", "part1"), [""])],
)
def test_files_without_splits_are_tasks_or_shards(stems, tasks):
    for stem, images in zip(stems, (IMAGES, OTHERS), strict=True):
        save_npz(f"own/{stem}.npz", x=images, y=LABELS)
    assert [task.name for task in own().tasks] == tasks
    assert len(own(task_folders=False).tasks) == 1


def test_test_files_without_labels_are_passed_over_and_said_to_be():
    save_npz("own.npz", x_train=IMAGES, y_train=LABELS, x_test=OTHERS)
    write_parquet("own/train.parquet", IMAGES, LABELS)
    write_parquet("own/test.parquet", OTHERS, [-1] * 24)
    for path in ("own.npz", "own"):
        assert overview(own(path), 0)[1] == "  Task 0, 20/0/4: 0, 1"
        assert source(path).notes[0].startswith("Passed over 24 images that have no label")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"x_extra": OTHERS, "y_extra": LABELS}, "what the array 'x_extra' is for"),
        ({"test_idx": np.arange(5)}, "what the array 'test_idx' is for"),
        ({"split": np.arange(24) % 3}, "must say train, val or test"),
    ],
)
def test_an_array_that_may_matter_is_not_passed_over(more, message):
    save_npz("own.npz", x=IMAGES, y=LABELS, **more)
    with pytest.raises(InputError, match=message):
        own("own.npz")


def test_a_parquet_file_of_an_unknown_split_is_refused():
    for name in ("train", "test", "extra"):
        write_parquet(f"own/{name}-00000-of-00001.parquet", IMAGES, LABELS)
    with pytest.raises(InputError, match=r"extra-00000-of-00001\.parquet: the other files have train, val or test"):
        own()


def test_labels_of_minus_and_plus_one_are_two_classes():
    save_npz("own.npz", x=IMAGES, y=2 * LABELS - 1)
    write_parquet("own.parquet", IMAGES, 2 * LABELS - 1)
    assert source("own.npz").classes == source("own.parquet").classes == ["1", "-1"]


def test_the_scale_of_an_arrays_pixels():
    images = IMAGES.copy()
    images[:, 0, 0] = [255, 0, 255]
    save_npz("bytes.npz", x=images, y=LABELS)
    overshot = images / np.float32(255)
    overshot[:, 0, 0] = [1.0000002, -0.08, 1.1]
    save_npz("overshot.npz", x=overshot, y=LABELS)
    save_npz("twelve.npz", x=images.astype(np.uint16) << 4, y=LABELS)
    assert source("overshot.npz").digest == source("twelve.npz", bit_depth=12).digest == source("bytes.npz").digest
    with pytest.raises(InputError, match=r"reach only 4080.*data\.bit_depth.*12 or more"):
        own("twelve.npz")
    with pytest.raises(InputError, match="must be 0 to 1023"):
        own("twelve.npz", bit_depth=10)


def test_a_task_records_the_bit_depth_for_predicting():
    for row, image in enumerate(IMAGES[..., 0].astype(np.uint16)):
        write(f"twelve/{LABELS[row]}/{row}.png", encoded(image << 4))
        write(f"sixteen/{LABELS[row]}/{row}.png", encoded(image << 8))
    twelve, sixteen = own("twelve", bit_depth=12), own("sixteen")
    assert twelve.sources["custom"].digest == sixteen.sources["custom"].digest
    assert (twelve.tasks[0].reading["bit_depth"], sixteen.tasks[0].reading["bit_depth"]) == (12, 16)
    np.testing.assert_array_equal(Reading(**twelve.tasks[0].reading).read("twelve/0/0.png")[..., 0], IMAGES[0, ..., 0])


def test_a_class_without_test_images_gives_up_some_of_its_own():
    write_folder("own/train", ["ant", "bee", "cat"], count=10)
    write_folder("own/test", ["ant", "bee"], count=3, seed=1)
    write("own/README.md", b"")
    for _ in ("decoded", "from the cache"):
        lines = overview(own(), 0.2)
        assert lines[:2] == [
            "Read 1 task with 3 classes. Images for training/validation/test:",
            "  Task 0, 23/5/8: ant (8/2/3), bee (8/2/3), cat (7/1/2)",
        ]
        assert "README.md" in lines[2] and "The test images lack 'cat'" in lines[3]


def test_a_seed_deals_the_users_classes():
    write_folder("own", list("abcdef"), count=2)
    order = [chr(ord("a") + label) for label in np.random.RandomState(7).permutation(6)]
    assert [task.classes for task in own(classes_per_task=3, class_seed=7).tasks] == [order[:3], order[3:]]


def test_one_task_for_a_trained_model(capsys):
    write_folder("own/train", NAMES, count=5)
    write_folder("own/val", NAMES, count=1, seed=1)
    task = read_task(Path("own"), "insects", Reading(8, 8), Hints())
    assert (task.train.labels, task.test.labels) == (["ant"] * 4 + ["bee"] * 4, ["ant", "bee"])
    assert "Task 0 (insects), 8/2/2: ant, bee" in capsys.readouterr().out


def copies_of(path):
    abouts = [json.loads(file.read_bytes()) for file in Path(".work/prepared").glob("*/source.json")]
    return sum(about["input"] == str(Path(path).absolute()) for about in abouts)


def test_a_changed_source_replaces_its_decoded_copy_and_a_removed_one_loses_it():
    write_folder("own", NAMES)
    write_folder("gone", NAMES)
    first = source()
    own("gone")
    shutil.rmtree("gone")
    for stamp in (1, 2):
        os.utime("own/ant/0.png", (stamp, stamp))
        assert source().digest == first.digest
    assert (copies_of("own"), copies_of("gone")) == (1, 0)
    np.testing.assert_array_equal(first.arrays["train_images"], source().arrays["train_images"])


def test_a_change_to_an_image_that_a_table_names_is_noticed():
    write_folder("elsewhere", NAMES, count=3)
    rows = [f"../{path},{path.parent.name}" for path in sorted(Path("elsewhere").glob("*/*"))]
    write("tables/labels.csv", "\n".join(rows).encode())
    first = source("tables/labels.csv")
    write("elsewhere/ant/0.png", encoded(IMAGES[5]))
    assert source("tables/labels.csv").digest != first.digest and len(first.inputs) == 7
