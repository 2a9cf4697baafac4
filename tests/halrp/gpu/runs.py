"""All that users do with a model, on the stand-in or a real GPU, and beside the CPU."""

import copy
from functools import partial
from unittest import mock

import torch
from torch import nn
from torch.testing import assert_close

from halrp import Learner, Recipe, Trainer
from halrp.contract import BACKBONES, made_up_task, narrow_body
from halrp.kernels import convolution
from halrp.method import promises_first_task
from halrp.registry import built_in, find_method, find_model
from halrp.training.hardware import exact_arithmetic
from tests import toy
from tests.halrp.gpu import rules
from tests.halrp.gpu.stand_in import DEVICE
from tests.halrp.methods.running import NARROW

JOINT = [name for name in built_in("methods") if find_method(name).joint]
CONTINUAL = [name for name in built_in("methods") if name not in JOINT]
# Between them: Adam, SGD and Muon, each augmentation, and both precisions.
RECIPES = {
    "paper": {"recipe": "paper", "flip": True, "shift": 1},
    "best": {"recipe": "best", "precision": "bfloat16", "warp": 0.2, "colour": 0.2},
}
_SHORT = {"epochs": 1, "min_epoch": 0, "batch_size": 16}
# For the backbones that have no narrow form. At 12 pixels `lenet_adaptive` resizes and pools.
_SHAPES = {"lenet_wide": (3, 4, 4), "lenet_adaptive": (3, 12, 12)}
_CHECKPOINT_SHAPE = (3, 32, 32)
ROUTES = {"patch_conv2d": (3, 20), "spectral_conv2d": (20, 50)}  # with channels for which a GPU takes them


def _model_and_tasks(backbone):
    if backbone in BACKBONES:
        model = partial(narrow_body, backbone)
        shape = BACKBONES[backbone][1]
    else:
        model = backbone
        shape = _CHECKPOINT_SHAPE if backbone.startswith("hf:") else _SHAPES[backbone]
    return model, [made_up_task(index, classes, shape) for index, classes in enumerate((3, 2))]


def _learn(learner, task):
    learner.learn(task.name, task.train.inputs, task.train.labels)


def trained(method, backbone, settings, device):
    model, tasks = _model_and_tasks(backbone)
    learner = Learner(model, method, device=device, progress=False, **NARROW.get(method, {}) | _SHORT | settings)
    for task in tasks:
        _learn(learner, task)
    return learner


def _answers(learner, tasks):
    """Probabilities with each task given, and without it."""
    answers = {task.name: learner.predict(task.name, task.val.inputs) for task in tasks}
    return answers | {"any task": learner.probabilities(tasks[-1].val.inputs)[1]}


def _assert_on_device(method, device):
    devices = {str(tensor.device) for part in method.parts().values() for tensor in part.values()}
    assert devices == {device}, devices


def _assert_same_losses(method, on_cpu):
    """The two draw the same numbers, and differ by rounding, which Adam enlarges where a gradient should be 0."""
    assert [phase for phase, _ in method.trainer.history] == [phase for phase, _ in on_cpu.trainer.history]
    assert_close(method.trainer.losses, on_cpu.trainer.losses, rtol=1e-2, atol=0)


def use(method, backbone, settings, path, device=DEVICE):
    """Learn two tasks, score, identify, save, load, forget and learn again. Returns the kernels that do not repeat."""
    rules.nondeterministic.clear()
    model, tasks = _model_and_tasks(backbone)
    learner = trained(method, backbone, settings, device)
    _assert_on_device(learner.method, device)
    if learner.recipe.precision == "bfloat16":
        with learner.method.trainer.autocast():
            assert torch.is_autocast_enabled(learner.device.type), "it fell back to float32"
    elif device == DEVICE:  # a real GPU draws other numbers
        _assert_same_losses(learner.method, trained(method, backbone, settings, "cpu").method)

    answers = _answers(learner, tasks)
    learner.save(path, with_examples=True)
    own_model = None if isinstance(model, str) else model
    on_cpu = Learner.load(path, own_model, device="cpu", progress=False)
    assert_close(_answers(on_cpu, tasks), answers, rtol=0, atol=1e-3)
    loaded = Learner.load(path, own_model, device=device, progress=False)
    assert_close(_answers(loaded, tasks), answers, rtol=0, atol=0)

    last = tasks[-1]
    assert loaded.identify(last.val.inputs) == learner.identify(last.val.inputs)
    correct = answers[last.name].argmax(1) == last.val.labels
    assert loaded.accuracy(last.name, last.val.inputs, last.val.labels) == 100 * int(correct.sum()) / len(correct)
    assert loaded.size() == on_cpu.size()
    if not loaded.method.forgets and promises_first_task(type(loaded.method), loaded.settings):
        loaded.forget(last.name)
        assert list(loaded.tasks) == [tasks[0].name]
        _learn(loaded, last)
        assert_close(_answers(loaded, tasks), answers, rtol=0, atol=0)
    else:
        loaded.learn("third", tasks[0].val.inputs, tasks[0].val.labels)
    _assert_on_device(loaded.method, device)
    return set(rules.nondeterministic)


def _trained_jointly(name, device, tasks, settings):
    method = toy.method(name, device=device, epochs=1, **settings)
    method.stream = tasks
    for task in tasks:
        method.step(task)
    return method


def use_jointly(name, precision):
    """A Learner cannot give a method all tasks at once. Returns its logits on the device and on the CPU."""
    tasks = [toy.task(0), toy.task(1, classes=2)]
    method = _trained_jointly(name, DEVICE, tasks, {"precision": precision})
    on_cpu = _trained_jointly(name, "cpu", tasks, {})
    _assert_on_device(method, DEVICE)
    if precision == "float32":
        _assert_same_losses(method, on_cpu)
    on_cpu.restore(method.parts())
    logits = method.joint_logits(tasks[0].val)
    expected = on_cpu.joint_logits(tasks[0].val)
    return [each.tolist() for each in logits.values()], [each.tolist() for each in expected.values()]


def checkpoint(family, folder):
    """Only this process pays for importing transformers."""
    from tests.halrp.checkpoints.tiny import saved

    return saved(family, folder)


def convolve(route, device=DEVICE):
    """The route is taken, and its values and gradients are those of the stock layer in float64."""
    torch.manual_seed(0)
    stock = nn.Conv2d(*ROUTES[route], 5, padding=2)
    ours = copy.deepcopy(stock).to(device)
    convolution.use_routes(ours, is_replayable=True)
    x = torch.randn(64, stock.in_channels, 16, 14).to(memory_format=torch.channels_last)

    def results(layer, inputs):
        y = layer(inputs.requires_grad_())
        return [y.detach(), *torch.autograd.grad(y.square().sum(), [inputs, *layer.parameters()])]

    watch = mock.patch.object(convolution, route, wraps=getattr(convolution, route))
    with watch as watched, exact_arithmetic(torch.device(device)):
        found = results(ours, x.to(device))
    assert watched.call_count == 1
    for got, expected in zip(found, results(stock.double(), x.double()), strict=True):
        assert_close(got.cpu().double(), expected, rtol=0, atol=1e-5 * float(expected.abs().max()))


class OwnClass(nn.Sequential):
    pass


def routes_of_lenet(container, device=DEVICE):
    """How often each route is taken in a forward pass."""
    shape = (3, 32, 32)
    trainer = Trainer(lambda: container(*find_model("lenet", shape)()), shape, Recipe(), device=device)
    network = trainer.new_network(toy.task(0))
    watches = {route: mock.Mock(wraps=getattr(convolution, route)) for route in ROUTES}
    with mock.patch.multiple(convolution, **watches):
        network(torch.randn(64, *shape).to(memory_format=torch.channels_last).to(device))
    return [watch.call_count for watch in watches.values()]
