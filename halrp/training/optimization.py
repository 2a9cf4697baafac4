"""The parts of an update: parameter groups with their penalties, the optimiser, its schedule and the batches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from halrp.settings import Recipe
from halrp.training.muon import muon_step

_TRIANGLE_PEAK = 0.2  # share of the steps over which the learning rate rises
_MUON_LR_SCALE = 4  # kernels take larger steps than the other tensors bear


@dataclass
class Group:
    """Tensors to train, with the penalty (decay/2)‖w‖² + l1‖w‖₁. Those that need no gradient are left out."""

    tensors: Iterable[Tensor]
    decay: float = 0.0
    l1: float = 0.0
    lr_scale: float = 1.0


def _moment_count(recipe: Recipe, muon: bool) -> int:
    if recipe.optimizer == "sgd":
        return 1 if recipe.momentum else 0
    return 1 if muon else 2


class _GroupState:
    def __init__(self, group: Group, tensors: list[Tensor], recipe: Recipe, capturable: bool, muon: bool) -> None:
        self.group = group
        self.tensors = tensors
        self.muon = muon
        self.peak = recipe.lr * group.lr_scale * (_MUON_LR_SCALE if muon else 1)
        self.lr: Any = torch.full((), self.peak, device=tensors[0].device) if capturable else self.peak
        self.moments = [[torch.zeros_like(tensor) for _ in range(_moment_count(recipe, muon))] for tensor in tensors]
        self.counts = [torch.zeros((), device=tensor.device) for tensor in tensors]


class Updater:
    """The functional, fused forms of `torch.optim`'s Adam, AdamW and SGD. Penalties go straight into the gradients.

    The optimiser classes themselves would import the compiler stack, at 2 s and 150 MB for every worker.
    `muon` is AdamW with Muon for convolution kernels. Those under an L1 penalty or a `before_update` keep AdamW,
    since such terms mean something entry by entry.
    """

    def __init__(
        self, groups: Iterable[Group], recipe: Recipe, capturable: bool, before_update: Callable[[], None] | None
    ) -> None:
        self.recipe = recipe
        self.before_update = before_update
        self.states: list[_GroupState] = []
        for group in groups:
            trained = [tensor for tensor in group.tensors if tensor.requires_grad]
            may_mix = recipe.optimizer == "muon" and not group.l1 and before_update is None
            for muon in (False, True):
                tensors = [tensor for tensor in trained if (may_mix and tensor.dim() == 4) == muon]
                if tensors:
                    self.states.append(_GroupState(group, tensors, recipe, capturable, muon))
        self.tensors = [tensor for state in self.states for tensor in state.tensors]

    def scale_lr(self, factor: float) -> None:
        for state in self.states:
            state.lr = state.lr.fill_(state.peak * factor) if isinstance(state.lr, Tensor) else state.peak * factor

    def clear(self) -> None:
        for tensor in self.tensors:
            tensor.grad = None

    @torch.no_grad()
    def update(self) -> None:
        for state in self.states:
            used = [tensor for tensor in state.tensors if tensor.grad is not None] if state.group.l1 else []
            if used:
                gradients: list[Any] = [tensor.grad for tensor in used]
                torch._foreach_add_(gradients, torch._foreach_sign(used), alpha=state.group.l1)
        if self.before_update is not None:
            self.before_update()
        for state in self.states:
            self._apply(state)

    def _apply(self, state: _GroupState) -> None:
        used = [index for index, tensor in enumerate(state.tensors) if tensor.grad is not None]
        if not used:
            return
        tensors = [state.tensors[i] for i in used]
        gradients: list[Any] = [tensor.grad for tensor in tensors]
        moments = [list(moment) for moment in zip(*(state.moments[i] for i in used), strict=True)]
        recipe = self.recipe
        options: dict[str, Any] = {"lr": state.lr, "weight_decay": state.group.decay, "maximize": False, "fused": True}
        if state.muon:
            bfloat16 = recipe.precision == "bfloat16"
            for kernel, gradient, average in zip(tensors, gradients, moments[0], strict=True):
                muon_step(kernel, gradient, average, state.lr, recipe.momentum, state.group.decay, bfloat16)
        elif recipe.optimizer == "sgd":
            options |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": False}
            averages: list[Any] = moments[0] if moments else [None] * len(tensors)
            sgd(tensors, gradients, averages, **options)
        else:
            options |= {"beta1": recipe.momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            options["decoupled_weight_decay"] = recipe.optimizer != "adam"
            adam(tensors, gradients, moments[0], moments[1], [], [state.counts[i] for i in used], **options)


def lr_factor(recipe: Recipe, step: int, steps: int, examples: int) -> float:
    if recipe.schedule == "exponential":
        return recipe.lr_decay ** (step * min(recipe.batch_size, examples) / examples)
    progress = (step + 0.5) / steps
    return min(progress / _TRIANGLE_PEAK, (1 - progress) / (1 - _TRIANGLE_PEAK))


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """One epoch's batches. A left-over of one, which batch norm cannot take, joins the batch before it."""
    full, rest = divmod(examples, batch_size)
    if rest == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + ([rest] if rest else [])
