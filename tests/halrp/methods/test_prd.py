import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from halrp import Examples, Transform
from halrp.contract import Contract, narrow_body
from halrp.data.views import TwoViews
from halrp.methods.prd import Distillation, contrastive_loss, prototype_loss, without_momentum
from halrp.network import snapshot
from halrp.recipes import preset
from halrp.registry import find_method
from tests.halrp.methods.running import assert_identical, run, start


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_contrastive_loss_is_its_formula():
    embeddings, labels = torch.randn(7, 4), [0, 1, 0, 1, 0, 2, 2]
    scores, terms = F.normalize(embeddings) @ F.normalize(embeddings).T / 0.2, []
    for i, label in enumerate(labels):
        others = [k for k in range(7) if k != i]
        positives = [j for j in others if labels[j] == label]
        terms.append(scores[i, others].logsumexp(0) - scores[i, positives].mean())
    assert_close(contrastive_loss(embeddings, torch.tensor(labels), 0.2), 0.2 / 0.07 * sum(terms) / 7)


def test_the_prototype_loss_trains_prototypes_and_not_features():
    features, prototypes, labels = torch.randn(5, 4).requires_grad_(), torch.randn(3, 4).requires_grad_(), [0, 1] * 2
    loss = prototype_loss(features[:4], prototypes, torch.tensor(labels))
    assert_close(loss, (1 - F.cosine_similarity(features[:4], prototypes[labels])).mean())
    loss.backward()
    assert features.grad is None and prototypes.grad[:2].all() and not prototypes.grad[2].any()


def test_distillation_starts_at_zero_sums_over_tasks_and_leaves_the_teacher_alone():
    method, tasks = start("prd")
    student, (inputs, _) = method.trainer.new_network(tasks[0]), next(tasks[0].train.batches(8))
    teacher, old = method.trainer.new_network(tasks[0], student.tensors()), [torch.randn(3, 16), torch.randn(2, 16)]
    weights, distillation = snapshot(dict(teacher.named_parameters())), Distillation(teacher, old, 2.0)
    taught = student.features(inputs).detach()
    assert distillation(inputs, taught).abs() < 1e-6

    features = torch.randn(8, 16, requires_grad=True)
    pairs = [[(f @ F.normalize(p).T / 2).softmax(1) for f in (taught, features)] for p in old]
    loss = distillation(inputs, features)
    assert_close(loss, sum((q_old * (q_old / q).log()).sum(1).mean() for q_old, q in pairs))
    loss.backward()
    assert features.grad.any() and distillation.prototypes.grad[0].all()
    assert not distillation.prototypes.grad[1, 2].any()  # padding
    assert all(parameter.grad is None for parameter in teacher.parameters())
    assert_identical(snapshot(dict(teacher.named_parameters())), weights)


def test_the_teacher_has_no_dropout():
    method, tasks = start("prd", "alexnet")
    teacher, (inputs, _) = method.trainer.new_network(tasks[0]), next(tasks[0].train.batches(8))
    distillation, features = Distillation(teacher, [torch.randn(3, 48)], 1.0), torch.randn(8, 48)
    assert distillation(inputs, features) == distillation(inputs, features)


def test_old_prototypes_move_only_by_distillation_and_their_length_does_not_matter():
    _, _, (before, after) = run("prd", "mlp", distillation_weight=0)
    assert_identical(before["task/0"], after["task/0"])
    method, tasks, (before, after) = run("prd", "mlp")
    assert not torch.equal(before["task/0"]["head.weight"], after["task/0"]["head.weight"])
    (logits,) = method.logits("0", tasks[0].val)
    method.tasks["0"]["head.weight"] = after["task/0"]["head.weight"] * torch.tensor([[0.1], [7.0], [1.0]])
    assert_close(method.logits("0", tasks[0].val)[0], logits)


def test_prototypes_get_no_momentum():
    tensor, gradients = torch.zeros(3, requires_grad=True), torch.randn(5, 3)
    optimizer, cancel = torch.optim.SGD([tensor], lr=0.1, momentum=0.9), without_momentum([tensor], 0.9)
    for gradient in gradients:
        tensor.grad = gradient.clone()
        cancel()
        optimizer.step()
    assert_close(tensor.detach(), -0.1 * gradients.sum(0))


def test_colours_are_jittered_before_standardising_at_the_stated_rates():
    image = torch.randint(60, 160, (1, 3, 4, 4), dtype=torch.uint8)
    examples = Examples(image, torch.tensor([1]), Transform((0.5,), (0.25,)))
    inputs, labels = TwoViews.of(examples, colour=True).batch(torch.zeros(1000, dtype=torch.long))
    pixels = inputs * 0.25 + 0.5
    untouched = (pixels - image / 255).abs().amax((1, 2, 3)) < 1e-5
    grey = pixels.std(1).amax((1, 2)) < 1e-5
    assert labels.tolist() == [1] * 2000 and pixels.min() > -1e-6 and pixels.max() < 1 + 1e-6
    assert grey.float().mean() == pytest.approx(0.2, abs=0.03)
    assert untouched.float().mean() == pytest.approx(0.2 * 0.8, abs=0.03)
    plain, _ = TwoViews.of(examples, colour=False).batch(torch.tensor([0]))
    assert_identical(plain, examples.batch(torch.tensor([0, 0]))[0])


@pytest.mark.parametrize("benchmark", ["cifar100-split", "cifar100-superclass", "tinyimagenet-20", "tinyimagenet-40"])
def test_photographs_get_the_published_schedule_and_views(benchmark):
    values = preset("paper", benchmark, "alexnet", find_method("prd"))
    assert [values[key] for key in ("epochs", "optimizer", "flip", "shift", "colour_jitter")] == [100, "sgd", 1, 4, 1]


def test_one_pass_for_identical_views_gives_the_losses_of_two():
    losses = []
    for layers in ([], [nn.Dropout(0.0)]):  # a dropout layer makes it compute both views
        checked = Contract("prd", lambda extra=layers: narrow_body("mlp").extend(extra), shape=(3, 6, 6))
        for task in checked.tasks[:2]:
            checked.method.step(task)
        losses.append(checked.method.trainer.losses)
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_on_a_pretrained_body_the_prototypes_start_at_their_classes():
    body = narrow_body("mlp").eval()
    checked = Contract("prd", lambda: body, shape=(3, 6, 6), pretrained=True, settings={"lr": 1e-9, "epochs": 1})
    task = checked.tasks[0]
    checked.method.step(task)
    inputs, labels = next(task.train.batches(48))
    means = torch.stack([F.normalize(body(inputs))[labels == label].mean(0) for label in range(3)])
    assert_close(checked.method.tasks["0"]["head.weight"], F.normalize(means))
