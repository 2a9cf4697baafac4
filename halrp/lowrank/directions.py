"""Choose ranks and directions from the gradient: the change that a free warm-up would begin with, at no risk."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.checkpoints.linear_probe import LinearProbe
from halrp.lowrank.adapter import LowRank
from halrp.lowrank.allocation import LayerCost, Ranking, spend
from halrp.lowrank.frozen import BATCH, FrozenBase
from halrp.network import Tensors

Directions = Literal["gradient", "random"]

_MOST_TIMES_MEAN_RANK = 5
_GAIN = 2.0


@torch.enable_grad()
def summed_gradients(base: FrozenBase, probe: LinearProbe, limit: int) -> Tensors:
    """Of each adaptable weight, as a matrix. An example's error is that of a head which has not seen it."""
    weights = list(base.weights.values())
    totals = [torch.zeros_like(weight) for weight in weights]
    label = f"Task {base.task.name}, gradient"
    batches = list(zip(probe.rows[:limit].split(BATCH), probe.held_out[:limit].split(BATCH), strict=True))
    for weight in weights:
        weight.requires_grad_(True)
    for done, (rows, logits) in enumerate(batches):
        base.trainer.progress(label, done, len(batches))
        errors = logits.softmax(1) - F.one_hot(base.task.train.labels[rows], base.task.n_classes)
        with base.computing():
            features = base.features(rows)
        if features.requires_grad:
            loss = (features * (errors @ probe.weight)).sum()
            for total, gradient in zip(totals, base.network.gradients(loss, weights), strict=True):
                total.add_(gradient)
    base.trainer.progress(label, len(batches), len(batches))
    for weight in weights:
        weight.requires_grad_(False)
    return {name: total.flatten(1) for name, total in zip(base.weights, totals, strict=True)}


def rank_costs(weights: Tensors) -> dict[str, LayerCost]:
    """No layer is ever kept whole, so each rank has its price."""
    costs = {}
    for name, weight in weights.items():
        shape = weight.flatten(1).shape
        costs[name] = LayerCost(scales=0, per_rank=sum(shape), whole=sum(shape) * min(shape))
    return costs


@torch.no_grad()
def choose_forms(
    weights: Tensors, gradients: Tensors, budget: int, ranking: Ranking, directions: Directions
) -> dict[str, LowRank]:
    """Spend `budget` parameters on the gradients' largest singular values per parameter. V starts as their vectors."""
    costs = rank_costs(weights)
    most = _MOST_TIMES_MEAN_RANK * (budget // sum(cost.per_rank for cost in costs.values()) + 1)
    priority = {}
    vectors = {}
    sizes = {name: _row_length(weight) for name, weight in weights.items()}
    for name, gradient in gradients.items():
        values, vectors[name] = _top_singular(gradient.float(), most)
        if ranking == "uniform":
            priority[name] = -torch.arange(len(values), dtype=torch.float32)
        else:
            priority[name] = values * (sizes[name] if ranking == "hessian" else 1.0) / costs[name].per_rank
    forms = {}
    for name, rank in spend(priority, costs, budget).items():
        v = vectors[name][:, :rank]
        if directions == "random":
            v = F.normalize(torch.randn_like(v), dim=0)
        if rank:
            forms[name] = LowRank(len(weights[name]), v / 2, _GAIN * sizes[name])
    return forms


def _row_length(weight: Tensor) -> float:
    """The root mean square. A weight of zeros counts as a newly initialised one."""
    return float(weight.float().norm()) / len(weight) ** 0.5 or 0.5


def _top_singular(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest singular values and their right vectors, by a randomised range finder."""
    _, values, vectors = torch.svd_lowrank(matrix, min(count, *matrix.shape), niter=2)
    return values, vectors
