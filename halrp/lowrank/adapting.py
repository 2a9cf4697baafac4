"""Learn a task on a pretrained base, as a LoRA whose ranks and directions the gradient chooses."""

import math
import warnings
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.data.augmentation import NONE, Augmentation, augmentation_of
from halrp.data.examples import Examples, Task
from halrp.errors import DivergenceError, InputError
from halrp.lowrank.adapter import stored
from halrp.lowrank.allocation import Ranking
from halrp.lowrank.directions import Directions, choose_forms, rank_costs, summed_gradients
from halrp.lowrank.frozen import CentredHead, FrozenBase
from halrp.network import Tensors
from halrp.training.optimization import batch_sizes
from halrp.training.trainer import Trainer

_USUAL_INCREMENT = 0.015
_SMALLEST_JITTERED = 20  # pixels a side
_SMALLEST_REDUCED = 96
_REDUCTION = 0.75  # of an image's side


@dataclass(frozen=True)
class Adapting:
    """The settings of `halrp_plus` that apply on a pretrained base."""

    increment: float | None
    ranking: Ranking
    directions: Directions
    frozen_share: float
    examples: int
    lr_scale: float
    jitter: float
    reduced_share: float


def adapt(trainer: Trainer, task: Task, tensors: Tensors, settings: Adapting) -> Tensors:
    """A task's head and factors; or the frozen features' head alone, if the factors would do no better."""
    base = FrozenBase(trainer, task, tensors, settings.frozen_share)
    budget = _budget(base, settings.increment)
    features = base.all_features("frozen features")
    frozen = base.probe(features)
    if not any(cost.per_rank <= budget for cost in rank_costs(base.weights).values()):
        return frozen.head()

    # The best head for the frozen features leans on their faintest directions, which the first steps scramble.
    start = base.probe(features, soft=True)
    gradients = summed_gradients(base, start, settings.examples)
    forms = choose_forms(base.weights, gradients, budget, settings.ranking, settings.directions)
    del gradients

    views = _Views(base, settings)
    recipe = replace(trainer.recipe, lr=trainer.recipe.lr * settings.lr_scale)
    try:
        base.train(forms, CentredHead(start, features), recipe, views.features, views.task, views.start_step)
        adapted = base.probe(base.all_features("head"))
    except DivergenceError:
        adapted = None
    if adapted is not None and adapted.accuracy >= frozen.accuracy:
        return stored(forms) | adapted.head()
    if adapted is None or adapted.accuracy < frozen.accuracy - 0.1:
        warnings.warn(
            f"Task {task.name}: adapting the base did worse than its frozen features, so only a head is kept. "
            f"Try a lower lr than {trainer.recipe.lr:g}.",
            stacklevel=1,
        )
    return frozen.head()


def _budget(base: FrozenBase, increment: float | None) -> int:
    """The parameters that a task may spend beside its head. If none is set, enough for a rank in each layer."""
    body = sum(parameter.numel() for parameter in base.network.body.parameters())
    head = sum(parameter.numel() for parameter in base.network.head.parameters())
    if increment is None:
        return max(
            int(_USUAL_INCREMENT * body) - head, sum(cost.per_rank for cost in rank_costs(base.weights).values())
        )
    if int(increment * body) < head:
        raise InputError(
            f"The budget leaves a task {int(increment * body):,} parameters, and its head needs {head:,}: "
            f"an increment of {head / max(body, 1) + 5e-5:.4f} per task."
        )
    return int(increment * body) - head


class _Rows(Examples):
    """Gives a batch as its rows, for inputs that the lowest blocks have seen already."""

    def batch(self, rows: Tensor, augment: Augmentation = NONE) -> tuple[Tensor, Tensor]:
        return rows, self.labels.index_select(0, rows)


class _Views:
    """What training sees. Images are moved a little, and are smaller in the first steps, which makes those cheaper."""

    def __init__(self, base: FrozenBase, settings: Adapting) -> None:
        shape = base.trainer.shape
        recipe = base.trainer.recipe
        examples = base.task.train
        is_image = len(shape) == 3 and shape[0] in (1, 3) and examples.transform.permutation is None
        side = min(shape[1:]) if is_image else 0
        self.base = base
        self.jitter = settings.jitter if side >= _SMALLEST_JITTERED else 0.0
        self.reduced_size = [round(_REDUCTION * length) for length in shape[1:]]
        self.reduced_steps = 0
        self.is_reduced = False
        if side >= _SMALLEST_REDUCED and settings.reduced_share and self._takes_reduced_images():
            steps = recipe.epochs * len(batch_sizes(max(len(examples), recipe.min_epoch), recipe.batch_size))
            self.reduced_steps = math.floor(settings.reduced_share * steps)
        self.varies = bool(self.jitter or self.reduced_steps or augmentation_of(recipe))
        self.task = base.task if self.varies else replace(base.task, train=_Rows(examples.inputs, examples.labels))

    @torch.no_grad()
    def _takes_reduced_images(self) -> bool:
        trainer = self.base.trainer
        inputs = torch.zeros(2, trainer.shape[0], *self.reduced_size, device=trainer.device)
        try:
            with self.base.computing():
                return self.base.network.features(inputs).shape[1] == trainer.n_features
        except (RuntimeError, ValueError, AssertionError, IndexError):
            return False

    def start_step(self, index: int) -> bool:
        self.is_reduced = index < self.reduced_steps
        return self.is_reduced

    def features(self, inputs: Tensor) -> Tensor:
        if not self.varies:
            return self.base.features(inputs)
        with torch.autocast(inputs.device.type, enabled=False):
            if self.is_reduced:
                inputs = F.interpolate(inputs, self.reduced_size, mode="bilinear", antialias=True)
            if self.jitter:
                inputs = jittered(inputs, self.jitter)
        return self.base.network.features(inputs)


def jittered(images: Tensor, amount: float) -> Tensor:
    """Zoom, stretch, turn and move each image by up to `amount` (half of it for the stretch), and never mirror it.

    It samples bilinearly at the model's size: a pretrained base takes the jagged edges of `warp` for a texture.
    """
    zoom, stretch, turn, right, down = amount * (2 * torch.rand(5, len(images), device=images.device) - 1)
    across = (zoom + stretch / 2).exp()
    along = (zoom - stretch / 2).exp()
    x_row = torch.stack([across * turn.cos(), -along * turn.sin(), right], 1)
    y_row = torch.stack([across * turn.sin(), along * turn.cos(), down], 1)
    grid = F.affine_grid(torch.stack([x_row, y_row], 1), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "bilinear", "border", align_corners=False)
