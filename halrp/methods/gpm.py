"""Gradient projection memory (Saha et al., ICLR 2021): a weight may not change along old tasks' inputs to its layer."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from halrp.blocks.adaptation import statistics, train_only
from halrp.blocks.sampling import sample_inputs
from halrp.blocks.subspaces import activity, extend, input_rows
from halrp.blocks.substitution import WeightForm, substitute
from halrp.data.examples import Task
from halrp.kernels.products import linear, product
from halrp.method import Method
from halrp.network import snapshot, split_head
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group

_HIGHEST_THRESHOLD = 0.999  # where the rising threshold stops: at 1 a basis fills up, and its layer learns no more


@dataclass(frozen=True)
class GPMSettings(Settings):
    threshold: float = bounded(0.97, gt=0, lt=1)  # ε: the share of a layer's input energy that its basis must hold
    threshold_step: float = bounded(0.003, ge=0)  # added to ε with each task
    samples: int = bounded(125, ge=2)  # training examples whose activity extends the bases


def outside(rows: Tensor, basis: Tensor) -> Tensor:
    """Each row, flattened, less its part in the span of `basis`."""
    flat = rows.reshape(-1, len(basis))
    return torch.addmm(flat, flat @ basis, basis.T, alpha=-1).view(rows.shape)


class _ProjectedLinear(torch.autograd.Function):
    """Projecting a batch's inputs projects the weight's gradient, and there are fewer of them than it has rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, basis: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, basis)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, basis = ctx.saved_tensors
        grad = grad.to(weight.dtype)
        x = x.to(weight.dtype).reshape(-1, len(basis))
        grad_weight = product(grad.reshape(len(x), -1).T, outside(x, basis))
        grad_x = linear(grad, weight.T) if ctx.needs_input_grad[0] else None
        return grad_x, grad_weight, None, None


class Projected(WeightForm):
    def __init__(self, basis: Tensor) -> None:
        super().__init__()
        self.basis = basis

    def forward(self, weight: Tensor) -> Tensor:
        view = weight.view_as(weight)
        if view.requires_grad:
            view.register_hook(lambda gradient: outside(gradient, self.basis))
        return view

    def linear(self, stored: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        if x.numel() > stored.numel():
            return super().linear(stored, bias, x)
        return _ProjectedLinear.apply(x, stored, bias, self.basis)


class GPM(Method):
    """`memory` has each layer's basis under its weight's name. What has no basis stays as the first task left it."""

    Settings = GPMSettings
    settings: GPMSettings

    def learn(self, task: Task) -> None:
        settings = self.settings
        rising = settings.threshold + settings.threshold_step * len(self.tasks)
        threshold = max(settings.threshold, min(rising, _HIGHEST_THRESHOLD))
        if self.tasks:
            self._train_projected(task)
        else:
            self.shared = self.first_body(task)
        self.tasks[task.name] |= statistics(self.trainer, self.shared)
        network = self.trainer.network(self.shared | self.tasks[task.name], shared=True)
        inputs = sample_inputs(self.trainer, task, settings.samples)
        for name, rows in activity(network, inputs, input_rows).items():
            self.memory[name] = extend(self.memory.get(name), rows, threshold)

    def _train_projected(self, task: Task) -> None:
        network = self.trainer.new_network(task, self.shared)
        tensors = network.tensors()
        free = {name: basis for name, basis in self.memory.items() if basis.shape[1] < len(basis)}
        _, head = split_head(tensors)
        train_only(network, free.keys() | head.keys())
        substitute(network, {name: Projected(basis) for name, basis in free.items()})

        def project_steps() -> None:
            for name, basis in free.items():
                start = self.shared[name]
                tensors[name].copy_(start + outside(tensors[name] - start, basis))

        # Adam scales each entry on its own, which turns a projected gradient into a step that is not.
        correction = None if self.trainer.recipe.optimizer == "sgd" else project_steps
        loss = self.trainer.cross_entropy(network)
        self.trainer.fit(task, "projected", [Group(tensors.values())], loss, before_update=correction)
        with torch.no_grad():
            project_steps()
        self.shared, self.tasks[task.name] = split_head(snapshot(tensors))
