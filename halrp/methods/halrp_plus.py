"""HALRP within a hard budget, which is spent on the ranks with the most importance per parameter. It never forgets."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from halrp.data.examples import Task
from halrp.errors import InputError
from halrp.lowrank.adapter import lora_factors
from halrp.lowrank.adapting import Adapting, adapt
from halrp.lowrank.allocation import LayerCost, Ranking, allocate
from halrp.lowrank.directions import Directions
from halrp.lowrank.generic_base import generic_body, suits_generic_base
from halrp.lowrank.perturbation import merge, ranks_of
from halrp.lowrank.phases import Phases, check_warm_up
from halrp.method import Method
from halrp.network import Network, Tensors, split_head
from halrp.settings import Recipe, Settings, bounded, phase_epochs
from halrp.training.trainer import Trainer

_USUAL_INCREMENT = 0.02


@dataclass(frozen=True)
class HALRPPlusSettings(Settings):
    base: Literal["auto", "first_task", "generic"] = "auto"
    task_increment: float | None = bounded(None, gt=0)  # the budget of each task, as a share of the body
    max_increment: float | None = bounded(None, gt=0)  # or that of all `planned_tasks` together
    planned_tasks: int | None = bounded(None, ge=1)
    ranking: Ranking = "hessian"
    warmup_epochs: float = phase_epochs(1.0)
    importance_examples: int = bounded(256, ge=1)
    lr_scale: float = bounded(2.5, gt=0)  # of the learning rate while fine-tuning
    # On a pretrained base, which has no warm-up:
    directions: Directions = "gradient"
    frozen_share: float = bounded(0.25, ge=0, le=1)  # of the blocks, from the input on, which are not adapted
    jitter: float = bounded(0.15, ge=0, le=1)  # how far images are zoomed, turned and moved
    reduced_share: float = bounded(0.75, ge=0, le=1)  # of the steps, which see images at three quarters of their side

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
    _tally: tuple[int, str, int] = (0, "", 0)  # the number of tasks, the last one's name, and all parameters by then

    @staticmethod
    def first_task_decides(settings: HALRPPlusSettings) -> bool:
        return True

    def learn(self, task: Task) -> None:
        trainer = self.trainer
        settings = self.settings
        settings.check_task_count(len(self.tasks) + 1)
        if not self.tasks:
            if self._first_task_trains_the_base():
                if settings.planned_tasks != 1:  # refuse a budget now, and not after the base is trained
                    _budget(trainer.new_network(task), self._increment())
                self.shared = self.first_body(task)
                return
            self.shared = self.pretrained_body() if trainer.pretrained else generic_body(trainer)
        if trainer.pretrained:
            own = trainer.reuse(adapt, task, self.shared, self._adapting())
        else:
            own = trainer.reuse(perturb, task, self.shared, settings, self._increment())
        if settings.max_increment:
            self._tally = len(self.tasks) + 1, task.name, self._parameters() + self._parameters_of(own)
        self.tasks[task.name] = own

    def _adapting(self) -> Adapting:
        settings = self.settings
        return Adapting(
            increment=self._increment(),
            ranking=settings.ranking,
            directions=settings.directions,
            frozen_share=settings.frozen_share,
            examples=settings.importance_examples,
            lr_scale=settings.lr_scale,
            jitter=settings.jitter,
            reduced_share=settings.reduced_share,
        )

    def trained_the_base(self, name: str) -> bool:
        """That task has only a head of its own."""
        return super().trained_the_base(name) and not split_head(self.tasks[name])[0]

    def _parameters_of(self, part: Tensors) -> int:
        return sum(self.count(name, tensor) for name, tensor in part.items())

    def _parameters(self) -> int:
        """Of the base and all tasks. They are counted again only after a load, or after a task was taken out."""
        count, last, parameters = self._tally
        if (count, last) == (len(self.tasks), next(reversed(self.tasks), None)):
            return parameters
        return sum(map(self._parameters_of, [self.shared, *self.tasks.values()]))

    def _first_task_trains_the_base(self) -> bool:
        if self.trainer.pretrained or self.settings.base == "generic":
            return False
        return self.settings.base == "first_task" or not suits_generic_base(self.trainer)

    def _increment(self) -> float | None:
        """The tighter of the two budgets, for one task."""
        settings = self.settings
        limits = [settings.task_increment]
        if settings.max_increment and settings.planned_tasks:
            perturbed = settings.planned_tasks - 1 if self._first_task_trains_the_base() else settings.planned_tasks
            limits.append(settings.max_increment / perturbed)
            # Settings can change between tasks, so what the earlier ones took is not always their share.
            spent = self._parameters() / self.base_parameters() - 1 if self.tasks else 0.0
            limits.append(max(settings.max_increment - spent, 1e-12))
        return min(filter(None, limits), default=None)

    def assemble(self, own: Tensors) -> nn.Module:
        return self.trainer.network(merge(self.shared, own), shared=True)

    def adapter(self, own: Tensors) -> dict[str, tuple[Tensor, Tensor]]:
        """A task as a LoRA, for export."""
        return lora_factors(own)

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        layers = self.trainer.headless().weights()
        found = ranks_of(own)
        for name, weight in layers.items():
            full = min(weight.flatten(1).shape)
            if name in own:
                found[name] = full, full
            elif f"{name}:r" in own or self.trainer.pretrained:
                found.setdefault(name, (0, full))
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
    phases = Phases(trainer, task, base, settings.warmup_epochs)
    costs, allowance = _budget(phases.network, increment)
    layers, hessian = phases.warm_up(task.train, settings.importance_examples, whole_kernel=True)
    forms, ranks = allocate(layers, hessian, costs, allowance, settings.ranking)
    perturbations = {name: forms[name].truncate(rank) for name, rank in ranks.items()}
    return phases.fine_tune(perturbations, settings.lr_scale)
