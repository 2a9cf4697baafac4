import os
import pickle
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from halrp.data.pixels import Reading, open_image
from halrp.errors import InputError
from pipeline.config.catalogue import BENCHMARKS
from pipeline.config.loading import load_config, read_values, validate
from pipeline.data.overview import overview
from pipeline.data.readers import notmnist
from pipeline.data.streams import make_streams
from pipeline.experiment import check
from pipeline.results.protocol import published
from pipeline.worker.tasks import TaskData
from tests.pipeline.data import files
from tests.pipeline.data.files import encoded, pictures, prepared, write_hub, write_parquet, write_zip

ROOT = Path(__file__).parents[3]
PAIRS = sorted({(row["benchmark"], row["model"]) for row in published()})


def batch(data, task):
    definition = data.tasks[task]
    examples = TaskData(task, definition, data.sources[definition.source].arrays, {"test": np.arange(2)})
    return next(examples.examples("test").batches(2))[0]


def test_five_datasets_needs_only_the_sources_of_its_tasks_and_gives_one_shape():
    write_hub("raw/cifar10/plain_text", (32, 32, 3), columns=("img", "label"))
    write_hub("raw/mnist/mnist", (28, 28))
    assert list(prepared("five-datasets", root="raw", tasks=2).sources) == ["cifar10", "mnist"]
    with pytest.raises(InputError, match=r"save it as .*raw/svhn/cropped_digits/train-00000-of-00001\.parquet"):
        prepared("five-datasets", root="raw")
    write_hub("raw/svhn/cropped_digits", (32, 32, 3))
    write_hub("raw/fashion_mnist/fashion_mnist", (28, 28))
    files.write_notmnist("raw")
    data = prepared("five-datasets", root="raw")
    assert [task.name for task in data.tasks] == ["cifar10", "mnist", "svhn", "fashion_mnist", "notmnist"]
    assert {batch(data, task).shape[1:] for task in range(5)} == {data.shape} == {(3, 32, 32)}
    digits = pictures(list(range(10)) * 2, (28, 28))
    padded = np.pad(digits, ((0, 0), (2, 2), (2, 2)))[..., None]
    np.testing.assert_array_equal(data.sources["mnist"].arrays["train_images"], padded)
    np.testing.assert_array_equal(data.sources["svhn"].arrays["test_images"][:10], pictures(range(10), (32, 32, 3), 1))


@pytest.mark.parametrize("benchmark", ["pmnist", "five-datasets"])
def test_a_task_says_how_to_read_a_file_as_training_did(benchmark):
    write_hub("raw/cifar10/plain_text", (32, 32, 3), columns=("img", "label"))
    write_hub("raw/mnist/mnist", (28, 28))
    data = prepared(benchmark, root="raw", tasks=2)
    pixels = Reading(**data.tasks[1].reading).pixels(open_image(encoded(pictures([0], (28, 28))[0])))
    np.testing.assert_array_equal(pixels, data.sources["mnist"].arrays["train_images"][0])


def test_cifar100_is_cut_by_label_or_by_superclass():
    write_hub("raw/cifar100/cifar100", (32, 32, 3), 100, 1, ("img", "fine_label"), coarse_label=np.arange(100) % 20)
    assert prepared("cifar100-split", root="raw").tasks[3].labels == list(range(30, 40))
    assert prepared("cifar100-superclass", root="raw").tasks[3].labels == [3, 23, 43, 63, 83]


def test_the_class_incremental_protocol_gives_plain_pixels_in_the_fields_class_order():
    write_hub("raw/cifar100/cifar100", (32, 32, 3), 100, 1, ("img", "fine_label"), coarse_label=np.arange(100) % 20)
    Path("vit").mkdir()
    Path("vit/config.json").write_text('{"model_type": "vit", "image_size": 32}')  # it states a mean of 0.5
    values = read_values(ROOT / "cluster/experiments/cifar100-class-vit-b16.yaml")
    data = prepared(model="hf:vit", scenario=values["sweep"]["scenario"], root="raw", **values["data"])
    assert data.tasks[0].labels == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    stored = data.sources["cifar100"].arrays["test_images"][:2]
    np.testing.assert_allclose(batch(data, 0).permute(0, 2, 3, 1), stored / 255, atol=1e-6)
    with pytest.raises(InputError, match="normalize: false applies only"):
        prepared(root="raw", **values["data"])


def write_tiny(labels):
    for file in files.TINY:  # some of the published images are grey
        write_parquet(f"raw/{file}", [encoded(np.full((64, 64), label, np.uint8), "JPEG") for label in labels], labels)


def test_tinyimagenet_takes_its_classes_in_stanfords_order():
    write_tiny(list(range(200)))
    twenty, forty = (prepared(f"tinyimagenet-{count}", root="raw") for count in (20, 40))
    assert (len(twenty.tasks), len(forty.tasks), twenty.shape) == (20, 40, (3, 64, 64))
    names = [name for task in twenty.tasks for name in task.classes]
    assert names == sorted(set(names)) == [name for task in forty.tasks for name in task.classes]
    assert twenty.tasks[1].labels[:3] == [10, 170, 11] and names[11] == "n01855672"  # the Hub has the goose late


def test_a_sample_of_tinyimagenet_serves_its_first_tasks_and_says_when_they_differ():
    write_tiny(list(range(20)))
    assert not prepared("tinyimagenet-20", root="raw", tasks=1).sources["tiny-imagenet"].notes
    data = prepared("tinyimagenet-20", root="raw", tasks=2)
    assert data.tasks[1].labels == list(range(10, 20))
    assert "not the published tasks" in overview(data, 0.2)[-1]
    with pytest.raises(InputError, match="has 20 classes, and 20 tasks need 200"):
        prepared("tinyimagenet-20", root="raw")


def assert_split_by_drawing(data):
    arrays, rows = data.sources["omniglot"].arrays, make_streams(data, [0], [1.0], 0.2)
    assert sorted(label for task in data.tasks for label in task.labels) == list(range(12 * len(data.tasks)))
    for task in (0, len(data.tasks) - 1):
        sides = {split: arrays["train_images"][rows[f"{task}/{split}/0/1.0"]] for split in ("train", "val")}
        sides["test"] = arrays["test_images"][rows[f"{task}/test"]]
        assert [len(images) for images in sides.values()] == [576, 144, 240]
        drawings = [{min(np.rot90(x, k).tobytes() for k in range(4)) for x in images} for images in sides.values()]
        assert [len(each) for each in drawings] == [144, 36, 60] and len(set.union(*drawings)) == 240
    assert np.ptp(arrays["train_labels"].reshape(-1, 4), axis=1).max() == 0


def test_omniglot_is_sorted_across_its_archives_and_split_by_drawing():
    random = np.random.RandomState(0)
    for part, alphabet in (("background", "Latin"), ("evaluation", "Angelic")):
        folder = f"images_{part}/{alphabet}"
        names = [f"{folder}/character{c:02}/{c:04}_{d:02}.png" for c in range(13, 0, -1) for d in range(1, 21)]
        members = {name: encoded(random.rand(105, 105) > 0.5) for name in names}
        write_zip(f"raw/omniglot/images_{part}.zip", {f"{folder}/": b""} | members)
    data = prepared("omniglot-rotation", root="raw", tasks=2)
    assert data.tasks[1].classes[:2] == ["Angelic/character13", "Latin/character01"] and data.shape == (1, 32, 32)
    assert_split_by_drawing(data)


def test_real_omniglot_has_100_tasks(real_data):
    data = prepared("omniglot-rotation", root=str(real_data))
    assert len(data.tasks) == 100
    assert_split_by_drawing(data)


def test_real_notmnist_and_tinyimagenet_are_read(real_data):
    _, arrays = notmnist.decode_notmnist(real_data / "notmnist/notmnist.zip")
    assert (arrays["train_images"].shape, len(arrays["test_labels"])) == ((16853, 32, 32, 1), 1873)
    assert prepared("tinyimagenet-40", root=str(real_data), tasks=2).tasks[0].classes[0] == "n01443537"


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_notmnist_is_read_in_each_pickle_protocol(protocol):
    content = files.write_notmnist("raw", protocol)
    _, arrays = notmnist.decode_notmnist(Path("raw/notmnist/notmnist.zip"))
    np.testing.assert_array_equal(arrays["test_images"][..., 0], content["features"][:, 0])


class Maker:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("features", "message"), [(Maker(), "only arrays are allowed"), (np.array([{}]), "uint8"), ([1], "pickled dict")]
)
def test_notmnist_runs_nothing_from_its_pickles(features, message):
    write_zip("bad.zip", {"notmnist_train.pkl": pickle.dumps({"features": features}, 3)})
    with pytest.raises(InputError, match=rf"bad\.zip: .*{message}"):
        notmnist.decode_notmnist(Path("bad.zip"))
    assert not Path("ran").exists()


def test_an_archive_above_the_limit_is_refused(monkeypatch):
    files.write_notmnist("raw")
    monkeypatch.setattr(notmnist, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="above the limit of 1,000"):
        notmnist.decode_notmnist(Path("raw/notmnist/notmnist.zip"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (32, 32)}, "row 19: it is 32x32, not 28x28"),
        ({"columns": ("image", "digit")}, "no column 'label'"),
        ({"classes": 11}, "from 0 to 9"),
        ({"classes": 9}, "no training images of '9'"),
    ],
)
def test_a_wrong_published_file_is_named(options, message):
    write_hub("raw/mnist/mnist", **{"shape": (28, 28)} | options)
    with pytest.raises(InputError, match=rf"(?s)train-00000.*{message}"):
        prepared("pmnist", root="raw")


def test_too_many_tasks_are_refused_before_any_download():
    with pytest.raises(InputError, match=r"data\.tasks: 6 is more than the 5"):
        prepared("five-datasets", tasks=6)


@pytest.mark.parametrize(("benchmark", "model"), PAIRS)
def test_each_published_table_has_its_params_file(benchmark, model):
    config = validate(read_values(ROOT / f"cluster/experiments/{benchmark}-{model}.yaml"))
    rows = [row for row in published() if (row["benchmark"], row["model"]) == (benchmark, model)]
    sweep = config.sweep
    assert (config.data.benchmark, config.model.removesuffix("_wide")) == (benchmark, model)
    assert {(m, f) for m in sweep.methods for f in sweep.fractions} == {
        (r["method"], float(r["fraction"])) for r in rows
    }
    assert (sweep.orders, len(sweep.seeds), sweep.seeding) == (list("ABCDE"), 5, "position")
    assert not any(setup.changed for setup in check(config).values())


@pytest.mark.parametrize(
    ("benchmark", "model", "expected"),
    [
        ("five-datasets", None, {"epochs": 12, "l1": 1e-6, "max_increment": 0.6, "warmup_epochs": 1}),
        ("five-datasets", "resnet18", {"alpha": 0.95, "max_rank": 120, "warmup_epochs": 3}),
        ("tinyimagenet-20", None, {"weight_decay": 5e-4, "l1": 1e-5, "warmup_epochs": 25, "validation": 0.1}),
        ("tinyimagenet-40", None, {"weight_decay": 1e-4, "l1": 5e-4, "warmup_epochs": 20, "batch_size": 32}),
        ("tinyimagenet-40", "resnet18", {"lr": 5e-4, "epochs": 50, "flip": True, "shift": 4}),
        ("tinyimagenet-40", "lenet", {"epochs": 20, "max_increment": 0.2}),
    ],
)
def test_the_paper_recipe_follows_benchmark_and_network(benchmark, model, expected):
    setup = check(validate({"data": {"benchmark": benchmark}, "model": model, "sweep": {"methods": "halrp"}}))["halrp"]
    assert expected.items() <= (setup.recipe | setup.settings).items()


def test_the_page_lists_every_benchmark_and_its_commands_are_accepted():
    """They download data and train for minutes or hours, so only their settings are checked."""
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert all(f"`{name}`" in page for name in BENCHMARKS)
    commands = [shlex.split(line) for line in re.findall(r"^halrp run (.*)", page.replace("\\\n", ""), re.M)]
    assert commands
    for path, *options in commands:
        assert set(options[::2]) <= {"--set"} and check(load_config(ROOT / path, options[1::2]))


def test_seed_1993_deals_cifar100_as_the_field_does():
    write_hub("raw/cifar100/cifar100", (32, 32, 3), 100, 1, ("img", "fine_label"), coarse_label=np.arange(100) % 20)
    tasks = prepared("cifar100-split", root="raw", class_seed=1993).tasks
    assert tasks[0].labels == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert sorted(label for task in tasks for label in task.labels) == list(range(100))
    assert prepared("cifar100-split", root="raw", class_seed=1993, tasks=2).tasks == tasks[:2]
    with pytest.raises(InputError, match=r"data\.class_seed: the tasks of cifar100-superclass are not cut"):
        prepared("cifar100-superclass", root="raw", class_seed=1993)


def test_mixed_domains_takes_each_classes_first_images_under_one_transform():
    write_hub("raw/cifar100/cifar100", (32, 32, 3), 100, 1, ("img", "fine_label"), coarse_label=np.arange(100) % 20)
    random = np.random.RandomState(0)
    for part, alphabet in (("background", "Korean"), ("evaluation", "Angelic")):
        names = [f"images_{part}/{alphabet}/character{c:02}/{c:04}_{d:02}.png" for c in (1, 2) for d in range(1, 21)]
        write_zip(f"raw/omniglot/images_{part}.zip", {name: encoded(random.rand(32, 32) > 0.5) for name in names})
    files.write_notmnist("raw")
    files.write_idx("raw/FashionMNIST/raw", list(range(10)) * 2)
    files.write_idx("raw/MNIST/raw", list(range(10)) * 60)
    data = prepared("mixed-domains", root="raw")
    assert data.tasks[0].classes == [str(label) for label in range(100) if label % 20 in (14, 17)]
    assert data.tasks[2].classes == ["Korean/character01", "Korean/character02"]
    assert len({repr((task.transform, task.reading)) for task in data.tasks}) == 1 and data.shape == (3, 32, 32)
    lines = overview(data, 0.2)
    assert lines[3].startswith("  Task 2 (korean), 24/6/10: ") and "(mnist), 400/100/500: 0, 1, 2" in lines[6]
    digits = np.pad(pictures(list(range(10)) * 60, (28, 28), 1)[:500], ((0, 0), (2, 2), (2, 2)))
    np.testing.assert_array_equal(data.sources["mixed"].arrays["test_images"][-500:], np.stack([digits] * 3, 3))


def test_without_the_task_no_preprocessing_gives_it_away():
    write_hub("raw/cifar10/plain_text", (32, 32, 3), columns=("img", "label"))
    write_hub("raw/mnist/mnist", (28, 28))
    known, unknown = (prepared("five-datasets", None, each, root="raw", tasks=2) for each in ("task", "class"))
    photos, digits = unknown.tasks
    assert (photos.transform, photos.reading) == (digits.transform, digits.reading)
    grey, colour = (data.sources["mnist"] for data in (known, unknown))
    np.testing.assert_array_equal(colour.arrays["test_images"], grey.arrays["test_images"].repeat(3, 3))
    assert grey.digest != colour.digest
    for benchmark in ("pmnist", "pmnist-5k"):
        with pytest.raises(InputError, match=r"sweep\.scenario: class does not suit .* only by a transform"):
            prepared(benchmark, scenario="class")
