"""HALRP's two phases: a free warm-up shows which change a task asks for, and fine-tuning trains what is kept of it."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from halrp.data.examples import Examples, Task
from halrp.errors import InputError
from halrp.lowrank.decomposition import Decomposition
from halrp.lowrank.perturbation import Perturbation, attach, factors_of
from halrp.lowrank.ranks import curvature
from halrp.network import Network, Tensors, snapshot
from halrp.settings import Recipe
from halrp.training.trainer import Group, Trainer


def check_warm_up(epochs: float, recipe: Recipe) -> None:
    if epochs >= recipe.epochs:
        raise InputError(f"warmup_epochs: {epochs:g} leaves none of the {recipe.epochs:g} epochs.")


class Phases:
    """One task on `base`. Call `warm_up`, choose ranks from its result, and give the truncations to `fine_tune`."""

    def __init__(self, trainer: Trainer, task: Task, base: Tensors, warmup_epochs: float) -> None:
        self.trainer = trainer
        self.task = task
        self.base = base
        self.warmup_epochs = warmup_epochs
        self.network: Network = trainer.new_network(task, base)

    def warm_up(
        self, examples: Examples, limit: int | None, whole_kernel: bool
    ) -> tuple[dict[str, Decomposition], Tensors]:
        """Train freely. By layer: how it then differs from the base, and its `curvature` on `limit` of `examples`."""
        network = self.network
        weights = network.weights()
        if not weights:
            raise InputError("The model has no trainable Linear or Conv2d layer to perturb.")
        trained = weights | network.task_specific()
        for name, parameter in network.named_parameters():  # embeddings and the like stay the base's
            parameter.requires_grad_(name in trained)
        recipe = replace(self.trainer.recipe, epochs=self.warmup_epochs)
        self._fit("warm-up", [Group(network.parameters())], recipe)

        hessian = curvature(network, examples, recipe.batch_size, limit)
        layers = {}
        with torch.no_grad():
            for name, module, _ in network.layers():
                layers[name] = Decomposition(weights[name], self.base[name], getattr(module, "groups", 1), whole_kernel)
        return layers, hessian

    def fine_tune(
        self, perturbations: Mapping[str, Perturbation], lr_scale: float, l1: float = 0.0, decay_scales: bool = False
    ) -> Tensors:
        """Train for the remaining epochs, and give the task's own tensors. A layer with no perturbation stays whole."""
        network = self.network
        task_specific = network.task_specific()
        whole = {name: weight for name, weight in network.weights().items() if name not in perturbations}
        network.load({name: self.base[name] for name in perturbations})
        attach(network, perturbations)

        changes = whole | factors_of(perturbations)
        recipe = self.trainer.recipe
        scales = [tensor for tensor in changes.values() if tensor.dim() == 1]
        matrices = [tensor for tensor in changes.values() if tensor.dim() > 1]
        groups = [
            Group(task_specific.values()),
            Group(scales, recipe.weight_decay if decay_scales else 0.0),
            Group(matrices, recipe.weight_decay, l1),
        ]
        remaining = replace(recipe, epochs=recipe.epochs - self.warmup_epochs, lr=recipe.lr * lr_scale)
        self._fit("fine-tune", groups, remaining)
        return snapshot(task_specific | changes)

    def _fit(self, phase: str, groups: list[Group], recipe: Recipe) -> None:
        self.trainer.fit(self.task, phase, groups, self.trainer.cross_entropy(self.network), recipe)
