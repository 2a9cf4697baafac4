"""What APD and APDfix have in common: a task's weight is σ ⊙ sigmoid(v) + τ, with σ shared and τ sparse."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from halrp.blocks.adaptation import TaskSetup, with_weights
from halrp.blocks.packing import pack_sparse, unpack_sparse
from halrp.blocks.substitution import WeightForm, substitute
from halrp.data.examples import Task
from halrp.method import Method
from halrp.network import Tensors, snapshot
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group


@dataclass(frozen=True)
class AdditiveSettings(Settings):
    l1: float = bounded(4e-4, ge=0)  # λ₁: the penalty on τ, and the magnitude up to which its entries are dropped
    strength: float = bounded(100.0, ge=0)  # λ₂: of the penalty on the drift of old tasks' weights


def gates(v: Tensor, sigma: Tensor) -> Tensor:
    """sigmoid(v), shaped to scale each output of `sigma`."""
    return v.sigmoid().view(-1, *[1] * (sigma.dim() - 1))


class _Gated(torch.autograd.Function):
    """τ + σ ⊙ gates. Autograd's own backward pass for `addcmul` writes two more tensors of the weight's size."""

    @staticmethod
    def forward(ctx: Any, tau: Tensor, sigma: Tensor, gate: Tensor) -> Tensor:
        ctx.save_for_backward(sigma, gate)
        return torch.addcmul(tau, sigma, gate)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        sigma, gate = ctx.saved_tensors
        scratch = torch.mul(grad, sigma, out=torch.empty_like(sigma))
        grad_gate = scratch.sum_to_size(gate.shape).clone()
        grad_sigma = torch.mul(grad, gate, out=scratch) if ctx.needs_input_grad[1] else None
        return grad, grad_sigma, grad_gate


class _Sum(WeightForm):
    def __init__(self, sigma: Tensor, pretrained: bool) -> None:
        """On a pretrained base it starts at σ/2 exactly."""
        super().__init__()
        outputs = len(sigma)
        if pretrained:
            self.tau = nn.Parameter(torch.zeros_like(sigma))
            self.v = nn.Parameter(sigma.new_zeros(outputs))
        else:
            self.tau = nn.Parameter(sigma.clone())
            self.v = nn.Parameter(torch.randn(outputs, device=sigma.device) / outputs**0.5)

    def forward(self, sigma: Tensor) -> Tensor:
        return _Gated.apply(self.tau, sigma, gates(self.v, sigma))


class Additive(Method):
    """`shared` has each σ under its weight's name; a task has `<name>:v` and the sparse `<name>:tau`."""

    def fit_task(
        self,
        task: Task,
        setup: TaskSetup,
        groups: Iterable[Group] = (),
        before_update: Callable[[], None] | None = None,
    ) -> Tensors:
        """Train `setup`, whose weights are σ, and `groups` with it. Store the result, and return τ unthresholded."""
        decay = self.trainer.recipe.weight_decay
        first = not self.tasks
        pretrained = self.trainer.pretrained
        if first and pretrained:  # the gates start at 1/2 and τ at 0, so the task starts from the given weights
            setup.network.load({name: 2 * sigma.detach() for name, sigma in setup.weights.items()})
        forms = {name: _Sum(sigma.detach(), pretrained) for name, sigma in setup.weights.items()}
        substitute(setup.network, forms)
        for sigma in setup.weights.values():
            sigma.requires_grad_(first or self.forgets)  # σ is all that later tasks share with the old ones
        own_groups = [
            setup.others(),
            Group(setup.weights.values(), decay if first else 0.0),
            Group([form.v for form in forms.values()], decay),
            Group([form.tau for form in forms.values()], decay, self.settings.l1),
        ]
        self.trainer.fit(task, "additive", [*own_groups, *groups], setup.loss, before_update=before_update)
        self.shared |= snapshot(setup.weights | setup.common)
        own = snapshot(setup.task_specific | {f"{name}:v": form.v for name, form in forms.items()})
        for name, form in forms.items():
            own |= self.thresholded(f"{name}:tau", form.tau)
        self.tasks[task.name] = own
        return {name: form.tau.detach() for name, form in forms.items()}

    def thresholded(self, key: str, tensor: Tensor) -> Tensors:
        return pack_sparse(key, tensor, tensor.abs() > self.settings.l1)

    def weight(self, own: Tensors, name: str) -> Tensor:
        sigma = self.shared[name]
        tau = unpack_sparse(f"{name}:tau", own, sigma.shape)
        return torch.addcmul(tau, sigma, gates(own[f"{name}:v"], sigma))

    def assemble(self, own: Tensors) -> nn.Module:
        return with_weights(self.trainer, self.shared | own, lambda name, _: self.weight(own, name))
