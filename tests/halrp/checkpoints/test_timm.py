"""timm's models, with random weights."""

import pytest
import torch
from torch.testing import assert_close

from halrp import Learner
from halrp.checkpoints.loading import load
from tests import toy

timm = pytest.importorskip("timm")


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_convnext"])
def test_a_folder_gives_timms_own_features_and_a_model_that_learns_and_loads(architecture, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(architecture).eval()
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    name = f"timm:{tmp_path}"
    body = load(name)
    pixels = torch.randn(2, 3, body.image_size, body.image_size)
    with torch.no_grad():
        assert_close(body(pixels), model.forward_head(model.forward_features(pixels), pre_logits=True))

    examples = toy.examples(0, 36)
    learner = Learner(name, image_size=32, epochs=1, precision="float32", device="cpu")
    learner.learn("toy", examples.inputs, examples.labels)
    assert learner.accuracy("toy", examples.inputs, examples.labels) > 80
    learner.save(tmp_path / "learned")
    loaded = Learner.load(tmp_path / "learned", device="cpu")
    assert_close(loaded.predict("toy", examples.inputs), learner.predict("toy", examples.inputs))
