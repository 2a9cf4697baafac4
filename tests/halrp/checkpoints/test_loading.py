import json
import sys

import pytest
import torch
import transformers
from torch.testing import assert_close

from halrp import InputError
from halrp.checkpoints.loading import describe, load, rebuild
from halrp.checkpoints.preprocessing import inputs_of
from halrp.checkpoints.sources import is_checkpoint, is_on_hub, pinned
from tests.halrp.checkpoints.tiny import FAMILIES, saved


@pytest.mark.parametrize("family", FAMILIES)
def test_features_are_what_the_librarys_classifier_reads_at_any_size(family, tmp_path):
    body = load(saved(family, tmp_path), image_size=48)
    whole = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    pixels = torch.randn(2, 3, 48, 48)
    assert_close(whole.get_submodule(body.head)(body(pixels)), whole(pixels, **body.options).logits)
    assert (body.image_size, body.image_mean, body.training) == (48, pytest.approx([0.1, 0.2, 0.3]), False)

    again = rebuild(json.loads(json.dumps(describe(f"hf:{tmp_path}", 48))))
    again.load_state_dict(body.state_dict())
    assert torch.equal(again(pixels), body(pixels)) and again.image_std == body.image_std


def test_each_caller_has_its_own_copy_of_what_the_files_hold_now(tmp_path):
    name = saved("vit", tmp_path)
    state = torch.get_rng_state()
    first = next(load(name).parameters()).detach()
    before = first.clone()
    first.add_(1)
    assert torch.equal(next(load(name).parameters()), before)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(next(load(saved("vit", tmp_path, seed=1)).parameters()), before)


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ({"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}, (224, 0.485, 0.229)),
        ({"size": 384, "crop_size": 224, "do_center_crop": False, "do_normalize": False}, (384, 0, 1)),
        (
            {"size": {"height": 96, "width": 96}, "do_rescale": False, "image_mean": 51, "image_std": 102},
            (96, 0.2, 0.4),
        ),
    ],
)
def test_size_and_normalisation_are_the_preprocessors(processor, expected, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    stated = inputs_of(f"hf:{tmp_path}")
    assert (stated["image_size"], stated["image_mean"][0], stated["image_std"][0]) == pytest.approx(expected)
    assert len(stated["image_mean"]) == 3


def edit(folder, **values):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | values))


def test_a_checkpoints_own_code_is_never_run(tmp_path):
    name = saved("vit", tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(tmp_path, auto_map={"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"})
    assert type(load(name).model) is transformers.ViTForImageClassification
    edit(tmp_path, model_type="own")
    with pytest.raises(InputError, match="own code is never run"):
        load(name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickled weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "cannot be loaded"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is damaged"),
        (lambda folder: edit(folder, num_hidden_layers=9), r"lacks \d+ of the weights"),
        (lambda folder: edit(folder, model_type="bert"), "does not take images"),
    ],
)
def test_a_faulty_folder_is_refused_with_its_cause(spoil, message, tmp_path):
    name = saved("vit", tmp_path)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        load(name)


def test_names_that_cannot_be_loaded_say_why(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setitem(sys.modules, "timm", None)
    for name, message in {
        "hf:./absent": "no such folder",
        "hf:not a name": "neither a folder nor a name",
        "hf:microsoft/resnet-50@v1": "not in the cache, and the Hub cannot be reached",
        "timm:resnet18": r"needs timm .*\[timm\]",
    }.items():
        assert is_checkpoint(name)
        with pytest.raises(InputError, match=message):
            load(name)
    assert not is_checkpoint("models:build") and not is_checkpoint(len)


@pytest.mark.stack
def test_a_checkpoint_of_the_hub_is_pinned_and_then_loads_offline(tmp_path, monkeypatch):
    name = pinned("hf:facebook/dinov2-small")
    assert name.startswith("hf:facebook/dinov2-small@") and is_on_hub(name)
    assert not is_on_hub(pinned(saved("vit", tmp_path)))
    load(name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    body = load(name)
    assert pinned(name) == body.name == name
    assert (body.image_size, body.image_mean) == (224, pytest.approx([0.485, 0.456, 0.406]))
    assert body(torch.zeros(1, 3, 56, 56)).shape == (1, 768)
