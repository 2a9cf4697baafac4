"""`halrp_plus`, `lora` and `probe` on a pretrained base."""

import itertools
from collections import OrderedDict
from functools import cache, partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from halrp import Examples, InputError, Recipe, Task, Trainer
from halrp.checkpoints.loading import load
from halrp.lowrank.adapter import LowRank
from halrp.lowrank.attention import PlainAttention
from halrp.lowrank.directions import choose_forms
from halrp.lowrank.frozen import FrozenBase
from halrp.lowrank.perturbation import merge
from halrp.recipes import preset, resolve
from halrp.registry import find_method
from tests import toy
from tests.halrp.checkpoints.tiny import FAMILIES, saved


@cache
def perceptron(unit=1.0):
    """It computes the same for any `unit`, but for the size of its features."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = [nn.Linear(24, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 6)]
    with torch.no_grad():
        for layer in layers[::2]:
            layer.weight.mul_(unit)
            layer.bias.zero_()
    return nn.Sequential(*layers)


def narrow_task(index):
    """Two classes that lie apart in a direction which the six frozen features mostly miss."""
    generator = torch.Generator().manual_seed(index)
    labels = torch.arange(600) % 2
    inputs = torch.randn(600, 24, generator=generator)
    inputs[:, index] += 4 * labels - 2
    return Task(str(index), 2, Examples(inputs[:200], labels[:200]), Examples(inputs[200:], labels[200:]))


def learned(name, tasks, body=perceptron, shape=(24,), **chosen):
    kind = find_method(name)
    recipe, settings = resolve(kind, preset("best", method=kind, pretrained=True), {"precision": "float32"} | chosen)
    method = kind(Trainer(body, shape, recipe, device="cpu", pretrained=True), settings)
    for task in tasks:
        method.step(task)
    return method


@pytest.mark.parametrize("name", ["halrp_plus", "lora"])
def test_adapting_learns_what_the_frozen_features_miss(name):
    task = narrow_task(0)
    frozen = toy.accuracy(learned("probe", [task]), task)
    assert toy.accuracy(learned(name, [task], epochs=12, lr=0.01), task) > max(0.92, frozen + 0.1)


def test_one_rate_suits_weights_of_any_size():
    task = narrow_task(0)
    small, large = (learned("halrp_plus", [task], partial(perceptron, unit)) for unit in (0.125, 8.0))
    assert small.ranks(small.tasks["0"]) == large.ranks(large.tasks["0"]) != {}
    assert_close(small.logits("0", task.val), large.logits("0", task.val), atol=0.02, rtol=0)


@pytest.mark.parametrize("lr", [3, 1e30])
def test_a_rate_that_wrecks_the_base_leaves_the_frozen_features_answer(lr, tmp_path):
    task = toy.task(0, shape=(3, 32, 32))
    body = partial(load, saved("vit", tmp_path))
    with pytest.warns(UserWarning, match="only a head is kept"):
        method = learned("halrp_plus", [task], body, (3, 32, 32), lr=lr, epochs=2)
    assert_close(method.tasks, learned("probe", [task], body, (3, 32, 32)).tasks, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("ranking", ["hessian", "singular", "uniform"])
@pytest.mark.parametrize("share", [0.01, 0.05, 0.2])
def test_the_budget_is_filled_and_never_passed(share, ranking):
    method = learned("halrp_plus", [narrow_task(0)], task_increment=share, ranking=ranking)
    body = sum(map(torch.numel, perceptron().parameters()))
    assert 0 <= share * body - sum(map(torch.numel, method.tasks["0"].values())) < 128  # the dearest rank


def test_a_budget_below_the_head_is_refused_with_one_that_holds_it():
    with pytest.raises(InputError, match=r"head needs 14: an increment of 0\.0023"):
        learned("halrp_plus", [narrow_task(0)], task_increment=0.001)


@pytest.mark.parametrize("name", ["halrp_plus", "lora", "probe"])
def test_no_order_changes_any_tensor_and_any_task_can_be_taken_out(name):
    tasks = [narrow_task(index) for index in range(3)]
    first, *others = (learned(name, order, epochs=1) for order in itertools.permutations(tasks))
    for other in others:
        assert_close(other.parts(), first.parts(), rtol=0, atol=0)
    first.forget("0")
    assert_close(first.parts(), learned(name, tasks[1:], epochs=1).parts(), rtol=0, atol=0)
    assert_close(list(first.shared.values()), [value for _, value in sorted(perceptron().state_dict().items())])


def test_frozen_layers_stay_unadapted_unless_all_are_frozen():
    def body(frozen):
        module = nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Linear(32, 6))
        module[frozen].requires_grad_(False)
        return module

    for frozen, adapted in ((2, {"body.0.weight"}), (slice(None), {"body.0.weight", "body.2.weight"})):
        own = learned("lora", [narrow_task(0)], partial(body, frozen), epochs=1).tasks["0"]
        assert {name[:-2] for name in own if name.endswith(":u")} == adapted


def test_ranks_go_to_the_gradients_largest_values_and_start_as_their_vectors():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(8, 8))
    gradients = {
        "steep": left @ torch.tensor([9.0, 7, 5, 1, 0, 0, 0, 0]).diag() @ right,
        "flat": left @ torch.tensor([6.0, 2, 0, 0, 0, 0, 0, 0]).diag() @ right,
    }
    forms = choose_forms(dict.fromkeys(gradients, torch.eye(8)), gradients, 4 * 16, "hessian", "gradient")
    assert {name: form.rank for name, form in forms.items()} == {"steep": 3, "flat": 1}
    assert_close(F.cosine_similarity(forms["steep"].v[:, :3], right[:3].T, dim=0).abs(), torch.ones(3))
    assert torch.equal(forms["steep"](torch.eye(8)), torch.eye(8))


def test_a_factored_layer_computes_and_differentiates_as_its_merged_weight():
    torch.manual_seed(0)
    form = LowRank(5, torch.randn(7, 2), gain=3.0)
    nn.init.normal_(form.u)
    base, bias, x = torch.randn(5, 7), torch.randn(5), torch.randn(2, 3, 7, requires_grad=True)
    merged = merge({"w": base}, {"w:u": 3 * form.u, "w:v": form.v})["w"]
    outputs = form.linear(base, bias, x).relu_(), F.linear(x, merged, bias).relu()
    assert_close(*outputs)
    gradients = [torch.autograd.grad(each.square().sum(), [x, form.u, form.v]) for each in outputs]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert_close(form(base), merged)


@pytest.mark.parametrize("options", [{}, {"scale": 0.7}, {"is_causal": True}, {"attn_mask": torch.eye(5).bool()}])
def test_plain_attention_is_the_same_attention(options):
    query, key, value = torch.randn(3, 2, 2, 5, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    with PlainAttention():
        found = F.scaled_dot_product_attention(query, key, value, **options)
    assert_close(found, F.scaled_dot_product_attention(query, key, value, **options), atol=0.05, rtol=0)


class Skipping(nn.Module):
    """Its last block also reads the first one's output."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(OrderedDict((name, nn.Conv2d(3, 3, 1)) for name in "abcd"))

    def forward(self, x):
        first = self.blocks.a(x)
        return self.blocks.d(self.blocks.c(self.blocks.b(first).relu_()) + first)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", [*FAMILIES, "skipping"])
def test_the_lowest_blocks_run_once_where_that_changes_nothing(family, precision, tmp_path):
    body = Skipping if family == "skipping" else partial(load, saved(family, tmp_path))
    trainer = Trainer(body, (3, 32, 32), Recipe(precision=precision), device="cpu", pretrained=True)
    task = toy.task(0, count=20, shape=(3, 32, 32))
    whole = FrozenBase(trainer, task, {})
    base = FrozenBase(trainer, task, {}, frozen_share=0.5)
    assert 0 < len(base.weights) < len(whole.weights) and list(whole.weights)[-1] in base.weights
    first = base.all_features("")
    calls = []
    next(layer for layer in base.network.modules() if isinstance(layer, nn.Conv2d)).register_forward_hook(
        lambda *_: calls.append(1)
    )
    assert_close(base.all_features(""), first)
    assert_close(whole.all_features(""), first)
    assert bool(calls) == (family == "skipping")


@pytest.mark.parametrize(("flatten", "sides"), [(False, [72, 72, 72, 96]), (True, [96] * 4)])
def test_the_first_steps_see_smaller_images_if_the_body_takes_them(flatten, sides):
    seen = []

    class Body(nn.Sequential):
        def forward(self, x):
            if torch.is_grad_enabled() and len(x) == 6:
                seen.append(x.shape[-1])
            return super().forward(x)

    def body():
        return Body(nn.Conv2d(3, 8, 24, 24), nn.Identity() if flatten else nn.AdaptiveAvgPool2d(1))

    task = toy.task(0, count=12, shape=(3, 96, 96))
    learned("halrp_plus", [task], body, (3, 96, 96), epochs=2, batch_size=6, reduced_share=0.75)
    assert seen == sides


def test_a_task_with_scales_on_a_pretrained_base_still_assembles_but_is_no_lora():
    method = learned("halrp_plus", [narrow_task(0)], epochs=1)
    r, s, u, v, bias = torch.rand(6), torch.rand(64), torch.rand(6, 2), torch.rand(64, 2), torch.rand(6)
    own = {f"body.4.weight:{key}": factor for key, factor in zip("rsuv", (r, s, u, v), strict=True)}
    own |= {"body.4.bias": bias, "head.weight": torch.rand(2, 6), "head.bias": torch.rand(2)}
    layer = method.assemble(own).body[4]
    assert_close((layer.weight, layer.bias), (r.diag() @ perceptron()[4].weight @ s.diag() + u @ v.T, bias))
    with pytest.raises(InputError, match="scales"):
        method.adapter(own)


def test_a_total_budget_holds_without_counting_earlier_tasks_again(monkeypatch):
    method = learned("halrp_plus", [], epochs=1, max_increment=0.4, planned_tasks=5)
    counted = []
    count = method.count
    monkeypatch.setattr(method, "count", lambda name, tensor: counted.append(tensor) or count(name, tensor))
    for index in range(5):
        counted.clear()
        earlier = {id(tensor) for own in method.tasks.values() for tensor in own.values()}
        method.step(narrow_task(index))
        assert earlier.isdisjoint(map(id, counted))
    assert 0.3 < method.size().increment <= 0.4
