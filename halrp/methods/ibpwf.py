"""Indian buffet process weight factors (Mehta et al., AISTATS 2021).

A layer is a dictionary of rank-one factors. A task learns which to switch on and how strongly, and may train only
those that no earlier task uses.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from halrp.blocks.adaptation import TaskSetup, with_weights
from halrp.blocks.sampling import sample_inputs
from halrp.blocks.stick_breaking import clipped_logit, draw_prior, gate_divergence, stick_divergence, uniform_like
from halrp.blocks.substitution import WeightForm, substitute
from halrp.data.examples import Task
from halrp.errors import InputError
from halrp.kernels.products import linear
from halrp.method import Method
from halrp.network import Tensors, snapshot, with_role
from halrp.settings import Settings, bounded
from halrp.training.statistics import measure_statistics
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
        self.inputs = nn.Parameter(inputs)
        self.outputs = nn.Parameter(outputs)
        self.used = used

    def forward(self, stored: Tensor) -> Tensor:
        return (self.outputs.T * self.scales @ self.inputs).view_as(stored)

    def linear(self, stored: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        return linear(linear(x, self.inputs) * self.scales, self.outputs.T, bias)

    def squared_norm(self) -> Tensor:
        overlaps = (self.inputs @ self.inputs.T) * (self.outputs @ self.outputs.T)
        return self.scales @ overlaps @ self.scales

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
        if self.trainer.traits.reentrant:
            raise InputError(
                "IBP-WF draws all layers' gates at once, and a reentrant checkpoint cannot pass their gradients on. "
                "Give the model's checkpoints use_reentrant=False."
            )
        setup = TaskSetup(self.trainer, task, self.shared)
        if not self.tasks:
            self._begin(setup.weights)
        layers = {name: self._dictionary(name) for name in setup.weights}
        substitute(setup.network, layers)
        self._fit(task, setup, list(layers.values()))
        own: Tensors = {}
        for name, layer in layers.items():
            on = layer.scales != 0
            own[f"{name}:on"] = on
            own[f"{name}:scales"] = layer.scales.detach()[on]
            self._store(name, layer.inputs.detach(), layer.outputs.detach(), layer.used | on)
        self.tasks[task.name] = own | snapshot(setup.task_specific)
        self.shared |= snapshot(setup.common)

    def _begin(self, weights: Tensors) -> None:
        settings = self.settings
        alphas = []
        for name, weight in weights.items():
            if weight.dim() > 2:
                alpha = weight.new_full((settings.conv_factors,), settings.conv_alpha)
            else:
                alpha = weight.new_full((settings.linear_factors,), settings.linear_alpha)
            alphas.append(alpha)
            inputs = nn.init.xavier_uniform_(weight.new_empty(len(alpha), weight[0].numel()))
            outputs = nn.init.xavier_uniform_(weight.new_empty(len(alpha), len(weight)))
            self._store(name, inputs, outputs, torch.zeros_like(alpha, dtype=torch.bool))
        priors = [(alpha / (alpha + 1)).cumprod(0) for alpha in alphas]
        self.memory["logits"] = clipped_logit(torch.cat(priors))
        self.memory["log_c"] = torch.cat(alphas).log()
        self.memory["log_d"] = torch.zeros_like(self.memory["log_c"])

    def _store(self, name: str, inputs: Tensor, outputs: Tensor, used: Tensor) -> None:
        self.shared[f"{name}:used"] = used
        for key, factors in ((f"{name}:inputs", inputs), (f"{name}:outputs", outputs)):
            self.shared[key] = factors[used]
            self.memory[key] = factors[~used]

    def _dictionary(self, name: str) -> Dictionary:
        used = self.shared[f"{name}:used"]
        rows = (~used).argsort(stable=True).argsort()  # where each factor is among the used and then the spare ones

        def in_order(key: str) -> Tensor:
            return torch.cat([self.shared[key], self.memory[key]])[rows]

        return Dictionary(in_order(f"{name}:inputs"), in_order(f"{name}:outputs"), used)

    def _fit(self, task: Task, setup: TaskSetup, layers: list[Dictionary]) -> None:
        """Train with sampled gates and then with thresholded ones, which the layers are left with."""
        settings = self.settings
        recipe = self.trainer.recipe
        sizes = [len(layer.used) for layer in layers]
        posterior = {key: self.memory[key].clone().requires_grad_() for key in ("logits", "log_c", "log_d")}
        logits, log_c, log_d = posterior.values()
        strengths = (_STRENGTH_DEVIATION * torch.randn_like(logits)).requires_grad_()
        cooling = logits.new_full((), settings.first_temperature)

        def gate(gates: Tensor) -> None:
            for layer, scales in zip(layers, (strengths * gates).split(sizes), strict=True):
                layer.scales = scales

        def free_energy(inputs: Tensor, labels: Tensor) -> Tensor:
            temperature = cooling.clamp(min=settings.last_temperature)
            cooling.mul_(_COOLING)
            y = (logits + uniform_like(logits).logit()) / temperature
            gate(y.sigmoid())
            loss = setup.loss(inputs, labels)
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

        def thresholded_loss(inputs: Tensor, labels: Tensor) -> Tensor:
            gate(hard_gates())
            return setup.loss(inputs, labels)

        def protect() -> None:
            for layer in layers:
                layer.protect()

        factors = [factor for layer in layers for factor in layer.parameters()]
        groups = [
            setup.others(),
            Group([*factors, log_c, log_d]),
            Group([logits, strengths], lr_scale=settings.gate_lr_scale),
        ]
        sampled = replace(recipe, epochs=recipe.epochs * (1 - settings.finetune_share))
        thresholded = replace(recipe, epochs=recipe.epochs * settings.finetune_share)
        self.trainer.fit(task, "sampled", groups, free_energy, sampled, protect)
        self.trainer.fit(task, "thresholded", groups, thresholded_loss, thresholded, protect)
        self.memory |= snapshot(posterior)
        gate(hard_gates().detach())
        if recipe.running_statistics == "measured":
            measure_statistics(setup.network, task.train)  # `fit` measured them with the gates of its last step
        else:  # even these must not remember the sampled gates, or their own start at 1, far above the variances
            update_bn([sample_inputs(self.trainer, task, _STATISTICS_SAMPLES)], setup.network)

    def assemble(self, own: Tensors) -> nn.Module:
        def weight(name: str, _: torch.Size) -> Tensor:
            rows = own[f"{name}:on"][self.shared[f"{name}:used"]]
            inputs = self.shared[f"{name}:inputs"][rows]
            outputs = self.shared[f"{name}:outputs"][rows]
            return (outputs.T * own[f"{name}:scales"]) @ inputs

        return with_weights(self.trainer, self.shared | own, weight)

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        ranks = {}
        for name, scales in with_role(own, "scales").items():
            full = min(self.shared[f"{name}:inputs"].shape[1], self.shared[f"{name}:outputs"].shape[1])
            ranks[name] = (min(len(scales), full), full)
        return ranks
