"""Exports for other libraries, checked with those libraries."""

import json
from collections import OrderedDict
from dataclasses import replace

import onnxruntime
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from halrp import InputError, Learner
from halrp.storage.onnx_export import exported_onnx
from halrp.storage.peft_adapter import write_adapter
from tests import toy
from tests.halrp.checkpoints.tiny import FAMILIES, saved

PATTERNS = toy.examples(0, 24, shape=(3, 32, 32))
# A colour for each class. Where rounding decides an example, a task may fall back on the frozen features.
DATA = replace(PATTERNS, inputs=PATTERNS.inputs // 8 + 200 * torch.eye(3).byte()[PATTERNS.labels, :, None, None])


def learned(model, method="halrp_plus", **settings):
    learner = Learner(model, method, epochs=2, progress=False, **settings)
    learner.learn("a", DATA.inputs, DATA.labels)
    return learner


def normalised(folder):
    about = json.loads((folder / "task.json").read_text())
    mean, std = (torch.tensor(about[key]).view(-1, 1, 1) for key in ("mean", "std"))
    return (DATA.inputs / 255 - mean) / std


@pytest.mark.parametrize(
    ("family", "method"), [*((family, "halrp_plus") for family in FAMILIES), ("vit", "lora"), ("resnet", "probe")]
)
@pytest.mark.filterwarnings("error:.*(missing|unexpected|did not match)")
def test_peft_gives_the_same_logits_on_the_librarys_classifier(family, method, tmp_path):
    learner = learned(saved(family, tmp_path / "base"), method)
    assert any(name.endswith(":u") for name in learner.method.tasks["a"]) == (method != "probe")
    write_adapter(tmp_path / "adapter", learner.method, "a", learner.tasks["a"])
    base = transformers.AutoModelForImageClassification.from_pretrained(
        peft.PeftConfig.from_pretrained(tmp_path / "adapter").base_model_name_or_path,
        num_labels=3,
        ignore_mismatched_sizes=True,
    )
    model = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    expected = learner.network("a")(DATA.inputs)
    assert_close(model(normalised(tmp_path / "adapter")).logits, expected, atol=1e-3, rtol=1e-3)


def own_body():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        attention = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        return nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.Flatten(2), attention, nn.Flatten()).eval()


def test_peft_gives_the_same_logits_on_a_users_module(tmp_path):
    learner = learned(own_body(), pretrained=True, frozen_share=0, task_increment=0.3, lr=0.01)
    assert "body.2.self_attn.in_proj_weight:u" in learner.method.tasks["a"]
    write_adapter(tmp_path, learner.method, "a", learner.tasks["a"])
    model = peft.PeftModel.from_pretrained(
        nn.Sequential(OrderedDict(body=own_body(), head=nn.Linear(128, 3))), tmp_path
    )
    # With a gradient to keep, torch's layer calls its modules, and does not just read their weights.
    found = model(normalised(tmp_path).requires_grad_())
    assert_close(found, learner.network("a")(DATA.inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("settings", [{"method": "bn", "pretrained": True}, {"method": "lora"}])
def test_what_is_no_lora_on_a_pretrained_base_is_refused_and_nothing_is_written(settings, tmp_path):
    learner = learned(own_body(), **settings)
    with pytest.raises(InputError, match="as onnx or torch"):
        write_adapter(tmp_path, learner.method, "a", learner.tasks["a"])
    assert not list(tmp_path.iterdir())


def test_onnx_gives_the_same_logits_for_any_batch():
    learner = learned("lenet", "wsn", image_size=24, min_epoch=0)
    info = learner.tasks["a"]
    data = exported_onnx(learner.network("a"), info.shape, torch.uint8)
    inputs = DATA.inputs[:5, :, : info.shape[1], : info.shape[2]].contiguous()
    (logits,) = onnxruntime.InferenceSession(data).run(["logits"], {"inputs": inputs.numpy()})
    assert_close(torch.from_numpy(logits), learner.network("a")(inputs), atol=1e-3, rtol=1e-3)
    assert b"site-packages" not in data
