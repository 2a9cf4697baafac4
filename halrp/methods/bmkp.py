"""Bilevel memory with knowledge projection (Sun et al., CVPR 2023).

A dense working network learns each task. Its weights are then projected on a growing basis of each layer's outputs,
and only the coefficients, trained once more, are kept for the task.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from halrp.blocks.adaptation import TaskSetup, with_weights
from halrp.blocks.sampling import sample_inputs
from halrp.blocks.subspaces import activity, extend, output_rows
from halrp.blocks.substitution import WeightForm, substitute
from halrp.data.examples import Task
from halrp.kernels.products import linear
from halrp.method import Method, train_whole
from halrp.network import Tensors, snapshot, with_role
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group


@dataclass(frozen=True)
class BMKPSettings(Settings):
    strength: float = bounded(1.0, ge=0)  # λ: of the penalty on what the working network learns outside the basis
    threshold: float = bounded(0.96, gt=0, lt=1)  # ε: the share of a layer's output energy that its basis must hold
    samples: int = bounded(500, ge=2)  # training examples whose activity extends the bases


class Spanned(WeightForm):
    """A weight as `basis @ coefficients`, starting from its projection on the basis."""

    def __init__(self, basis: Tensor, weight: Tensor) -> None:
        super().__init__()
        self.basis = basis
        self.coefficients = nn.Parameter(basis.T @ weight.detach().flatten(1))

    def forward(self, stored: Tensor) -> Tensor:
        return (self.basis @ self.coefficients).view_as(stored)

    def linear(self, stored: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        return linear(linear(x, self.coefficients), self.basis, bias)


def completed(basis: Tensor) -> Tensor:
    """A square orthogonal matrix that begins with `basis`."""
    square = torch.linalg.qr(basis.double(), "complete").Q
    complement = square[:, basis.shape[1] :].float()
    return torch.cat([basis, complement], 1)


def redundancy(forms: list[tuple[Spanned, int]], strength: float) -> Callable[[], None]:
    """A `before_update` for strength · (m + ‖E‖²) / (‖Bᵀ1‖² + ‖Eᵀ1‖²), with E a weight's part outside its basis B.

    Each form has a `completed` basis whose first m columns are B. The other rows of its coefficients then are E,
    rotated, and no step has to project a weight.
    """
    layers = [(form.coefficients, m, form.basis.sum(0)) for form, m in forms if m < len(form.basis)]

    def add_gradients() -> None:
        for coefficients, m, ones in layers:
            if coefficients.grad is None:
                continue
            outside = coefficients[m:]
            sums = ones[m:] @ outside
            denominator = (ones[:m].square().sum() + sums.square().sum()).clamp(min=1e-6)
            ratio = (m + outside.flatten() @ outside.flatten()) / denominator
            gain = 2 * strength / denominator
            gradient = coefficients.grad[m:]
            gradient.addcmul_(outside, gain)
            gradient.addcmul_(ones[m:, None], sums * (-gain * ratio))

    return add_gradients


class BMKP(Method):
    """`shared` has `<name>:basis`, a task has `<name>:coefficients`, and `memory` is the working network's weights."""

    Settings = BMKPSettings
    settings: BMKPSettings
    forgets = False

    def learn(self, task: Task) -> None:
        trainer = self.trainer
        working = self._work(task) if self.tasks else trainer.reuse(train_whole, task)
        network = trainer.network(working, shared=True)
        outputs = activity(network, sample_inputs(trainer, task, self.settings.samples), output_rows)
        setup = TaskSetup(trainer, task, working)
        forms = {}
        for name, module, slot in network.layers():
            # Where the outputs cannot be seen, or are not W·x of one x, the weight's own columns stand for them.
            seen = name in outputs and slot == "weight" and getattr(module, "groups", 1) == 1
            rows = outputs[name] if seen else working[name].flatten(1).T
            basis = extend(self.shared.get(f"{name}:basis"), rows, self.settings.threshold)
            forms[name] = Spanned(basis, working[name])
        self._fit(task, "retrain", setup, forms)
        self.memory = {name: working[name] for name in forms}
        self.shared = snapshot(setup.common) | {f"{name}:basis": form.basis for name, form in forms.items()}
        coefficients = {f"{name}:coefficients": form.coefficients for name, form in forms.items()}
        self.tasks[task.name] = snapshot(setup.task_specific | coefficients)

    def _work(self, task: Task) -> Tensors:
        """The working network's tensors after it has learned a later task."""
        setup = TaskSetup(self.trainer, task, self.shared)
        bases = with_role(self.shared, "basis")
        forms = {name: Spanned(completed(basis), self.memory[name]) for name, basis in bases.items()}
        penalty = redundancy([(forms[name], basis.shape[1]) for name, basis in bases.items()], self.settings.strength)
        self._fit(task, "work", setup, forms, penalty)
        weights = {name: form(self.memory[name]) for name, form in forms.items()}
        return snapshot(setup.common | setup.task_specific | weights)

    def _fit(
        self,
        task: Task,
        phase: str,
        setup: TaskSetup,
        forms: dict[str, Spanned],
        penalty: Callable[[], None] | None = None,
    ) -> None:
        substitute(setup.network, forms)
        coefficients = Group([form.coefficients for form in forms.values()], self.trainer.recipe.weight_decay)
        self.trainer.fit(task, phase, [setup.others(), coefficients], setup.loss, before_update=penalty)

    def assemble(self, own: Tensors) -> nn.Module:
        def weight(name: str, _: torch.Size) -> Tensor:
            coefficients = own[f"{name}:coefficients"]
            # The copy gives the product the same strides, and so the same last bit, however far the basis has grown.
            return self.shared[f"{name}:basis"][:, : len(coefficients)].contiguous() @ coefficients

        return with_weights(self.trainer, self.shared | own, weight)

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        ranks = {}
        for name, coefficients in with_role(own, "coefficients").items():
            columns, inputs = coefficients.shape
            outputs = len(self.shared[f"{name}:basis"])
            ranks[name] = (min(columns, inputs), min(outputs, inputs))
        return ranks
