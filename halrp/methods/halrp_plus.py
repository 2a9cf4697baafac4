"""HALRP within a hard budget, which is spent on the ranks with the most importance per parameter. It never forgets."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import nn

from halrp.data.examples import Task
from halrp.errors import InputError
from halrp.lowrank.allocation import LayerCost, Ranking, allocate
from halrp.lowrank.generic_base import generic_body, suits_generic_base
from halrp.lowrank.perturbation import attach, factors_of, merge, ranks_of
from halrp.lowrank.warm_up import check_warm_up, decompose, warm_up
from halrp.method import Method
from halrp.network import Network, Tensors, snapshot
from halrp.settings import Recipe, Settings, bounded
from halrp.training.trainer import Group, Trainer

_USUAL_INCREMENT = 0.02


@dataclass(frozen=True)
class HALRPPlusSettings(Settings):
    base: Literal["auto", "first_task", "generic"] = "auto"
    task_increment: float | None = bounded(None, gt=0)  # the budget of each task, as a share of the body
    max_increment: float | None = bounded(None, gt=0)  # or that of all `planned_tasks` together
    planned_tasks: int | None = bounded(None, ge=1)
    ranking: Ranking = "hessian"
    warmup_epochs: float = bounded(1.0, gt=0)
    importance_examples: int = bounded(256, ge=1)
    lr_scale: float = bounded(2.5, gt=0)  # of the learning rate while fine-tuning

    def check(self, recipe: Recipe) -> None:
        check_warm_up(self.warmup_epochs, recipe)
        if (self.max_increment is None) != (self.planned_tasks is None):
            raise InputError("max_increment: it needs planned_tasks, and they need it. Or set task_increment alone.")

    def check_task_count(self, count: int) -> None:
        if self.planned_tasks and count > self.planned_tasks:
            raise InputError(f"planned_tasks: {self.planned_tasks} is less than the {count} tasks.")


class HALRPPlus(Method):
    Settings = HALRPPlusSettings
    settings: HALRPPlusSettings
    forgets = False

    @staticmethod
    def first_task_decides(settings: HALRPPlusSettings) -> bool:
        return True

    def learn(self, task: Task) -> None:
        trainer, settings = self.trainer, self.settings
        settings.check_task_count(len(self.tasks) + 1)
        if not self.tasks:
            if self._first_task_trains_the_base():
                if settings.planned_tasks != 1:  # refuse a budget now, and not after the base is trained
                    _budget(trainer.new_network(task), self._increment())
                self.shared = self.first_body(task)
                return
            self.shared = self.pretrained_body() if trainer.pretrained else generic_body(trainer)
        self.tasks[task.name] = trainer.reuse(perturb, task, self.shared, settings, self._increment())

    def _first_task_trains_the_base(self) -> bool:
        if self.trainer.pretrained or self.settings.base == "generic":
            return False
        return self.settings.base == "first_task" or not suits_generic_base(self.trainer)

    def _increment(self) -> float | None:
        """The tighter of the two budgets, for one task."""
        settings, limits = self.settings, [self.settings.task_increment]
        if settings.max_increment and settings.planned_tasks:
            limits.append(settings.max_increment / (settings.planned_tasks - self._first_task_trains_the_base()))
            # Settings can change between tasks, so what the earlier ones took is not always their share.
            left = settings.max_increment - (self.size().increment if self.tasks else 0.0)
            limits.append(max(left, 1e-12))
        return min(filter(None, limits), default=None)

    def assemble(self, own: Tensors) -> nn.Module:
        return self.trainer.network(merge(self.shared, own))

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        layers = self.trainer.headless().weights()
        found = ranks_of(own)
        for name, weight in layers.items():
            if name in own or (f"{name}:r" in own and name not in found):
                full = min(weight.flatten(1).shape)
                found[name] = full if name in own else 0, full
        return {name: found[name] for name in layers if name in found}


def _budget(network: Network, increment: float | None) -> tuple[dict[str, LayerCost], int]:
    """The layers' prices, and the parameters that a task may spend on them beside its head, biases and norm layers."""
    layers = network.layers()
    costs = {name: LayerCost.of(getattr(module, slot), getattr(module, "groups", 1)) for name, module, slot in layers}
    body = sum(parameter.numel() for parameter in network.body.parameters())
    task_specific = sum(
        tensor.numel() for tensor in network.task_specific().values() if isinstance(tensor, nn.Parameter)
    )
    least = task_specific + sum(cost.at(0) for cost in costs.values())
    budget = max(int(_USUAL_INCREMENT * body), 2 * least) if increment is None else int(increment * body)
    if budget < least:
        raise InputError(
            f"The budget leaves a task {budget:,} parameters, and its head, biases, norm layers and scales need "
            f"{least:,}: an increment of {least / body + 5e-5:.4f} per task."
        )
    return costs, budget - task_specific


def perturb(
    trainer: Trainer, task: Task, base: Tensors, settings: HALRPPlusSettings, increment: float | None
) -> Tensors:
    """Learn a task's own tensors: warm up, spend the budget, fine-tune."""
    recipe, network = trainer.recipe, trainer.new_network(task, base)
    costs, allowance = _budget(network, increment)
    warm_up(trainer, task, network, settings.warmup_epochs)

    layers, hessian = decompose(network, base, task.train, recipe.batch_size, settings.importance_examples, True)
    forms, ranks = allocate(layers, hessian, costs, allowance, settings.ranking)

    weights, task_specific = network.weights(), network.task_specific()
    whole = {name: weight for name, weight in weights.items() if name not in ranks}
    perturbations = {name: forms[name].truncate(rank) for name, rank in ranks.items()}
    network.load({name: base[name] for name in perturbations})
    attach(network, perturbations)

    own = task_specific | whole | factors_of(perturbations)
    matrices = [tensor for name, tensor in own.items() if name not in task_specific and tensor.dim() > 1]
    rest = [tensor for name, tensor in own.items() if name in task_specific or tensor.dim() == 1]
    fine = replace(recipe, epochs=recipe.epochs - settings.warmup_epochs, lr=recipe.lr * settings.lr_scale)
    groups = [Group(matrices, recipe.weight_decay), Group(rest)]
    trainer.fit(task, "fine-tune", groups, trainer.cross_entropy(network), fine)
    return snapshot(own)
