import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from halrp import InputError
from halrp.lowrank.ranks import curvature, select_ranks
from halrp.methods.halrp import HALRP
from halrp.network import snapshot
from halrp.recipes import preset, recipe_names
from tests import toy

TASKS = [toy.task(index) for index in range(4)]


def learn(tasks=TASKS, name="halrp", **settings):
    learned, logits = toy.method(name, **settings), []
    for task in tasks:
        learned.step(task)
        logits += learned.logits(task.name, task.val)
    return learned, logits


def test_without_pruning_old_logits_are_bit_identical():
    learned, then = learn(pruning="none")
    for task, logits in zip(TASKS, then, strict=True):
        assert torch.equal(learned.logits(task.name, task.val)[0], logits)
        assert toy.accuracy(learned, task) > 0.9


def test_finetuning_does_change_old_logits():
    learned, then = learn(TASKS[:2], "finetune")
    assert not torch.allclose(learned.logits("0", TASKS[0].val)[0], then[0], atol=0.1)


def test_predictions_do_not_depend_on_the_evaluation_batch():
    learned, _ = learn(TASKS[:2])
    for task in TASKS[:2]:
        network = learned.network(task.name)
        alone, together = (torch.cat([network(x) for x, _ in task.val.batches(size)]) for size in (1, 24))
        assert_close(alone, together, atol=1e-5, rtol=1e-5)
        assert torch.equal(alone.argmax(1), together.argmax(1))


def test_final_state_depends_only_on_which_task_came_first():
    forward, backward = learn(TASKS)[0], learn([TASKS[0], *TASKS[:0:-1]])[0]
    assert_close(forward.parts(), backward.parts(), rtol=0, atol=0)


def low_rank(own):
    return torch.cat([tensor.flatten() for name, tensor in own.items() if name.endswith((":u", ":v"))])


@pytest.mark.parametrize("kind", ["absolute", "percentile", "both"])
def test_each_kind_of_pruning_follows_its_rule(kind):
    dense, _ = learn(TASKS[:3], pruning="none")
    pruned, _ = learn(TASKS[:3], pruning=kind, prune_below=0.1, max_increment=0.3)
    quantile = 1 - 0.3 / dense.size().increment
    assert 0.1 < quantile < 0.9
    for name in "12":
        values = low_rank(dense.tasks[name])
        limits = {"absolute": 0.1, "percentile": values.abs().quantile(quantile).item()}
        limit = limits.get(kind, max(limits.values()))
        assert torch.equal(low_rank(pruned.tasks[name]), values * (values.abs() > limit))


def test_nothing_is_pruned_within_the_limit():
    assert low_rank(learn(TASKS[:2], max_increment=10, prune_below=1)[0].tasks["1"]).all()


def test_increment_counts_scales_factors_biases_norms_and_the_head():
    learned, _ = learn(TASKS[:2], pruning="none", max_rank=1)
    layers = [(3, 6, 25), (6, 8, 25), (72, 24, 1), (24, 16, 1)]  # inputs, outputs, kernel positions
    small = sum(3 * outputs for _, outputs, _ in layers) + 17 * 3
    base = sum(inputs * outputs * positions for inputs, outputs, positions in layers) + small
    added = sum(2 * (inputs + outputs) for inputs, outputs, _ in layers) + small
    assert learned.size().increment == pytest.approx(added / base)
    assert learned.ranks(learned.tasks["1"])["body.fc1.weight"] == (1, 24)


def test_curvature_is_the_squared_gradient_and_moves_nothing():
    network, val = toy.method("halrp").trainer.new_network(TASKS[0]), TASKS[0].val
    before = snapshot(network.tensors())
    found = curvature(network, val, len(val))
    assert network.training
    assert_close(network.tensors(), before, rtol=0, atol=0)
    inputs, labels = next(val.batches(len(val)))
    F.cross_entropy(network.eval()(inputs), labels).backward()
    assert_close(found, {name: weight.grad.norm() ** 2 for name, weight in network.weights().items()})


def test_the_summed_gradient_favours_each_layer_by_its_size(monkeypatch):
    seen = []

    def watched(importance, *limits):
        seen.append(importance)
        return select_ranks(importance, *limits)

    monkeypatch.setattr("halrp.methods.halrp.select_ranks", watched)
    for kind in ("mean", "sum"):
        learned, _ = learn(TASKS[:2], importance=kind, epochs=2)
    mean, total = seen
    assert len(total) == 4 and all(importance.sum() > 0 for importance in total.values())
    assert_close(total, {name: mean[name] * learned.shared[name].numel() for name in mean}, atol=0, rtol=1e-5)


def test_a_warm_up_shrinks_to_fit_unless_the_user_set_it():
    assert toy.method("halrp", epochs=1).settings.warmup_epochs == 0.5
    with pytest.raises(InputError, match="warmup_epochs: 3 leaves none"):
        toy.method("halrp", epochs=3, warmup_epochs=3)


def test_a_model_with_nothing_to_perturb_is_refused():
    with pytest.raises(InputError, match="no trainable Linear or Conv2d"):
        learn(TASKS[:2], body=nn.Flatten)


@pytest.mark.parametrize("benchmark", ["", "cifar100-superclass", "pmnist"])
@pytest.mark.parametrize("recipe", recipe_names())
def test_no_recipe_prunes_factors_that_have_no_l1_penalty(recipe, benchmark):
    values = preset(recipe, benchmark, "lenet", HALRP)
    assert (values["pruning"] == "none") == (values["l1"] == 0)
