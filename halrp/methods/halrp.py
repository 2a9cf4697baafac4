"""Hessian-aware low-rank perturbation (Li et al., IEEE TKDE 2024), as published."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor, nn

from halrp.data.examples import Task
from halrp.lowrank.perturbation import merge, ranks_of
from halrp.lowrank.phases import Phases, check_warm_up
from halrp.lowrank.pruning import prune
from halrp.lowrank.ranks import select_ranks
from halrp.method import Method
from halrp.network import Tensors, split_role
from halrp.settings import Recipe, Settings, bounded, phase_epochs
from halrp.training.trainer import Trainer


@dataclass(frozen=True)
class HALRPSettings(Settings):
    warmup_epochs: float = phase_epochs(1.0)
    residual: Literal["mean", "kernel"] = "mean"  # of a convolution: its mean over kernel positions, or all of it
    alpha: float = bounded(0.9, gt=0, le=1)  # share of the total importance to keep
    max_rank: int = bounded(100, ge=1)
    importance: Literal["mean", "sum"] = "mean"  # of a layer's squared gradient: the official code's, or the paper's
    importance_examples: int | None = bounded(None, ge=1)  # all of the validation data, if not given
    l1: float = bounded(1e-4, ge=0)
    lr_scale: float = bounded(1.0, gt=0)  # of the learning rate while fine-tuning
    pruning: Literal["both", "absolute", "percentile", "none"] = "both"
    prune_below: float = bounded(1e-5, ge=0)
    max_increment: float = bounded(0.2, gt=0)

    def check(self, recipe: Recipe) -> None:
        check_warm_up(self.warmup_epochs, recipe)


def _is_low_rank(key: str) -> bool:
    _, role = split_role(key)
    return role in ("u", "v")


class HALRP(Method):
    Settings = HALRPSettings
    settings: HALRPSettings

    @property
    def forgets(self) -> bool:
        return self.settings.pruning != "none"

    @staticmethod
    def first_task_decides(settings: HALRPSettings) -> bool:
        return True  # pruning only ever tightens, and its last rate depends on the set of tasks alone

    def learn(self, task: Task) -> None:
        if not self.tasks and not self.trainer.pretrained:
            self.shared = self.first_body(task)
            return
        self.shared = self.shared or self.pretrained_body()
        # Pruning comes after, so variants that differ only in it share this phase.
        unpruned = replace(self.settings, pruning="none", prune_below=0.0, max_increment=1.0)
        self.tasks[task.name] = self.trainer.reuse(perturb, task, self.shared, unpruned)
        if self.settings.pruning != "none":
            self._prune()

    def _prune(self) -> None:
        settings = self.settings
        parts = [self.shared, *self.tasks.values()]
        with_zeros = sum(Method.count(self, name, tensor) for part in parts for name, tensor in part.items())
        dense_increment = with_zeros / self.base_parameters() - 1
        if dense_increment <= settings.max_increment:
            return
        quantile = None if settings.pruning == "absolute" else 1 - settings.max_increment / dense_increment
        floor = None if settings.pruning == "percentile" else settings.prune_below
        for own in self.tasks.values():
            factors = {name: tensor for name, tensor in own.items() if _is_low_rank(name)}
            if factors:
                own.update(prune(factors, quantile, floor))

    def assemble(self, own: Tensors) -> nn.Module:
        return self.trainer.network(merge(self.shared, own), shared=True)

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        return ranks_of(own)

    def count(self, name: str, tensor: Tensor) -> int:
        return int(tensor.count_nonzero()) if _is_low_rank(name) else super().count(name, tensor)


def perturb(trainer: Trainer, task: Task, base: Tensors, settings: HALRPSettings) -> Tensors:
    """Learn a later task's own tensors: warm up, decompose, fine-tune."""
    phases = Phases(trainer, task, base, settings.warmup_epochs)
    examples = task.val or task.train
    layers, hessian = phases.warm_up(examples, settings.importance_examples, settings.residual == "kernel")
    if settings.importance == "mean":
        hessian = {name: value / base[name].numel() for name, value in hessian.items()}
    importance = {name: hessian[name] * layer.energy for name, layer in layers.items()}
    ranks = select_ranks(importance, settings.alpha, settings.max_rank)
    perturbations = {name: layer.truncate(ranks[name]) for name, layer in layers.items()}
    return phases.fine_tune(perturbations, settings.lr_scale, settings.l1, decay_scales=True)
