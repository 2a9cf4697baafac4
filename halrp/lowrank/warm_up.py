"""Train a copy of the base freely for a short while, to see which change a task asks for."""

from dataclasses import replace

import torch

from halrp.data.examples import Examples, Task
from halrp.errors import InputError
from halrp.lowrank.decomposition import Decomposition
from halrp.lowrank.ranks import curvature
from halrp.network import Network, Tensors
from halrp.settings import Recipe
from halrp.training.trainer import Group, Trainer


def check_warm_up(epochs: float, recipe: Recipe) -> None:
    if epochs >= recipe.epochs:
        raise InputError(f"warmup_epochs: {epochs:g} leaves none of the {recipe.epochs:g} epochs.")


def warm_up(trainer: Trainer, task: Task, network: Network, epochs: float) -> None:
    weights, task_specific = network.weights(), network.task_specific()
    if not weights:
        raise InputError("The model has no trainable Linear or Conv2d layer to perturb.")
    for name, parameter in network.named_parameters():  # embeddings and the like stay the base's
        parameter.requires_grad_(name in weights or name in task_specific)
    recipe = replace(trainer.recipe, epochs=epochs)
    trainer.fit(task, "warm-up", [Group(network.parameters())], trainer.cross_entropy(network), recipe)


def decompose(
    network: Network, base: Tensors, examples: Examples, batch_size: int, limit: int | None, whole_kernel: bool
) -> tuple[dict[str, Decomposition], Tensors]:
    """By layer: how the warmed-up `network` differs from `base`, and its `curvature` on `limit` of the examples."""
    hessian = curvature(network, examples, batch_size, limit)
    with torch.no_grad():
        layers = {
            name: Decomposition(getattr(module, slot), base[name], getattr(module, "groups", 1), whole_kernel)
            for name, module, slot in network.layers()
        }
    return layers, hessian
