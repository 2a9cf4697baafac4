"""Winning subnetworks (Kang et al., ICML 2022): a task picks weights by learned scores, and trains only unused ones."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from halrp.blocks.adaptation import TaskSetup, with_weights
from halrp.blocks.packing import pack_mask, pack_sparse, unpack_mask, unpack_sparse
from halrp.blocks.substitution import WeightForm, substitute
from halrp.data.examples import Task
from halrp.method import Method
from halrp.network import Tensors, snapshot
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group


@dataclass(frozen=True)
class WSNSettings(Settings):
    density: float = bounded(0.2, gt=0, le=1)  # c: the share of each layer's weights that a task uses


def winners(scores: Tensor, density: float) -> Tensor:
    """1 at exactly the `density` share of the entries that are largest in magnitude, and 0 elsewhere."""
    magnitudes = scores.detach().abs().flatten()
    count = max(1, round(density * len(magnitudes)))
    if not magnitudes.is_cpu:
        chosen = magnitudes.topk(count, sorted=False).indices
        return torch.zeros_like(magnitudes).scatter_(0, chosen, 1.0).view_as(scores)
    values = magnitudes.numpy()
    losers = len(values) - count
    ordered = np.partition(values, losers)  # vectorised, unlike torch's selection on the CPU
    threshold = ordered[losers]
    tied_losers = np.count_nonzero(ordered[:losers] == threshold)
    if tied_losers:
        values[np.flatnonzero(values == threshold)[:tied_losers]] = -1  # in `magnitudes` too
    return magnitudes.ge_(float(threshold)).view_as(scores)


class _Select(torch.autograd.Function):
    """weight ⊙ mask, with the choice of the mask passed straight through to the scores."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, scores: Tensor, free: Tensor, density: float) -> Tensor:
        mask = winners(scores, density)
        ctx.save_for_backward(weight, scores, free, mask)
        return weight * mask

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, scores, free, mask = ctx.saved_tensors
        grad_weight = mask.mul_(free).mul_(grad)
        grad_scores = scores.sign().mul_(weight).mul_(grad)
        return grad_weight, grad_scores, None, None


class Subnetwork(WeightForm):
    def __init__(self, scores: Tensor, used: Tensor, density: float) -> None:
        super().__init__()
        self.scores = nn.Parameter(scores)
        self.used = used
        self.free = (~used).float()
        self.density = density

    def forward(self, weight: Tensor) -> Tensor:
        return _Select.apply(weight, self.scores, self.free, self.density)


class WSN(Method):
    """`shared` has the weights that some task uses; `memory` has the others and the scores."""

    Settings = WSNSettings
    settings: WSNSettings
    forgets = False

    def learn(self, task: Task) -> None:
        setup = TaskSetup(self.trainer, task, self.shared)
        forms = {name: self._resume(name, weight.detach()) for name, weight in setup.weights.items()}
        substitute(setup.network, forms)
        groups = [setup.others(), Group(setup.weights.values()), Group([form.scores for form in forms.values()])]
        self.trainer.fit(task, "subnetwork", groups, setup.loss)
        self.shared = snapshot(setup.common)
        self.tasks[task.name] = snapshot(setup.task_specific)
        for name, form in forms.items():
            weight = setup.weights[name].detach()
            mask = winners(form.scores, form.density).bool()
            used = form.used | mask
            self.tasks[task.name][f"{name}:mask"] = pack_mask(mask)
            self.shared |= pack_sparse(name, weight, used)
            self.memory[f"{name}:unused"] = weight.masked_select(~used)
            self.memory[f"{name}:scores"] = form.scores.detach()

    def _resume(self, name: str, weight: Tensor) -> Subnetwork:
        """Put the stored values into `weight`, and return its form."""
        if self.tasks:
            used = unpack_mask(self.shared[f"{name}:where"], weight.shape)
            scores = self.memory[f"{name}:scores"]
            weight.masked_scatter_(used, self.shared[f"{name}:values"])
            weight.masked_scatter_(~used, self.memory[f"{name}:unused"])
        else:
            used = torch.zeros_like(weight, dtype=torch.bool)
            if self.trainer.pretrained:
                scores = weight  # so the layer starts with its largest weights
            else:
                scores = nn.init.kaiming_uniform_(torch.empty_like(weight), a=math.sqrt(5))
        return Subnetwork(scores.clone(), used, self.settings.density)

    def assemble(self, own: Tensors) -> nn.Module:
        def weight(name: str, shape: torch.Size) -> Tensor:
            mask = unpack_mask(own[f"{name}:mask"], shape)
            return torch.where(mask, unpack_sparse(name, self.shared, shape), 0.0)

        return with_weights(self.trainer, self.shared | own, weight)
