"""HALRP within a hard budget, which is spent on the ranks with the most importance per parameter. It never forgets."""

import sys
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from halrp.data.examples import Examples, Task
from halrp.data.rotations import TURNS, with_rotations
from halrp.errors import InputError
from halrp.identification import (
    Space,
    affordable_rank,
    class_statistics,
    has_statistics,
    shortlisted_logits,
    statistics_size,
    without_statistics,
)
from halrp.lowrank.adapter import lora_factors, summed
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
# The mean of all adapters keeps what they share. Under half of its own, a task's classes lie nearer to where that
# puts them than under all of it: 1 point on CIFAR-100's validation images.
_ADAPTER_SHARE = 0.5
_STATISTICS_SHARE = 0.25  # of a budget that the user has set, for finding the task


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
    rotations: bool = False  # train with turned images as further classes, to tell the tasks apart better
    # On a pretrained base, which has no warm-up:
    directions: Directions = "gradient"
    frozen_share: float = bounded(0.25, ge=0, le=1)  # of the blocks, from the input on, which are not adapted
    jitter: float = bounded(0.15, ge=0, le=1)  # how far images are zoomed, turned and moved
    reduced_share: float = bounded(0.75, ge=0, le=1)  # of the steps, which see images at three quarters of their side

    def check(self, recipe: Recipe) -> None:
        check_warm_up(self.warmup_epochs, recipe)
        if self.rotations and recipe.batch_size < TURNS:
            raise InputError(f"rotations: a batch must hold all {TURNS} turns, and batch_size is {recipe.batch_size}.")
        if (self.max_increment is None) != (self.planned_tasks is None):
            raise InputError("max_increment: it needs planned_tasks, and they need it. Or set task_increment alone.")

    def check_task_count(self, count: int) -> None:
        if self.planned_tasks and count > self.planned_tasks:
            raise InputError(f"planned_tasks: {self.planned_tasks} is less than the {count} tasks.")


class HALRPPlus(Method):
    Settings = HALRPPlusSettings
    settings: HALRPPlusSettings
    forgets = False
    takes_single_class = True
    _tally: tuple[int, str, int] = (0, "", 0)  # the number of tasks, the last one's name, and all parameters by then

    @staticmethod
    def first_task_decides(settings: HALRPPlusSettings) -> bool:
        return True

    def learn(self, task: Task) -> None:
        trainer = self.trainer
        settings = self.settings
        settings.check_task_count(len(self.tasks) + 1)
        increment = self._increment()
        rank = self._statistics_rank(task, increment) if trainer.identify else None
        if increment is not None and rank is not None:
            increment -= len(self._spaces()) * statistics_size(trainer, task, rank) / self._body_parameters()
        if settings.rotations and task.n_classes > 1:
            own = self._train_with_rotations(task, increment)
        else:
            own = self._train(task, increment)
        if rank is not None:
            own = own | self._statistics(task, own, rank, within_own=increment is None)
        if settings.max_increment:
            self._tally = len(self.tasks) + 1, task.name, self._parameters() + self._parameters_of(own)
        self.tasks[task.name] = own

    def _train(self, task: Task, increment: float | None) -> Tensors:
        if not self.tasks and self._first_task_trains_the_base():
            return self._train_base(task, increment)
        if not self.tasks:
            self.shared = self.pretrained_body() if self.trainer.pretrained else generic_body(self.trainer)
        return self._adapt(task, increment)

    def _train_with_rotations(self, task: Task, increment: float | None) -> Tensors:
        """Only the upright classes stay in the head."""
        shape = self.trainer.shape
        if self.trainer.pretrained:
            raise InputError("rotations: they are for bases that are not pretrained.")
        if len(shape) != 3 or shape[1] != shape[2]:
            raise InputError(f"rotations: they need square images, and the inputs have the shape {shape}.")
        body, head = split_head(self._train(with_rotations(task), increment))
        return body | {name: tensor[: task.n_classes] for name, tensor in head.items()}

    def _train_base(self, task: Task, increment: float | None) -> Tensors:
        if task.n_classes < 2:
            raise InputError(f"Task {task.name!r} has one class, and this model's first task must train its base.")
        if self.settings.planned_tasks != 1:  # refuse a budget now, and not after the base is trained
            _budget(self.trainer.new_network(task), increment)
        self.shared = self.first_body(task)
        return self.tasks.pop(task.name)

    def _adapt(self, task: Task, increment: float | None) -> Tensors:
        trainer = self.trainer
        if task.n_classes == 1:
            weight = torch.zeros(1, trainer.n_features, device=trainer.device)
            return {"head.weight": weight, "head.bias": weight.new_zeros(1)}
        if trainer.pretrained:
            return trainer.reuse(adapt, task, self.shared, self._adapting(increment))
        return trainer.reuse(perturb, task, self.shared, self.settings, increment)

    def _spaces(self) -> tuple[str, ...]:
        """Tasks' own features can be compared only on a pretrained base, from which none departs far."""
        return ("base", "own") if self.trainer.pretrained else ("base",)

    def _body_parameters(self) -> int:
        return max(1, sum(parameter.numel() for parameter in self.trainer.template.parameters()))

    def _statistics_rank(self, task: Task, increment: float | None) -> int | None:
        """How many directions the task's statistics may have. None if its budget has no room for statistics."""
        trainer = self.trainer
        if increment is None:
            return affordable_rank(trainer, task, sys.maxsize)
        least = (trainer.n_features + 1) * task.n_classes
        if not trainer.pretrained:
            least += _least(trainer.headless())
        budget = int(increment * self._body_parameters())
        spare = (budget - least - 1) // len(self._spaces())
        if spare < statistics_size(trainer, task, 0):
            return None
        return affordable_rank(trainer, task, min(spare, int(_STATISTICS_SHARE * budget) // len(self._spaces())))

    def _statistics(self, task: Task, own: Tensors, rank: int, within_own: bool) -> Tensors:
        """`within_own` keeps them no larger than the task's perturbation, or than a usual one where it has none."""
        spaces = self._spaces()
        if within_own:
            has_perturbation = bool(split_head(own)[0])
            size = self._parameters_of(own) if has_perturbation else int(_USUAL_INCREMENT * self._body_parameters())
            rank = min(rank, affordable_rank(self.trainer, task, size // len(spaces)))
        _, head = split_head(own)
        found: Tensors = {}
        for space in spaces:
            network = self.assemble(summed([own], _ADAPTER_SHARE) | head if space == "own" else head)
            found |= class_statistics(self.trainer, task, space, network, rank)
        return found

    def joint_logits(self, examples: Examples) -> dict[str, Tensor]:
        if len(self.tasks) == 1:
            return super().joint_logits(examples)
        tasks = {name: self.tasks[name] for name in sorted(self.tasks)}
        for name, own in tasks.items():
            if not has_statistics(own):
                raise InputError(
                    f"Task {name!r} lacks the class statistics by which its inputs are told from other tasks'. It was "
                    "learned by an earlier release, under scenario: task or identify=False, or on a budget with no "
                    "room for them. Name the task, or learn it again."
                )
        _, head = split_head(next(iter(tasks.values())))
        base = self.assemble(head)
        if self.trainer.pretrained:
            mean = self.assemble(summed([without_statistics(own) for own in tasks.values()], 1 / len(tasks)) | head)
            spaces = [Space("base", base, weight=0.23, by_angle=True), Space("own", mean, weight=0.77, by_angle=True)]
            own_weight = 0.1
        else:
            spaces = [Space("base", base)]
            own_weight = 0.2

        def logits(name: str, chosen: Examples) -> Tensor:
            return self.logits(name, chosen)[0]

        return shortlisted_logits(tasks, spaces, logits, own_weight, examples.to(self.trainer.device))

    def _adapting(self, increment: float | None) -> Adapting:
        settings = self.settings
        return Adapting(
            increment=increment,
            ranking=settings.ranking,
            directions=settings.directions,
            frozen_share=settings.frozen_share,
            examples=settings.importance_examples,
            lr_scale=settings.lr_scale,
            jitter=settings.jitter,
            reduced_share=settings.reduced_share,
        )

    def trained_the_base(self, name: str) -> bool:
        """That task has only a head of its own, for several classes."""
        body, head = split_head(without_statistics(self.tasks[name]))
        return super().trained_the_base(name) and not body and len(head["head.weight"]) > 1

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
            first_is_free = self._first_task_trains_the_base() and not self.trainer.identify
            sharing = settings.planned_tasks - 1 if first_is_free else settings.planned_tasks
            limits.append(settings.max_increment / max(sharing, 1))
            # Settings can change between tasks, so what the earlier ones took is not always their share.
            spent = self._parameters() / self.base_parameters() - 1 if self.tasks else 0.0
            limits.append(max(settings.max_increment - spent, 1e-12))
        return min(filter(None, limits), default=None)

    def assemble(self, own: Tensors) -> Network:
        return self.trainer.network(merge(self.shared, without_statistics(own)), shared=True)

    def adapter(self, own: Tensors) -> dict[str, tuple[Tensor, Tensor]]:
        """A task as a LoRA, for export."""
        return lora_factors(without_statistics(own))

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


def _costs(network: Network) -> dict[str, LayerCost]:
    weights = network.weights()
    return {name: LayerCost.of(weights[name], getattr(module, "groups", 1)) for name, module, _ in network.layers()}


def _task_specific(network: Network) -> int:
    return sum(tensor.numel() for tensor in network.task_specific().values() if isinstance(tensor, nn.Parameter))


def _least(network: Network) -> int:
    """The parameters of a task with no ranks."""
    return _task_specific(network) + sum(cost.at(0) for cost in _costs(network).values())


def _budget(network: Network, increment: float | None) -> tuple[dict[str, LayerCost], int]:
    """The layers' prices, and the parameters that a task may spend on them beside its head, biases and norm layers."""
    body = sum(parameter.numel() for parameter in network.body.parameters())
    least = _least(network)
    budget = max(int(_USUAL_INCREMENT * body), 2 * least) if increment is None else int(increment * body)
    if budget < least:
        raise InputError(
            f"The budget leaves a task {budget:,} parameters, and its head, biases, norm layers and scales need "
            f"{least:,}: an increment of {least / body + 5e-5:.4f} per task."
        )
    return _costs(network), budget - _task_specific(network)


def perturb(
    trainer: Trainer, task: Task, base: Tensors, settings: HALRPPlusSettings, increment: float | None
) -> Tensors:
    """Learn a task's own tensors: warm up, spend the budget, fine-tune."""
    phases = Phases(trainer, task, base, settings.warmup_epochs)
    costs, allowance = _budget(phases.network, increment)
    if not costs:  # of Conv1d or recurrent layers, say: the task still has its biases, norm layers and head
        return phases.fine_tune({}, settings.lr_scale)
    layers, hessian = phases.warm_up(task.train, settings.importance_examples, whole_kernel=True)
    forms, ranks = allocate(layers, hessian, costs, allowance, settings.ranking)
    perturbations = {name: forms[name].truncate(rank) for name, rank in ranks.items()}
    return phases.fine_tune(perturbations, settings.lr_scale)
