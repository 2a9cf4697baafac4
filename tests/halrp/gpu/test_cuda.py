"""What only a real GPU shows: CUDA's kernels, seeding, graphs and memory."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from halrp import Learner
from halrp.lowrank.pruning import prune
from halrp.registry import built_in
from halrp.training import capture
from tests import toy
from tests.halrp.gpu import runs
from tests.halrp.gpu.runs import CONTINUAL, RECIPES

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:.*guessing", "error:.*deterministic"),
]
GPU = "cuda:0"


@pytest.fixture
def replays(monkeypatch):
    graphs = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: graphs.append(id(graph)) or replay(graph))
    return graphs


def assert_graphs_change_nothing(method, backbone, settings):
    settings = settings | {"epochs": 3, "batch_size": 20}  # the last batch has another size
    replayed = runs.trained(method, backbone, settings | {"cuda_graphs": "auto"}, GPU)
    eager = runs.trained(method, backbone, settings | {"cuda_graphs": False}, GPU)
    assert replayed.method.trainer.losses == eager.method.trainer.losses
    assert_close(replayed.method.parts(), eager.method.parts(), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"cuda_graphs": True}, {"cuda_graphs": True, "precision": "bfloat16"}])
def test_halrp_learns(options):
    learned = toy.method("halrp", device="cuda", shift=1, epochs=12, **options)
    for task in (toy.task(0, 56), toy.task(1, 56)):
        learned.step(task)
        assert toy.accuracy(learned, task) > 0.9


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("method", CONTINUAL)
def test_every_method(method, recipe, tmp_path):
    runs.use(method, "lenet", RECIPES[recipe], tmp_path / "model", GPU)
    assert_graphs_change_nothing(method, "lenet", RECIPES[recipe])


@pytest.mark.parametrize("backbone", built_in("models"))
def test_every_backbone(backbone, replays, tmp_path):
    runs.use("halrp_plus", backbone, RECIPES["best"], tmp_path / "model", GPU)
    assert_graphs_change_nothing("halrp_plus", backbone, RECIPES["best"] | {"rotations": True})
    assert replays


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", ["halrp_plus", "lora", "ranpac"])
@pytest.mark.parametrize("family", capture.CHECKPOINT_FAMILIES)
def test_a_pretrained_backbone(family, method, precision, replays, tmp_path):
    name = runs.checkpoint(family, tmp_path / family)
    runs.use(method, name, {"precision": precision}, tmp_path / "model", GPU)
    assert_graphs_change_nothing(method, name, {"precision": precision})
    assert replays


def test_the_smaller_images_of_the_first_steps_have_a_graph_of_their_own(replays, tmp_path):
    name = runs.checkpoint("dinov2", tmp_path / "dinov2")
    assert_graphs_change_nothing("halrp_plus", name, {"image_size": 96, "reduced_share": 0.5})
    assert replays


def test_the_python_in_a_users_model_runs_in_every_step(replays):
    calls = []

    class Counting(nn.Module):
        def forward(self, inputs):
            calls.append(len(inputs) == 16 and self.training and torch.is_grad_enabled())
            return inputs

    task = toy.task(0, 64)
    body = nn.Sequential(Counting(), nn.Flatten(), nn.LazyLinear(8))
    learner = Learner(body, "stl", device=GPU, epochs=3, min_epoch=0, batch_size=16, cuda_graphs="auto")
    learner.learn("a", task.train.inputs, task.train.labels)
    assert sum(calls) == learner.method.trainer.updates == 12
    assert not replays


def test_a_step_that_reads_a_value_back_stays_eager(replays):
    class Reading(nn.Module):
        def forward(self, inputs):
            return inputs / max(float(inputs.max()), 1)

    task = toy.task(0, 64)
    body = nn.Sequential(Reading(), nn.Flatten(), nn.LazyLinear(8))
    learner = Learner(body, "stl", device=GPU, epochs=3, min_epoch=0, batch_size=16, cuda_graphs=True)
    learner.learn("a", task.train.inputs, task.train.labels)
    assert learner.method.trainer.updates == 12
    assert not replays


def test_a_step_that_fills_the_gpu_stays_eager(replays, monkeypatch):
    monkeypatch.setattr(capture.torch.cuda, "mem_get_info", lambda: (0, 1))
    assert_graphs_change_nothing("halrp", "lenet", {})
    assert not replays


@pytest.mark.parametrize("route", runs.ROUTES)
def test_the_routes_of_a_convolution(route):
    runs.convolve(route, GPU)


def test_pruning_is_the_cpus():
    factors = {"u": torch.randn(70, 9), "v": torch.randn(300, 9)}
    on_gpu = prune({name: factor.cuda() for name, factor in factors.items()}, 0.8, 1e-5)
    assert_close(on_gpu, prune(factors, 0.8, 1e-5), rtol=0, atol=0, check_device=False)
