"""The trained network, the scored one, the loaded one and the exported one are one function."""

import copy
import gc
import pickle
import random
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from halrp import Group, InputError, Learner, Method, Task, Trainer
from halrp.data.examples import Examples
from halrp.network import snapshot
from halrp.registry import built_in, find_method
from tests import toy
from tests.halrp.drawn_modules import AROUND, HOLDERS, OWN_GENERATOR, REPARAMETRISED, STEMS, UNSOUND, Mixing, drawn
from tests.halrp.methods.running import NARROW

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*no better than guessing", "ignore:None of")

QUICK = {"recipe": "paper", "epochs": 4, "batch_size": 16, "lr": 0.01, "device": "cpu"}
SHAPE = (3, 6, 6)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    OWN_GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state


def data(task, shape=SHAPE):
    examples = toy.examples(task, 48, shape=shape)
    return examples.inputs / 255, examples.labels


def learned(model, method="halrp_plus", shape=SHAPE, **settings):
    learner = Learner(model, method, **QUICK | settings)
    for task in (0, 1):
        learner.learn(f"t{task}", *data(task, shape))
    return learner


def score(learner):
    return min(learner.accuracy(f"t{task}", *data(task)) for task in (0, 1))


def layers(wrap=lambda layer: layer):
    return [wrap(nn.Conv2d(3, 6, 3)), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), wrap(nn.Linear(96, 16)), nn.ReLU()]


def cnn(wrap=lambda layer: layer):
    return nn.Sequential(*layers(wrap))


def held(model):
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    values = {name: each.detach().clone() for name, each in tensors.items() if not nn.parameter.is_lazy(each)}
    return values, [(type(module), module.training) for module in model.modules()]


@pytest.fixture
def trained_logits(monkeypatch):
    """By task: the logits of the live network, with all that stands in for its weights, when its last phase ended."""
    found = {}
    fit = Trainer.fit

    def watched(trainer, task, phase, groups, *arguments, **options):
        groups = [copy.copy(group) for group in groups]
        for group in groups:
            group.tensors = list(group.tensors)
        fit(trainer, task, phase, groups, *arguments, **options)
        trained = {id(tensor) for group in groups for tensor in group.tensors}
        for network in list(trainer._networks):
            if id(network.head.weight) in trained and task.train.inputs.shape[1:] == trainer.shape:
                with torch.no_grad():
                    found[task.name] = network.eval()(task.train.transform(task.train.inputs))
                network.train()

    monkeypatch.setattr(Trainer, "fit", watched)
    return found


# These settle a task after its last phase, by design: they choose the final mask or gates, or normalise the head.
SETTLED_LATER = {"prd", "ibpwf"}
EXACT = {"halrp": {"pruning": "none"}, "apd": {"l1": 0.0}, "apdfix": {"l1": 0.0}}
METHODS = [name for name in built_in("methods") if not find_method(name).joint]


@pytest.mark.parametrize("draw", range(3))
@pytest.mark.parametrize("method", METHODS)
def test_trained_loaded_and_exported_logits_agree_or_the_model_is_refused(method, draw, trained_logits, tmp_path):
    seed = 100 * draw + sum(method.encode())
    shape = list(STEMS)[seed % len(STEMS)]
    torch.manual_seed(seed)
    model = drawn(seed, shape)
    before = held(model)
    source = model if seed % 3 else lambda: drawn(seed, shape)
    unsound = [UNSOUND[type(module)] for module in model.modules() if type(module) in UNSOUND]
    if method == "ibpwf" and any(getattr(module, "reentrant", False) for module in model.modules()):
        unsound.append("use_reentrant=False")
    settings = NARROW.get(method, {}) | EXACT.get(method, {}) | {"epochs": 2}
    if unsound:
        with pytest.raises(InputError, match=unsound[0]):
            learned(source, method, shape, **settings)
        assert not trained_logits
        return
    learner = learned(source, method, shape, **settings)
    after = held(model)
    assert after[1] == before[1]
    assert_close(after[0], before[0], rtol=0, atol=0)

    inputs, _ = data(1, shape)
    scored = learner.predict("t1", inputs)
    if method not in SETTLED_LATER and "t1" in trained_logits:
        assert_close(scored, trained_logits["t1"].softmax(1), atol=2e-3, rtol=0)
    learner.save(tmp_path / "model")
    loaded = Learner.load(tmp_path / "model", drawn(seed, shape), device="cpu")
    for task in ("t0", "t1"):
        assert_close(loaded.predict(task, inputs), learner.predict(task, inputs), atol=1e-6, rtol=0)
    if draw == 0:  # tracing is slow
        loaded.export("t1", tmp_path / "task.pt2")
        assert_close(torch.export.load(tmp_path / "task.pt2").module()(inputs).softmax(1), scored, atol=1e-4, rtol=0)


@pytest.mark.parametrize("draw", range(3))
def test_joint_training_keeps_the_model_too(draw):
    """A Learner cannot give it all tasks at once."""
    shape = list(STEMS)[draw]
    method, restored = (toy.method("mtl", lambda: drawn(draw, shape), shape, epochs=2) for _ in range(2))
    method.stream = [toy.task(index, shape=shape) for index in (0, 1)]
    method.step(method.stream[0])
    restored.restore(method.parts())
    assert_close(restored.logits("0", method.stream[0].val), method.logits("0", method.stream[0].val))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_fixed_random_tensor_is_stored_once_and_is_no_parameter(holder):
    learner = learned(lambda: nn.Sequential(*layers(), Mixing(holder)), task_increment=0.3, identify=False)
    assert score(learner) > 95
    assert sum(name.startswith("body.6.matrix") for name in learner.method.shared) == 1
    assert not any("matrix" in name for name in learner.method.tasks["t1"])
    assert learner.size().increment <= 0.3


@pytest.mark.parametrize("wrap", REPARAMETRISED)
def test_a_computed_weight_is_adapted(wrap):
    learner = learned(cnn(wrap))
    assert score(learner) > 95
    assert len(learner.method.ranks(learner.method.tasks["t1"])) == 2


@pytest.mark.parametrize("wrap", AROUND[:5])
def test_the_body_trains_inside_closures_wrappers_and_checkpoints(wrap):
    model = wrap(cnn())
    learner = learned(model, "finetune")
    (name,) = (name for name in learner.method.shared if name.endswith("0.weight"))
    first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    assert (learner.method.shared[name] - first.weight).abs().max() > 0.01
    assert all(module.running_mean.eq(0).all() for module in model.modules() if isinstance(module, nn.BatchNorm2d))


def test_compiled_models_learn_as_plain_ones_and_state_their_inputs(tmp_path):
    model = cnn()
    model.image_size = 6
    plain = learned(model, shape=(3, 9, 9))
    in_forward = copy.deepcopy(model)
    in_forward.forward = torch.compile(in_forward.forward)
    for wrapped in (torch.compile(model), in_forward, nn.DataParallel(model)):
        learned(wrapped, shape=(3, 9, 9)).save(tmp_path / "model")
        loaded = Learner.load(tmp_path / "model", cnn(), device="cpu")
        assert_close(loaded.method.parts(), plain.method.parts(), rtol=0, atol=0)


OUTSIDE = cnn()


def test_a_forward_that_calls_the_original_by_a_global_name_is_refused_before_it_changes_it():
    model = cnn()
    model.forward = lambda x: OUTSIDE(x)
    with pytest.raises(InputError, match="not part of the model"):
        learned(model)
    assert OUTSIDE[1].num_batches_tracked == 0


@pytest.mark.parametrize("kind", UNSOUND)
def test_what_cannot_be_one_function_is_refused_with_the_cause(kind):
    with pytest.raises(InputError, match=UNSOUND[kind]):
        learned(nn.Sequential(*layers(), kind()))


def test_a_buffer_that_starts_to_move_late_is_refused():
    class Late(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("largest", torch.tensor(2.0))

        def forward(self, x):
            if self.training and len(x) > self.largest:
                self.largest.clamp_(min=len(x))
            return x / float(self.largest)

    with pytest.raises(InputError, match="largest changed in training"):
        learned(nn.Sequential(*layers(), Late()))


@pytest.mark.parametrize("method", ["halrp_plus", "finetune", "wsn"])
def test_a_frozen_part_keeps_its_statistics(method):
    model = nn.Sequential(nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6, affine=False)), *layers()[1:])
    model[:2].requires_grad_(False)
    body = learned(model, method).network("t1").network.body
    assert_close(body[:2].state_dict(), model[:2].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("method", ["wsn", "bmkp", "apd", "apdfix", "ibpwf"])
def test_loading_into_a_frozen_model_predicts_and_learns_as_before(method, tmp_path):
    learner = learned(cnn(), method, **NARROW.get(method, {}) | {"epochs": 1})
    learner.save(tmp_path / "model")
    loaded = Learner.load(tmp_path / "model", cnn().requires_grad_(False), device="cpu")
    for each in (learner, loaded):
        each.learn("t2", *data(2))
    assert_close(loaded.method.parts(), learner.method.parts(), rtol=0, atol=0)


def test_loading_into_a_model_that_computes_something_else_is_refused(tmp_path):
    learned(cnn()).save(tmp_path / "model")
    other = cnn()
    other[2] = nn.Tanh()
    with pytest.raises(InputError, match="computes something else"):
        Learner.load(tmp_path / "model", other)


def test_a_model_without_bfloat16_trains_in_float32():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.polar(x, x).real

    assert score(learned(nn.Sequential(*layers()[:5], Spectrum()), precision="bfloat16", epochs=8)) > 90


def test_a_lack_of_memory_does_not_pass_for_a_lack_of_bfloat16():
    class Crowded(nn.Module):
        def forward(self, x):
            if torch.is_autocast_enabled("cpu"):
                raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
            return x

    with pytest.raises(RuntimeError, match="ALLOC_FAILED"):
        learned(nn.Sequential(*layers(), Crowded()), precision="bfloat16")


def test_a_tasks_network_has_stock_layers_and_tensors_of_its_own():
    learner = learned(cnn())
    before = learner.predict("t1", data(1)[0])
    body = learner.network("t1").network.body
    assert list(map(type, body)) == list(map(type, cnn()))
    for parameter in body.parameters():
        parameter.detach().zero_()
    learner.learn("t2", *data(2))
    assert torch.equal(learner.predict("t1", data(1)[0]), before)


def test_finished_networks_are_freed_without_the_garbage_collector(monkeypatch):
    made = []
    new_network = Trainer.new_network

    def watched(*arguments, **options):
        network = new_network(*arguments, **options)
        made.extend(weakref.ref(module) for module in network.modules())
        return network

    monkeypatch.setattr(Trainer, "new_network", watched)
    gc.disable()
    try:
        learned(cnn())
        assert made and not [ref for ref in made if ref() is not None]
    finally:
        gc.enable()


def test_a_users_method_gets_measured_statistics_too():
    class Mine(Method):
        def learn(self, task):
            network = self.trainer.new_network(task)
            self.trainer.fit(task, "mine", [Group(network.parameters())], self.trainer.cross_entropy(network))
            self.tasks[task.name] = snapshot(network.tensors())

    inputs = torch.randn(100, 5) * 3 + 7
    method = Mine(toy.method("stl", lambda: nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4)), (5,), epochs=1).trainer)
    with warnings.catch_warnings(action="error"):
        method.step(Task("t", 2, Examples(inputs, torch.arange(100) % 2)))
    own = method.tasks["t"]
    outputs = F.linear(inputs, own["body.0.weight"], own["body.0.bias"])
    assert_close(own["body.1.running_mean"], outputs.mean(0))
    assert_close(own["body.1.running_var"], outputs.var(0))


def test_a_random_value_that_is_no_tensor_is_the_same_in_training_and_scoring():
    class Shuffling(nn.Module):
        def __init__(self):
            super().__init__()
            self.order = random.sample(range(16), 16)

        def forward(self, x):
            return x[:, self.order]

    assert score(learned(lambda: nn.Sequential(*layers(), Shuffling()), "stl")) > 95


def test_a_model_with_no_layer_to_perturb_still_learns_later_tasks():
    model = nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 8, 5), nn.BatchNorm1d(8), nn.ReLU())
    assert score(learned(model)) > 95


def test_a_learner_loads_in_inference_mode_and_can_be_pickled(tmp_path):
    learner = learned(cnn())
    learner.save(tmp_path / "model")
    with torch.inference_mode():
        assert score(Learner.load(tmp_path / "model", cnn())) == score(learner)
    assert score(pickle.loads(pickle.dumps(learner))) == score(learner)


def test_a_module_that_is_frozen_whole_counts_as_pretrained():
    learner = learned(cnn().requires_grad_(False))
    assert learner.pretrained and score(learner) > 95


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_torchscript_is_refused_with_the_cause():
    with pytest.raises(InputError, match="TorchScript"):
        learned(torch.jit.script(cnn()))
