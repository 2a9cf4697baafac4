import gc
import itertools
import json
import os
import re
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from halrp import InputError, Method
from halrp.contract import CHECKS, Contract, ContractError, narrow_body
from halrp.data.augmentation import Augmentation
from halrp.method import train_whole
from halrp.methods.bn import BN
from halrp.methods.finetune import Finetune
from halrp.methods.stl import STL
from halrp.network import snapshot
from halrp.recipes import preset, resolve
from halrp.registry import built_in, find_method
from halrp.training.bodies import use_stock_layers
from pipeline.config.catalogue import BENCHMARKS
from tests.halrp.methods.running import NARROW, accuracy, run, start

METHODS = built_in("methods")
CURVES = Path(__file__).with_name("loss_curves.json")

# The stored tensors that a later task may change. Methods that are not listed get the contract's default.
MOVES = {
    "stl": [],
    "bn": [],
    "be": [],
    "clr": [],
    "halrp_plus": [],
    "mtl": ["memory/*/head.*"],
    "halrp": ["task/*:u", "task/*:v"],
    "finetune": ["shared/*"],
    "l2": ["shared/*"],
    "ewc": ["shared/*", "memory/*"],
    "gpm": ["shared/*conv*.weight", "shared/*fc?.weight", "shared/*.running_*", "shared/*_tracked", "memory/*"],
    "apd": ["shared/*", "memory/*", "task/*:tau:*"],
    "apdfix": ["shared/*"],
    "prd": ["shared/*", "memory/*", "task/*/head.weight"],
}
EPOCHS = {"lenet": 8, "alexnet": 8, "resnet18": 5, "mlp": 8}


@pytest.mark.parametrize("model", EPOCHS)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_contract(name, model):
    settings = {"epochs": 8 if name == "prd" else EPOCHS[model]} | NARROW.get(name, {})
    Contract(name, model, settings=settings, moves=MOVES.get(name)).check()


@pytest.mark.parametrize("name", sorted(json.loads(CURVES.read_text())))
def test_loss_curves_are_those_behind_the_published_results(name):
    """When a change is meant to move a curve: rerun the ledger, and this test with HALRP_UPDATE_CURVES=1."""
    special = {
        "apd": {"consolidate_every": 2, "clusters": 1},
        # Under Adam, rounding alone moved the curve of BMKP by 4%, and that of EWC by 0.4%.
        "bmkp": {"optimizer": "sgd", "lr": 0.01},
        "ewc": {"optimizer": "sgd", "lr": 0.01, "strength": 300},
        "ibpwf": {"gate_lr_scale": 3, "finetune_share": 0.2},
    }
    short = {"epochs": 3, "schedule": "exponential", "lr": 0.002, "running_statistics": "lagging"}
    short |= special.get(name, {})
    losses = run(name, steps=3, **short)[0].trainer.losses
    stored = json.loads(CURVES.read_text())
    if os.environ.get("HALRP_UPDATE_CURVES"):
        stored[name] = [float(f"{loss:.4g}") for loss in losses]
        CURVES.write_text("{\n" + ",\n".join(f'  "{key}": {curve}' for key, curve in stored.items()) + "\n}\n")
    assert losses == pytest.approx(stored[name], rel=0.005)


def test_every_published_method_has_a_loss_curve():
    assert json.loads(CURVES.read_text()).keys() >= {*MOVES, "wsn", "bmkp", "ibpwf"}


@pytest.mark.parametrize(
    ("name", "settings", "forgets"),
    [
        ("apd", {"consolidate_every": 1, "clusters": 1}, True),
        ("apd", {"consolidate_every": 2, "clusters": 1}, True),
        ("apdfix", {"sigma": "frozen"}, False),
        ("clr", {"norms": "shared"}, True),
        ("ewc", {"statistics": "per_task"}, True),
        ("halrp_plus", {"base": "generic", "task_increment": 0.5}, False),
        ("ibpwf", {"weight_decay": 1e-4, "first_temperature": 2}, False),
        ("prd", {"statistics": "per_task", "flip": True, "shift": 1, "optimizer": "adam", "lr": 0.02}, True),
    ],
)
def test_options_keep_the_contract(name, settings, forgets):
    checked = Contract(name, "mlp", settings=NARROW.get(name, {}) | settings)
    checked.check()
    assert checked.method.forgets is forgets


@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_contract_under_the_best_recipe(name):
    best = preset("best", "cifar100-split", "lenet", find_method(name))
    settings = {key: best[key] for key in ("optimizer", "weight_decay", "label_smoothing", "warp", "colour")}
    Contract(
        name, settings=NARROW.get(name, {}) | settings | {"min_epoch": 64, "epochs": 6}, moves=MOVES.get(name)
    ).check()


class Unusual(nn.Module):
    """Groups, dilation, reflection, no biases, attention, a bare parameter, a layer used twice and one never."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2, padding=1, padding_mode="reflect", bias=False)
        self.grouped = nn.Conv2d(8, 8, 3, padding="same", dilation=2, groups=2)
        self.position = nn.Parameter(torch.randn(9, 8) / 10)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.twice, self.never, self.norm = nn.Linear(8, 8), nn.Linear(2, 2), nn.LayerNorm(8)

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.grouped(x.relu())).view(len(x), 8, 9).transpose(1, 2) + self.position
        x = self.norm(x + self.attention(x, x, x)[0])
        return (x + self.twice(self.twice(x).relu_())).flatten(1)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_a_users_module(name):
    Contract(name, Unusual, shape=(3, 6, 6), settings={"epochs": 5} | NARROW.get(name, {})).check()


@pytest.mark.parametrize("name", sorted(set(METHODS) - {"ibpwf"}))
def test_a_pretrained_body_is_where_learning_starts(name):
    body = narrow_body("mlp")
    exact = {"wsn": {"density": 1}, "bmkp": {"threshold": 1 - 1e-9}}.get(name, {})
    contract = Contract(
        name, lambda: body, shape=(3, 6, 6), pretrained=True, settings={"lr": 1e-9, "epochs": 2} | exact
    )
    contract.method.step(contract.tasks[0])
    found = contract.method.network("0").body.fc1.weight
    assert (found - body.fc1.weight).norm() < 1e-3 * body.fc1.weight.norm()


def test_ibpwf_refuses_a_pretrained_body():
    with pytest.raises(InputError, match="cannot use pretrained"):
        Contract("ibpwf", pretrained=True).learns()


@pytest.mark.parametrize("name", METHODS)
def test_every_method_learns_in_bfloat16_and_stores_float32(name):
    method, tasks = start(name, "mlp", precision="bfloat16", epochs=8)
    for task in tasks[:2]:
        method.step(task)
        assert accuracy(method, task) > 0.8
    stored = [tensor for part in method.parts().values() for tensor in part.values()]
    assert {tensor.dtype for tensor in stored if tensor.is_floating_point()} == {torch.float32}


def stock_body():
    """It has a layer of each class that the trainer replaces by a faster one."""
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1, 2), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 8))


@pytest.mark.parametrize("name", METHODS)
def test_a_tasks_network_is_made_of_the_users_layers(name):
    checked = Contract(name, stock_body, shape=(3, 6, 6), settings={"epochs": 1} | NARROW.get(name, {}))
    method = checked.method
    for task in checked.tasks[:2]:
        method.step(task)
    network = method.network("1")
    use_stock_layers(network)  # as `Learner.network` does
    theirs = stock_body()
    assert list(map(type, method.trainer.template)) != list(map(type, theirs))
    assert list(map(type, network.body)) == list(map(type, theirs))
    assert not any("forward" in vars(layer) for layer in network.body)
    if name != "clr":  # its filters cannot merge into the weights
        theirs.load_state_dict(network.body.state_dict())
        inputs, _ = next(task.val.batches(24))
        torch.testing.assert_close(network.head(theirs.eval()(inputs)), method.logits("1", task.val)[0])


@pytest.mark.parametrize("name", METHODS)
def test_finished_networks_are_freed_without_the_garbage_collector(name):
    method, tasks = start(name, epochs=1)
    seen = []

    def note(module, _):
        seen.extend(weakref.ref(each) for each in (module, *module.parameters(recurse=False)))

    kept = {id(each) for each in (*method.trainer.template.modules(), *method.trainer.template.parameters())}
    gc.disable()
    try:
        with register_module_forward_pre_hook(note):
            for task in tasks[:2]:
                method.step(task)
                method.logits(task.name, task.val)
        alive = [ref() for ref in seen if ref() is not None and id(ref()) not in kept]
    finally:
        gc.enable()
    assert seen and not alive


def test_clr_filters_survive_export():
    method, tasks, _ = run("clr", steps=1)
    network, (inputs, _) = method.network("0"), next(tasks[0].val.batches(4))
    torch.testing.assert_close(torch.export.export(network, (inputs,)).module()(inputs), network(inputs))


@pytest.mark.parametrize("name", METHODS)
def test_no_step_reads_a_value_back(name, monkeypatch):
    """torch tags the operations whose result, or its shape, the host has to wait for."""
    method, tasks = start(name, "mlp", epochs=1, flip=True, shift=1, **{"prd": {"colour_jitter": True}}.get(name, {}))
    fit, reads = method.trainer.fit, []

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags):
                masks = [t for t in torch.utils._pytree.tree_leaves(args[1:]) if getattr(t, "dtype", 0) == torch.bool]
                if func is not torch.ops.aten.index.Tensor or masks:
                    reads.append(func)
            return func(*args, **(kwargs or {}))

    def watched(function):
        def call(*arguments):
            with Watch():
                return function(*arguments)

        return function and call

    def watched_fit(task, phase, groups, loss, recipe=None, before_update=None, **more):
        watched(task.train.batch)(torch.arange(4), Augmentation(True, 1))
        fit(task, phase, groups, watched(loss), recipe, watched(before_update), **more)

    monkeypatch.setattr(method.trainer, "fit", watched_fit)
    for task in tasks[:2]:
        method.step(task)
    assert method.trainer.updates and not reads


@pytest.mark.parametrize("name", METHODS)
def test_the_demo_is_short_and_only_photographs_are_augmented(name):
    kind = find_method(name)
    assert preset("paper", "pmnist-5k", "mlp", kind)["epochs"] <= 5
    others = [benchmark for benchmark in BENCHMARKS if not benchmark.startswith(("cifar100", "tinyimagenet"))]
    assert {"pmnist", "five-datasets", "omniglot-rotation"} <= set(others)
    for benchmark, model in itertools.product(others, built_in("models")):
        recipe, settings = resolve(kind, preset("paper", benchmark, model, kind), {})
        assert not (recipe.flip or recipe.shift or getattr(settings, "colour_jitter", False))


class Idle(Method):
    def learn(self, task):
        self.tasks[task.name] = snapshot(self.trainer.new_network(task).tensors())


class Boastful(Finetune):
    forgets = False


class TrustsTheFirstTask(Finetune):
    first_task_decides = staticmethod(lambda _: True)


class KeepsAsideForLogits(STL):
    gain = 1

    def learn(self, task):
        super().learn(task)
        self.gain = 2

    def assemble(self, own):
        return super().assemble(own | {"head.weight": own["head.weight"] * self.gain})


class KeepsAsideForLearning(Method):
    body = None

    def learn(self, task):
        self.tasks[task.name] = train_whole(self.trainer, task, self.body)
        self.body = {name: tensor for name, tensor in self.tasks[task.name].items() if name.startswith("body.")}


class SpoilsALoan(BN):
    def learn(self, task):
        super().learn(task)
        self.tasks[task.name]["head.bias"].add_(1)


@pytest.mark.parametrize(
    ("kind", "moves", "check", "message"),
    [
        (Idle, None, "learns", "accuracy, not 80%"),
        (Finetune, ["memory/*"], "moves_only_what_it_should", "outside .*: shared/body"),
        (SpoilsALoan, None, "moves_only_what_it_should", "the result of train_whole #0/head.bias"),
        (KeepsAsideForLogits, None, "survives_saving", "changed the logits of these tasks: 0"),
        (KeepsAsideForLearning, None, "resumes_exactly", "Resumed before task 1"),
        (Boastful, None, "keeps_its_promise", "task 1 changed the logits of these tasks: 0"),
        (TrustsTheFirstTask, None, "ignores_the_later_order", "changed the logits of these: 0, 1, 2"),
    ],
)
def test_each_fault_fails_its_check_and_no_other(kind, moves, check, message):
    checked = Contract(kind, "mlp", moves=moves)
    with pytest.raises(ContractError, match=message):
        checked.check()
    for other in set(CHECKS) - {check}:
        getattr(checked, other)()


def test_the_methods_in_the_docs_keep_the_contract(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "methods.md").read_text()
    lwf, means, usage = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "lwf.py").write_text(lwf)
    (tmp_path / "means.py").write_text(means)
    monkeypatch.syspath_prepend(tmp_path)
    exec(usage, {})
    assert len(lwf.splitlines()) <= 40
    checked = Contract("lwf:LwF", "mlp")
    checked.check()
    assert checked.method.trainer.updates == 3 * 8 * 3

    checked = Contract("means:Means", "mlp")
    checked.check()
    assert [name for name, _ in checked.method.trainer.scalars] == ["distance_to_mean"] * 2
