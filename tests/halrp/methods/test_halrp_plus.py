import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from halrp import InputError, Learner, Recipe, Trainer
from halrp.lowrank.allocation import LayerCost, allocate, spend
from halrp.lowrank.decomposition import Decomposition
from halrp.lowrank.generic_base import generic_body, suits_generic_base
from halrp.registry import find_model
from tests import toy
from tests.halrp.methods.running import assert_identical

TASKS = [toy.task(index, classes=classes) for index, classes in enumerate((3, 2, 4, 3))]
BODY = sum(parameter.numel() for parameter in toy.small_lenet().parameters())


def learn(tasks=TASKS, **settings):
    method = toy.method("halrp_plus", **{"epochs": 2} | settings)
    for task in tasks:
        method.step(task)
    return method


def stored(own):
    return sum(tensor.numel() for name, tensor in own.items() if "running" not in name and "tracked" not in name)


@pytest.mark.parametrize("ranking", ["hessian", "singular", "uniform"])
@pytest.mark.parametrize("share", [0.12, 0.3, 0.7])
def test_each_task_fills_its_budget_and_never_passes_it(share, ranking):
    method = learn(TASKS[:3], base="generic", task_increment=share, ranking=ranking)
    for own in method.tasks.values():
        assert 0 <= share * BODY - stored(own) < 8 + 150  # less than a rank of the dearest layer is left
    assert method.size().increment <= 3 * share


@pytest.mark.parametrize("base", ["generic", "first_task"])
def test_a_total_budget_holds_for_the_planned_tasks_and_refuses_one_more(base):
    method = learn(base=base, max_increment=0.8, planned_tasks=4)
    assert 0.7 < method.size().increment <= 0.8
    with pytest.raises(InputError, match="4 is less than the 5 tasks"):
        method.step(toy.task(9))


def test_a_total_budget_counts_what_was_spent_under_earlier_settings(tmp_path):
    learner, data = Learner(toy.small_lenet, "halrp_plus", epochs=2, base="generic", task_increment=0.6), TASKS[0].train
    learner.learn("a", data.inputs, data.labels)
    learner.save(tmp_path / "model")
    learner = Learner.load(tmp_path / "model", toy.small_lenet, max_increment=0.75, planned_tasks=2)
    learner.learn("b", data.inputs, data.labels)
    assert learner.size().increment <= 0.75


def test_a_budget_that_cannot_be_kept_is_refused_before_training_with_one_that_can():
    method = toy.method("halrp_plus", base="first_task", task_increment=0.01)
    with pytest.raises(InputError, match=r"an increment of 0\.\d+ per task") as refusal:
        method.step(TASKS[0])
    assert method.trainer.updates == 0
    least = float(str(refusal.value).split()[-3])
    ranks = (method := learn(TASKS[:1], base="generic", task_increment=least)).ranks(method.tasks["0"])
    assert [rank for rank, _ in ranks.values()] == [0] * 4
    with pytest.raises(InputError, match="needs planned_tasks"):
        learn(max_increment=0.2)


def test_a_budget_for_whole_weights_stores_no_factors():
    method = learn(TASKS[:1], base="generic", task_increment=2)
    assert not any(":" in name for name in method.tasks["0"])
    assert all(rank == full for rank, full in method.ranks(method.tasks["0"]).values())


def test_on_a_generic_base_no_order_changes_any_tensor():
    first, *others = (learn(order, base="generic").parts() for order in itertools.permutations(TASKS[:3]))
    for other in others:
        assert_identical(other, first)


@given(st.lists(st.lists(st.floats(0.01, 1), min_size=1, max_size=4), min_size=1, max_size=3), st.integers(0, 60))
def test_no_choice_of_ranks_at_that_size_holds_more_importance(layers, budget):
    """At one price for all ranks the greedy choice is the best; else it is within one rank's worth of it."""
    importance = {str(i): torch.tensor(sorted(each, reverse=True)) for i, each in enumerate(layers)}
    for prices, slack in (((5, 5, 5), 0), ((3, 7, 11), max(map(max, layers)))):
        costs = {name: LayerCost(0, price, 1000) for name, price in zip(importance, prices, strict=False)}

        def worth(ranks, costs=costs):
            affordable = sum(cost.at(rank) for cost, rank in zip(costs.values(), ranks, strict=True)) <= budget
            held = sum(values[:rank].sum() for values, rank in zip(importance.values(), ranks, strict=True))
            return held if affordable else -math.inf

        chosen = spend({name: importance[name] / costs[name].per_rank for name in costs}, costs, budget)
        best = max(map(worth, itertools.product(*(range(len(each) + 1) for each in layers))))
        assert worth(chosen.values()) >= best - slack - 1e-5


@pytest.mark.parametrize(("smooth", "shape"), [(True, (12, 8, 1, 2)), (False, (12, 2))])
def test_a_kernel_gets_the_form_that_holds_its_change(smooth, shape):
    """Two patterns cost about as much as two ranks across channels, and only one of the forms is exact."""
    torch.manual_seed(0)
    base = torch.zeros(12, 8, 3, 3)
    rows = 12 * 8 if smooth else 12
    change = (torch.randn(rows, 2) @ torch.randn(2, base.numel() // rows)).view_as(base)
    layers, costs = {"": Decomposition(change, base, whole_kernel=True)}, {"": LayerCost.of(base, 1)}
    budget = 20 + (3 * 84 if smooth else 2 * 84 + 42)
    forms, ranks = allocate(layers, {"": torch.ones(())}, costs, budget, "hessian")
    kept = forms[""].truncate(ranks[""])
    assert kept.u.shape == shape and sum(map(torch.numel, kept.parameters())) <= budget
    torch.testing.assert_close(kept(base), change, atol=1e-4, rtol=1e-4)


def test_a_generic_bases_units_bear_a_shift_and_keep_their_size():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 1), nn.Flatten(), nn.Linear(8 * 12 * 12, 8 * 12 * 12), nn.Linear(8 * 12 * 12, 5)
    base = generic_body(Trainer(lambda: nn.Sequential(*layers), toy.SHAPE, Recipe(), device="cpu"))
    maps = torch.randn(50, 8, 12, 12)

    def likeness(weight):
        return torch.cosine_similarity(*((x.flatten(1) @ weight.T).flatten() for x in (maps, maps.roll(1, 3))), 0)

    assert likeness(layers[2].weight).abs() < 0.1 and likeness(base["body.2.weight"]) > 0.85
    torch.testing.assert_close(base["body.2.weight"].norm(dim=1), layers[2].weight.norm(dim=1))
    assert torch.equal(base["body.3.weight"], layers[3].weight)  # it has as many inputs, but they are not a map


def test_only_models_built_like_lenet_get_a_generic_base():
    def transformer():  # its one convolution is small too
        return nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Flatten(2), nn.TransformerEncoderLayer(64, 2, batch_first=True))

    shape = (3, 32, 32)
    models = {name: find_model(name, shape) for name in ("lenet", "alexnet", "resnet18", "mlp")} | {"": transformer}
    trainers = {name: Trainer(model, shape, Recipe(), device="cpu") for name, model in models.items()}
    assert [name for name, trainer in trainers.items() if suits_generic_base(trainer)] == ["lenet"]
