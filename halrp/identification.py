"""Find an input's task from statistics that each task keeps for itself, so that their order cannot matter.

A task keeps its classes' mean features, and their covariance as a diagonal plus a few directions. Pooled, those give a
linear discriminant over all classes. It picks a few candidate tasks, whose own networks then have a say.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.blocks.gram import spectrum
from halrp.data.examples import Examples, Task
from halrp.method import EVALUATION_BATCH
from halrp.network import Network, Tensors
from halrp.training.hardware import exact_arithmetic
from halrp.training.trainer import Trainer

PASSES = 4  # forward passes per input, at most

_PREFIX = "classes/"
_MAX_RANK = 64  # more directions added nothing
_MAX_EXAMPLES = 4096
_SHRINKAGE = 0.2  # added to the covariance's diagonal, in units of its mean
_SHARPNESS = 1.5  # turns a candidate's evidence into logits
_RULED_OUT = -1e4


def without_statistics(own: Tensors) -> Tensors:
    return {key: tensor for key, tensor in own.items() if not key.startswith(_PREFIX)}


def has_statistics(own: Tensors) -> bool:
    return any(key.startswith(_PREFIX) for key in own)


def statistics_size(trainer: Trainer, task: Task, rank: int) -> int:
    """In parameters, for one network's features."""
    return trainer.n_features * (task.n_classes + 1 + rank)


def affordable_rank(trainer: Trainer, task: Task, parameters: int) -> int:
    """The most directions that one network's statistics can have within `parameters`; 0 if they can have none."""
    spare = (parameters - statistics_size(trainer, task, 0)) // trainer.n_features
    return max(0, min(spare, _MAX_RANK, trainer.n_features, len(task.train) - task.n_classes))


def _features(network: Network, examples: Examples) -> Tensor:
    return torch.cat([network.features(inputs).float() for inputs, _ in examples.batches(EVALUATION_BATCH)])


def _subset(examples: Examples, rows: Tensor) -> Examples:
    return replace(examples, inputs=examples.take(rows), labels=examples.labels[rows])


@torch.no_grad()
def class_statistics(trainer: Trainer, task: Task, space: str, network: Network, rank: int) -> Tensors:
    """Of the features that `network` gives. `space` names them among the task's statistics."""
    with trainer.seeded(task, "class statistics"), trainer.autocast():
        shuffled = torch.randperm(len(task.train), device=trainer.device)
        labels = task.train.labels[shuffled]
        per_class = math.ceil(_MAX_EXAMPLES / task.n_classes)
        sample = _subset(task.train, torch.cat([shuffled[labels == c][:per_class] for c in range(task.n_classes)]))
        features = _features(network, sample)
    members = F.one_hot(sample.labels, task.n_classes).float()
    means = members.T @ features / members.sum(0).clamp(min=1)[:, None]
    residuals = (features - means[sample.labels]) / math.sqrt(len(features))
    directions = _principal(residuals)[:, :rank].clone()
    rest = (residuals.square().sum(0) - directions.square().sum(1)).clamp(min=0)
    found = {"means": means, "directions": directions, "variances": rest}
    return {f"{_PREFIX}{space}/{name}": tensor for name, tensor in found.items()}


def _principal(rows: Tensor) -> Tensor:
    """Orthogonal columns, the longest first, whose outer products add up to `rows.T @ rows`."""
    if len(rows) < rows.shape[1]:
        return rows.T @ spectrum(rows @ rows.T)[1]
    squares, vectors = spectrum(rows.T @ rows)
    return vectors * squares.sqrt()


@dataclass(frozen=True)
class Space:
    """Features by which all tasks' classes are compared."""

    name: str  # of the statistics that stand for them
    network: Network
    weight: float = 1.0
    by_angle: bool = False


def discriminant(features: Tensor, tasks: Mapping[str, Tensors], space: str, by_angle: bool = False) -> Tensor:
    """Each class's log-density under the mean of the tasks' covariances, up to a constant per row.

    `by_angle` gives the cosine to its mean in that metric, up to a factor per row. Then it does not matter how far
    from the centre a task's adapter has pushed its classes.
    """

    def gathered(name: str) -> list[Tensor]:
        return [own[f"{_PREFIX}{space}/{name}"] for own in tasks.values()]

    directions = torch.cat(gathered("directions"), 1) / math.sqrt(len(tasks))
    variances = torch.stack(gathered("variances")).mean(0)
    total = variances + directions.square().sum(1)
    scale = (variances + (_SHRINKAGE * total.mean()).clamp(min=1e-12)).rsqrt()
    means = torch.cat(gathered("means"))
    centre = means.mean(0)
    means = (means - centre) * scale
    weights = means
    if directions.shape[1]:  # the inverse of I + A Aᵀ, for A with orthogonal columns
        axes = _principal((directions * scale[:, None]).T)
        weights = means - (means @ axes / (1 + axes.square().sum(0))) @ axes.T
    products = ((features - centre) * scale) @ weights.T
    squares = (weights * means).sum(1)
    return products / squares.clamp(min=1e-12).sqrt() if by_angle else products - squares / 2


@torch.no_grad()
def shortlisted_logits(
    tasks: Mapping[str, Tensors],
    spaces: list[Space],
    logits: Callable[[str, Examples], Tensor],
    own_weight: float,
    examples: Examples,
) -> dict[str, Tensor]:
    """`Method.joint_logits`. Each space takes a forward pass, and each candidate task's own `logits` one more.

    Those count with `own_weight` beside the spaces' standardised scores. Within a task the classes rank as that
    task's own head has them.
    """
    widths = [len(own["head.weight"]) for own in tasks.values()]
    scores = torch.zeros(len(examples), sum(widths), device=examples.labels.device)
    for space in spaces:
        with exact_arithmetic(scores.device):
            found = discriminant(_features(space.network, examples), tasks, space.name, space.by_angle)
        found = found - found.mean(1, keepdim=True)
        scores += space.weight * found / found.std(1, keepdim=True).clamp(min=1e-12)
    by_task = scores.split(widths, 1)
    best = torch.stack([part.amax(1) for part in by_task], 1)
    candidates = best.topk(min(PASSES - len(spaces), len(tasks))).indices
    joint = {}
    for position, (name, part) in enumerate(zip(tasks, by_task, strict=True)):
        joint[name] = torch.full_like(part, _RULED_OUT)
        rows = (candidates == position).any(1).nonzero()[:, 0]
        if len(rows):
            own = logits(name, _subset(examples, rows))
            evidence = (part[rows] + own_weight * (own - own.mean(1, keepdim=True))).amax(1, keepdim=True)
            joint[name][rows] = _SHARPNESS * evidence + own - own.amax(1, keepdim=True)
    return joint
