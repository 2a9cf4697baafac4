"""Indian buffet process weight factors (Mehta et al., AISTATS 2021).

A layer is a dictionary of rank-one factors. A task learns which to switch on and how strongly, and may train only
those that no earlier task uses.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from halrp.blocks.adaptation import TaskSetup, with_weights
from halrp.blocks.sampling import sample_inputs
from halrp.blocks.stick_breaking import clipped_logit, draw_prior, gate_divergence, stick_divergence, uniform_like
from halrp.blocks.substitution import WeightForm, substitute
from halrp.data.examples import Task
from halrp.errors import InputError
from halrp.method import Method
from halrp.network import Tensors, snapshot
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group

_STRENGTH_DEVIATION = 0.1  # of the strengths' prior
_COOLING = 0.99  # of the temperature, per step
_STATISTICS_SAMPLES = 512


@dataclass(frozen=True)
class IBPWFSettings(Settings):
    conv_factors: int = bounded(200, ge=1)
    conv_alpha: float = bounded(40.0, gt=0)  # about 0.69 α factors are on at first
    linear_factors: int = bounded(400, ge=1)
    linear_alpha: float = bounded(100.0, gt=0)
    threshold: float = bounded(0.5, gt=0, lt=1)  # κ: the probability from which a gate counts as on
    first_temperature: float = bounded(2 / 3, gt=0)
    last_temperature: float = bounded(2 / 3, gt=0)
    gate_lr_scale: float = bounded(20.0, gt=0)  # of the learning rate, for the gates and the strengths
    finetune_share: float = bounded(0.2, gt=0, lt=1)  # of the epochs, trained with the gates thresholded


class Dictionary(WeightForm):
    """One layer's factors, a row of `inputs` and of `outputs` each. `scales` is set before every step."""

    scales: Tensor

    def __init__(self, inputs: Tensor, outputs: Tensor, used: Tensor) -> None:
        super().__init__()
        self.inputs, self.outputs, self.used = nn.Parameter(inputs), nn.Parameter(outputs), used

    def forward(self, stored: Tensor) -> Tensor:
        return (self.outputs.T * self.scales @ self.inputs).view_as(stored)

    def linear(self, stored: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        return F.linear(F.linear(x, self.inputs) * self.scales, self.outputs.T, bias)

    def squared_norm(self) -> Tensor:
        return self.scales @ ((self.inputs @ self.inputs.T) * (self.outputs @ self.outputs.T)) @ self.scales

    def protect(self) -> None:
        for factor in (self.inputs, self.outputs):
            if factor.grad is not None:
                factor.grad.mul_(~self.used[:, None])


class IBPWF(Method):
    """`shared` has the factors in use; `memory` has the spare ones, and all layers' gate posteriors in a row."""

    Settings = IBPWFSettings
    settings: IBPWFSettings
    forgets = False

    def learn(self, task: Task) -> None:
        if self.trainer.pretrained:
            raise InputError("IBP-WF builds its weights from factors of its own, so it cannot use pretrained ones.")
        setup = TaskSetup(self.trainer, task, self.shared)
        if not self.tasks:
            self._begin(setup.weights)
        layers = {name: self._dictionary(name) for name in setup.weights}
        substitute(setup.network, layers)
        self._fit(task, setup, list(layers.values()))
        own: Tensors = {}
        for name, layer in layers.items():
            on = layer.scales != 0
            own |= {f"{name}:on": on, f"{name}:scales": layer.scales.detach()[on]}
            self._store(name, layer.inputs.detach(), layer.outputs.detach(), layer.used | on)
        self.tasks[task.name] = own | snapshot(setup.task_specific)
        self.shared |= snapshot(setup.common)

    def _begin(self, weights: Tensors) -> None:
        settings, alphas, priors = self.settings, [], []
        for name, weight in weights.items():
            conv = weight.dim() > 2
            count = settings.conv_factors if conv else settings.linear_factors
            alphas.append(alpha := weight.new_full((count,), settings.conv_alpha if conv else settings.linear_alpha))
            priors.append((alpha / (alpha + 1)).cumprod(0))
            inputs, outputs = (nn.init.xavier_uniform_(weight.new_empty(count, n)) for n in weight.flatten(1).T.shape)
            self._store(name, inputs, outputs, torch.zeros_like(alpha, dtype=torch.bool))
        log_c = torch.cat(alphas).log()
        self.memory |= {"logits": clipped_logit(torch.cat(priors)), "log_c": log_c, "log_d": torch.zeros_like(log_c)}

    def _store(self, name: str, inputs: Tensor, outputs: Tensor, used: Tensor) -> None:
        self.shared |= {f"{name}:used": used, f"{name}:inputs": inputs[used], f"{name}:outputs": outputs[used]}
        self.memory |= {f"{name}:inputs": inputs[~used], f"{name}:outputs": outputs[~used]}

    def _dictionary(self, name: str) -> Dictionary:
        used = self.shared[f"{name}:used"]
        rows = (~used).argsort(stable=True).argsort()  # where each factor is among the used and then the spare ones
        inputs, outputs = (
            torch.cat([self.shared[key], self.memory[key]])[rows] for key in (f"{name}:inputs", f"{name}:outputs")
        )
        return Dictionary(inputs, outputs, used)

    def _fit(self, task: Task, setup: TaskSetup, layers: list[Dictionary]) -> None:
        """Train with sampled gates and then with thresholded ones, which the layers are left with."""
        settings, recipe, sizes = self.settings, self.trainer.recipe, [len(layer.used) for layer in layers]
        posterior = {key: self.memory[key].clone().requires_grad_() for key in ("logits", "log_c", "log_d")}
        logits, log_c, log_d = posterior.values()
        strengths = (_STRENGTH_DEVIATION * torch.randn_like(logits)).requires_grad_()
        cooling = logits.new_full((), settings.first_temperature)

        def gate(gates: Tensor) -> None:
            for layer, scales in zip(layers, (strengths * gates).split(sizes), strict=True):
                layer.scales = scales

        def data_loss(gates: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
            gate(gates)
            return setup.loss(inputs, labels)

        def free_energy(inputs: Tensor, labels: Tensor) -> Tensor:
            temperature = cooling.clamp(min=settings.last_temperature)
            cooling.mul_(_COOLING)
            y = (logits + uniform_like(logits).logit()) / temperature
            loss = data_loss(y.sigmoid(), inputs, labels)
            divergence = gate_divergence(y, logits.sigmoid(), draw_prior(log_c, log_d, sizes), temperature)
            divergence += stick_divergence(log_c, log_d, self.memory["log_c"], self.memory["log_d"])
            if recipe.weight_decay:
                loss = loss + recipe.weight_decay / 2 * sum(layer.squared_norm() for layer in layers)
            else:
                divergence += strengths.square().sum() / (2 * _STRENGTH_DEVIATION**2)
            return loss + divergence / len(task.train)

        def hard_gates() -> Tensor:
            pi = logits.sigmoid()
            # A layer's likeliest factor stays on whatever its probability, or the network would be cut in two.
            on = [each >= each.max().clamp(max=settings.threshold) for each in pi.detach().split(sizes)]
            return pi * torch.cat(on)

        def protect() -> None:
            for layer in layers:
                layer.protect()

        factors = [factor for layer in layers for factor in layer.parameters()]
        groups = [
            setup.others(),
            Group([*factors, log_c, log_d]),
            Group([logits, strengths], lr_scale=settings.gate_lr_scale),
        ]
        sampled, fixed = (
            replace(recipe, epochs=recipe.epochs * s) for s in (1 - settings.finetune_share, settings.finetune_share)
        )
        self.trainer.fit(task, "sampled", groups, free_energy, sampled, protect)
        self.trainer.fit(task, "thresholded", groups, lambda *batch: data_loss(hard_gates(), *batch), fixed, protect)
        self.memory |= snapshot(posterior)
        gate(hard_gates())
        # The running statistics still remember the sampled gates, and their own start at 1, far above these variances.
        update_bn([sample_inputs(self.trainer, task, _STATISTICS_SAMPLES)], setup.network)

    def assemble(self, own: Tensors) -> nn.Module:
        def weight(name: str, _: torch.Size) -> Tensor:
            rows = own[f"{name}:on"][self.shared[f"{name}:used"]]
            return self.shared[f"{name}:outputs"][rows].T * own[f"{name}:scales"] @ self.shared[f"{name}:inputs"][rows]

        return with_weights(self.trainer, self.shared | own, weight)

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        names = [key.removesuffix(":scales") for key in own if key.endswith(":scales")]
        full = {name: min(self.shared[f"{name}:{side}"].shape[1] for side in ("inputs", "outputs")) for name in names}
        return {name: (min(len(own[f"{name}:scales"]), full[name]), full[name]) for name in names}
