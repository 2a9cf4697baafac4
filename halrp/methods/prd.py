"""Prototype-sample relation distillation (Asadi et al., ICML 2023), as its code has it.

One encoder learns every task by a supervised contrastive loss. A class is a prototype in its feature space, and the
last task's encoder teaches the new one how the present images relate to the old prototypes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.blocks.adaptation import statistics
from halrp.data.augmentation import augmentation_of
from halrp.data.examples import Task
from halrp.data.views import TwoViews
from halrp.method import Method
from halrp.network import Network, Tensors, snapshot, split_head
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group

_BASE_TEMPERATURE = 0.07  # the contrastive loss is scaled by temperature / this
_ENCODED_AT_ONCE = 32
_NEVER = -1e4  # a logit whose probability is 0, and whose differences stay finite


@dataclass(frozen=True)
class PRDSettings(Settings):
    temperature: float = bounded(0.1, gt=0)  # τ of the contrastive loss
    prototype_weight: float = bounded(2.0, gt=0)  # α
    distillation_weight: float = bounded(4.0, ge=0)  # β
    distillation_temperature: float = bounded(1.0, gt=0)
    projector_width: int = bounded(512, ge=1)
    embedding_size: int = bounded(128, ge=1)
    colour_jitter: bool = False  # for RGB images stored as uint8; flips and shifts are the recipe's
    statistics: Literal["shared", "per_task"] = "shared"  # the running statistics that a task is scored with


def contrastive_loss(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    z = F.normalize(embeddings.float())
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_p = (z @ z.T / temperature).float().masked_fill(itself, _NEVER).log_softmax(1)
    positive = (labels[:, None] == labels) & ~itself
    mean_log_p = (log_p * positive).sum(1) / positive.sum(1)
    return -temperature / _BASE_TEMPERATURE * mean_log_p.mean()


def prototype_loss(features: Tensor, prototypes: Tensor, labels: Tensor) -> Tensor:
    directions = F.normalize(features.detach().float())
    targets = F.normalize(prototypes).index_select(0, labels)
    return 1 - (directions * targets).sum(1).mean()


@torch.no_grad()
def class_directions(encoder: Network, task: Task) -> Tensor:
    """The unit prototypes that minimise `prototype_loss` on the task's training examples."""
    sums = torch.zeros_like(encoder.tensors()["head.weight"])
    for inputs, labels in task.train.batches(_ENCODED_AT_ONCE):
        members = F.one_hot(labels, task.n_classes).float()
        sums += members.T @ F.normalize(encoder.features(inputs))
    return F.normalize(sums)


class Distillation:
    """The sum over old tasks of KL(teacher ‖ student) among each one's classes. `prototypes` are the student's.

    `teacher` is a network in training mode that is not used elsewhere, since its running statistics move.
    """

    def __init__(self, teacher: Network, old: list[Tensor], temperature: float) -> None:
        self.teacher = teacher
        self.temperature = temperature
        for module in teacher.modules():  # no dropout, but the batch's statistics wherever the student uses them
            if not isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.training = False
        self.taught = nn.utils.rnn.pad_sequence(old, batch_first=True)
        self.prototypes = self.taught.clone().requires_grad_()
        self.padding = ~self.taught.any(2)

    def _relations(self, features: Tensor, prototypes: Tensor) -> Tensor:
        logits = torch.einsum("nd,tcd->ntc", features, F.normalize(prototypes, dim=2)).float() / self.temperature
        return logits.masked_fill(self.padding, _NEVER).log_softmax(2)

    def __call__(self, inputs: Tensor, features: Tensor) -> Tensor:
        with torch.no_grad():
            target = self._relations(self.teacher.features(inputs), self.taught)
        return F.kl_div(self._relations(features, self.prototypes), target, reduction="batchmean", log_target=True)


def without_momentum(tensors: list[Tensor], momentum: float) -> Callable[[], None]:
    """A `before_update` that takes out of each gradient what SGD's momentum is about to add to it."""
    last = [torch.zeros_like(tensor) for tensor in tensors]

    def cancel() -> None:
        for tensor, previous in zip(tensors, last, strict=True):
            assert tensor.grad is not None
            present = tensor.grad.clone()
            tensor.grad.sub_(previous, alpha=momentum)
            previous.copy_(present)

    return cancel


class PRD(Method):
    """A task's head is its prototypes, and `memory` is the projector."""

    Settings = PRDSettings
    settings: PRDSettings

    def learn(self, task: Task) -> None:
        trainer = self.trainer
        settings = self.settings
        recipe = trainer.recipe
        network = self._student(task)
        projector = self._projector()
        new_prototypes = network.tensors()["head.weight"]
        distillation = self._distillation(task) if self.tasks else None

        dropout = any(isinstance(module, nn.modules.dropout._DropoutNd) for module in network.modules())
        views_differ = bool(augmentation_of(recipe)) or settings.colour_jitter or dropout
        # Views that cannot differ go through the encoder once, which halves the step and leaves the loss the same.
        copies = 1 if views_differ else 2

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            features = network.features(inputs)
            embeddings = projector(features).repeat(copies, 1)
            value = contrastive_loss(embeddings, labels.repeat(copies), settings.temperature)
            value = value + settings.prototype_weight * prototype_loss(features, new_prototypes, labels)
            if distillation:
                value = value + settings.distillation_weight * distillation(inputs, features)
            return value

        prototypes = [new_prototypes, distillation.prototypes] if distillation else [new_prototypes]
        encoder = [*network.body.parameters(), *projector.parameters()]
        groups = [Group(encoder, recipe.weight_decay), Group(prototypes)]
        plain_sgd = without_momentum(prototypes, recipe.momentum) if recipe.optimizer == "sgd" else None
        views = replace(task, train=TwoViews.of(task.train, settings.colour_jitter)) if views_differ else task
        trainer.fit(views, "contrast", groups, loss, before_update=plain_sgd)

        if distillation:
            for own, padded in zip(self.tasks.values(), distillation.prototypes.detach(), strict=True):
                own["head.weight"] = padded[: len(own["head.weight"])]
        self.shared, _ = split_head(snapshot(network.tensors()))
        self.memory = snapshot(projector.state_dict())
        self.tasks[task.name] = {"head.weight": new_prototypes.detach()}
        if settings.statistics == "per_task":
            self.tasks[task.name] |= statistics(trainer, self.shared)

    def _student(self, task: Task) -> Network:
        if not self.trainer.pretrained:
            return self.trainer.new_network(task, self.shared or None)
        # At the low rates that a pretrained encoder bears, random prototypes would never reach their classes.
        encoder = self.trainer.new_network(task, self.shared, frozen=True).eval()
        head = {"head.weight": class_directions(encoder, task)}
        return self.trainer.new_network(task, self.shared | head)

    def _distillation(self, task: Task) -> Distillation:
        teacher = self.trainer.new_network(task, self.shared, frozen=True)
        prototypes = [own["head.weight"] for own in self.tasks.values()]
        return Distillation(teacher, prototypes, self.settings.distillation_temperature)

    def _projector(self) -> nn.Module:
        width = self.settings.projector_width
        projector = nn.Sequential(
            nn.Linear(self.trainer.n_features, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, self.settings.embedding_size),
        )
        if self.memory:
            projector.load_state_dict(self.memory)
        return projector.to(self.trainer.device)

    def assemble(self, own: Tensors) -> nn.Module:
        """With unit prototypes for a head, the largest logit is the largest cosine."""
        head = {"head.weight": F.normalize(own["head.weight"])}
        return self.trainer.network(self.shared | own | head, shared=True)
