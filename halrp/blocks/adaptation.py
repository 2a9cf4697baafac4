"""Setting a network up for one task: which tensors are the task's own, which train, and what stands in for a weight."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn

from halrp.data.examples import Task
from halrp.errors import InputError
from halrp.network import NORMS, Network, Tensors, plain, split_role
from halrp.training.trainer import Group, Trainer


def statistics(trainer: Trainer, tensors: Tensors) -> Tensors:
    """Among `tensors`, the body's buffers that training moves: the running statistics of its norm layers, mostly."""
    own = trainer.headless().task_specific()
    return {name: tensors[name] for name in own if name in tensors and not isinstance(own[name], nn.Parameter)}


def norms_and_head(network: Network) -> Tensors:
    """`network.task_specific()` without the biases of linear and convolution layers."""
    owners = [module for module in network.modules() if isinstance(module, NORMS) or module is network.head]
    wanted = {id(parameter) for module in owners for parameter in module.parameters()}
    own = network.task_specific()
    return {name: each for name, each in own.items() if id(each) in wanted or not isinstance(each, nn.Parameter)}


def train_only(network: Network, names: Collection[str]) -> None:
    """Freeze every other parameter, so that no gradient is formed for it."""
    for name, parameter in network.named_parameters():
        if name not in names:
            parameter.requires_grad_(False)


class TaskSetup:
    """A new network for a method that builds the `weights` itself and gives each task its `task_specific` tensors.

    Whatever else the body has (embeddings, say) is `common`: the first task trains it, and `shared` then keeps it.
    """

    def __init__(self, trainer: Trainer, task: Task, shared: Tensors) -> None:
        self.network = trainer.new_network(task)
        self.network.load(plain(shared))
        self.weights = self.network.weights()
        self.task_specific = self.network.task_specific()
        if not self.weights:
            raise InputError("The model has no trainable Linear or Conv2d layer.")
        taken = self.weights | self.task_specific
        self.common = {name: tensor for name, tensor in self.network.tensors().items() if name not in taken}
        if shared:
            train_only(self.network, taken)
        self.loss = trainer.cross_entropy(self.network)

    def others(self) -> Group:
        """All that trains beside the weights."""
        return Group([*self.task_specific.values(), *self.common.values()])


@torch.no_grad()
def with_weights(trainer: Trainer, tensors: Tensors, weight: Callable[[str, torch.Size], Tensor]) -> Network:
    """The ordinary network that has the plain ones of `tensors`, and `weight(name, shape)` for each that has a role.

    What is stored decides which layers those are, and not which of the model's are frozen now.
    """
    built = {name for name, role in map(split_role, tensors) if role}
    shapes = {name: tensor.shape for name, tensor in trainer.headless().tensors().items() if name in built}
    weights = {name: weight(name, shape).reshape(shape) for name, shape in shapes.items()}
    return trainer.network(plain(tensors) | weights)
