"""What a user gets from `Learner` with no settings, on inputs of any size, type and scale."""

import copy
import ctypes
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

from halrp import InputError, Learner, Transform
from halrp.errors import chance_message
from halrp.method import Method
from halrp.recipes import preset
from halrp.registry import find_model
from halrp.training import progress
from tests import toy

QUICK = {"epochs": 6, "min_epoch": 0, "batch_size": 16, "precision": "float32", "device": "cpu"}


def data(task, seed=0):
    examples = toy.examples(task, 48, seed=seed)
    return examples.inputs, examples.labels


def learned(tasks=2, model=toy.small_lenet, **settings):
    learner = Learner(model, **QUICK | settings)
    for task in range(tasks):
        learner.learn(f"t{task}", *data(task))
    return learner


def test_the_defaults_are_the_recommended_method_and_recipe():
    default, named = Learner("lenet"), Learner("lenet", "halrp_plus", recipe="best")
    assert (default.recipe, default.settings) == (named.recipe, named.settings)


@pytest.mark.parametrize("recipe", ["paper", "fast", "best"])
@pytest.mark.parametrize("benchmark", ["", "custom", "pmnist-5k", "cifar100-split", "pmnist", "five-datasets"])
def test_statistics_lag_only_under_paper_on_a_published_benchmark(recipe, benchmark):
    lags = recipe == "paper" and benchmark not in ("", "custom", "pmnist-5k")
    assert preset(recipe, benchmark, "lenet")["running_statistics"] == ("lagging" if lags else "measured")


def test_few_updates_on_faint_images_are_scored_with_statistics_that_fit():
    images, labels = data(0)
    scores = {}
    for statistics in ("measured", "lagging"):
        learner = Learner(toy.small_lenet, "stl", recipe="paper", epochs=6, lr=0.01, running_statistics=statistics)
        with warnings.catch_warnings(action="ignore"):
            learner.learn("t", images // 8 + 100, labels)
        scores[statistics] = learner.accuracy("t", images // 8 + 100, labels)
    assert scores["measured"] > 95 and scores["lagging"] < 70


def test_the_default_network_has_one_size_and_is_lenet_at_32_pixels():
    def size(name, *sides):
        body = find_model(name, (3, *sides))()
        assert body(torch.rand(2, 3, *sides)).shape == (2, 500)
        return sum(parameter.numel() for parameter in body.parameters())

    sides = [(4, 4), (28, 28), (32, 32), (30, 100), (224, 224)]
    assert {size("lenet_adaptive", *each) for each in sides} == {size("lenet", 32, 32)}


def test_a_network_that_cannot_fit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 1 << 20}.get)
    with pytest.raises(InputError, match=r"about 5 GiB to train, and this machine has 4\. Use lenet_adaptive"):
        find_model("lenet", (3, 224, 224))()


def test_large_images_are_shrunk_for_a_built_in_network_and_predicted_at_any_size():
    colours = torch.tensor([[200, 30, 30], [30, 200, 30]], dtype=torch.uint8)
    labels = torch.arange(8) % 2
    images = colours[labels, :, None, None].expand(-1, -1, 512, 384)
    learner = Learner("mlp", **QUICK)
    learner.learn("t", images, labels)
    assert learner.method.trainer.shape == (3, 64, 64)
    assert learner.accuracy("t", images, labels) == learner.accuracy("t", images[..., :100, :100], labels) == 100


def test_pixels_give_one_answer_as_bytes_and_as_floats_to_1_or_255():
    images, labels = data(1)
    forms = [images, images / 255, images.float(), (images / 255).double().numpy(), images.permute(0, 2, 3, 1).float()]
    for given in forms[:3]:
        learner = learned(1)
        learner.learn("t1", given, labels)
        assert learner.accuracy("t1", *data(1, seed=1)) > 75  # chance is 33
        for form in forms if given is not forms[2] else (forms[0], forms[4]):
            assert_close(learner.predict("t1", form), learner.predict("t1", given), atol=1e-5, rtol=0)


def test_floats_to_255_meet_a_stated_normalisation_as_bytes_do():
    model = toy.small_lenet()
    model.image_mean, model.image_std = 0.5, 0.25
    images, labels = data(0)
    learner = Learner(model, **QUICK)
    learner.learn("t", images.float(), labels)
    assert_close(learner.network("t").transform(images.float()), (images / 255 - 0.5) / 0.25)


@pytest.mark.parametrize(
    ("learned_on", "given"),
    [
        (lambda x: x, lambda x: (x - 128.0) / 50),
        (lambda x: x, lambda x: x * 16.0),
        (lambda x: x.float(), lambda x: x / 255),
        (lambda x: (x - 128.0) / 50, lambda x: x),
        (lambda x: (x - 128.0) / 50, lambda x: x.float()),
    ],
)
def test_values_on_another_scale_are_refused(learned_on, given, tmp_path):
    images, labels = data(0)
    learner = Learner(toy.small_lenet, **QUICK)
    learner.learn("t", learned_on(images), labels)
    learner.save(tmp_path / "model")
    with pytest.raises(InputError, match="was learned on values from"):
        Learner.load(tmp_path / "model", toy.small_lenet).predict("t", given(images))


def test_a_transform_treats_the_second_dimension_of_any_input_as_channels():
    transform = Transform((1.0, 100.0), (1.0, 50.0))
    assert transform(torch.tensor([[2.0, 200.0]])).tolist() == [[1, 2]]
    assert transform(torch.tensor([[[2.0, 3.0, 4.0], [100.0, 150.0, 0.0]]])).tolist() == [[[1, 2, 3], [0, 1, -2]]]
    flat = torch.rand(4, 36)
    assert_close(Transform(permutation=1)(flat), Transform(permutation=1)(flat.view(4, 1, 6, 6)).flatten(1))
    with pytest.raises(InputError, match="do not have the channels"):
        Learner("mlp").learn("t", flat, [0, 1, 0, 1], transform=transform)


def test_measurements_are_not_rounded_to_bfloat16():
    labels = torch.arange(64) % 2
    inputs = 1000 + labels[:, None] + torch.rand(64, 4, generator=torch.Generator().manual_seed(0)) / 4
    learner = Learner("mlp", epochs=2)
    learner.learn("t", inputs, labels)
    assert learner.recipe.precision == "float32" and learner.accuracy("t", inputs, labels) == 100


def test_a_folder_its_paths_and_its_images_learn_as_its_pixels_do(tmp_path):
    images, labels = data(0)
    paths = [tmp_path / "train" / str(int(label)) / f"{row:02}.png" for row, label in enumerate(labels)]
    for image, path in zip(images, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)
    order = np.argsort(labels.numpy(), kind="stable")
    names = [str(int(labels[row])) for row in order]
    expected = Learner("mlp", **QUICK)
    expected.learn("t", images[order], names)
    files = [paths[row] for row in order]
    for given in ((tmp_path,), (files, names), ([Image.open(path) for path in files], names)):
        learner = Learner("mlp", image_size=12, **QUICK)
        learner.learn("t", *given)
        assert_close(learner.predict("t", paths), expected.predict("t", images))
    assert learner.classify("t", paths[1]) == ["1"]

    (tmp_path / "test/0").mkdir(parents=True)
    (tmp_path / "test/0/copy.png").write_bytes(files[0].read_bytes())
    learner, expected = Learner("mlp", image_size=12, **QUICK), Learner("mlp", **QUICK)
    learner.learn("t", tmp_path)
    expected.learn("t", images[order[1:]], names[1:])
    assert_close(learner.predict("t", paths), expected.predict("t", images))


def test_a_task_at_chance_is_said_and_a_learned_one_is_not():
    learner = Learner(toy.small_lenet, **QUICK)
    with warnings.catch_warnings(action="error"):
        learner.learn("good", *data(0))
    with pytest.warns(UserWarning, match="Task same ended at 50% .* only 18 updates"):
        learner.learn("same", torch.zeros(48, *toy.SHAPE, dtype=torch.uint8), [0, 1] * 24)
    assert "labels may not belong" in chance_message("t", 11, 10, 1000, 5000)
    assert "12 examples are too few" in chance_message("t", 67, 2, 12, 5000)
    assert chance_message("t", 13, 10, 1000, 5000) is None  # 10% and two standard errors are 11.9%


def test_forgetting_a_task_leaves_the_model_that_never_saw_it():
    learner, never = learned(3), learned(1)
    never.learn("t2", *data(2))
    learner.forget("t1")
    assert list(learner.tasks) == ["t0", "t2"]
    assert_close(learner.method.parts(), never.method.parts(), rtol=0, atol=0)
    with pytest.raises(InputError, match="trained the base"):
        learner.forget("t0")
    with pytest.raises(InputError, match="leaves traces"):
        learned(method="ewc", samples=8).forget("t1")


def test_replacing_a_task_equals_learning_the_new_data_at_first_and_a_failure_keeps_the_old():
    learner, direct = learned(2), learned(1)
    before = copy.deepcopy(learner.method.parts())
    with pytest.raises(InputError, match="the earlier tasks"):
        learner.learn("t1", data(2)[0][..., :8], data(2)[1], replace=True)
    assert_close(learner.method.parts(), before, rtol=0, atol=0)
    learner.learn("t1", *data(2), replace=True)
    direct.learn("t1", *data(2))
    assert_close(learner.method.parts(), direct.method.parts(), rtol=0, atol=0)


def test_a_later_task_touches_no_earlier_tasks_tensors(monkeypatch):
    learner, touched = learned(3), []
    earlier = {id(own) for own in learner.method.tasks.values()}
    settled = Method._settled
    monkeypatch.setattr(Method, "_settled", lambda self, own, copy: touched.append(id(own)) or settled(self, own, copy))
    monkeypatch.setattr("halrp.learner.snapshot", lambda own: touched.append(id(own)) or dict(own))
    learner.learn("t3", *data(3))
    assert touched and earlier.isdisjoint(touched)


def test_the_library_leaves_the_allocator_alone(monkeypatch):
    loaded = []
    monkeypatch.setattr(ctypes, "CDLL", loaded.append)
    assert learned(1).accuracy("t0", *data(0)) > 90 and not loaded


def test_long_work_shows_progress_unless_told_not_to(monkeypatch, capsys):
    learned(1)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    learned(1, progress=False)
    assert not capsys.readouterr().err
    learned(1)
    assert "Task t0, whole: 50%" in capsys.readouterr().err


def test_a_model_that_gives_no_row_per_input_is_refused():
    with pytest.raises(InputError, match="a row per input"):
        learned(1, nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(0)))
