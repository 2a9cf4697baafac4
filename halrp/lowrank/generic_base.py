"""A base that no task has trained, so that no task's result depends on another's."""

import copy

import torch
from torch import Tensor, nn

from halrp.network import Network, Tensors, snapshot
from halrp.training.trainer import Trainer

_WINDOW = 0.19  # a window's standard deviation, as a share of the feature map's side
_SMALL_KERNELS = 0.01  # of the body's parameters


@torch.no_grad()
def _flattened_maps(trainer: Trainer, network: Network) -> dict[nn.Linear, torch.Size]:
    """The linear layers that take the last feature map whole, each with that map's (channels, height, width)."""
    found: dict[nn.Linear, torch.Size] = {}
    inputs = torch.zeros(2, *trainer.shape, device=trainer.device)
    maps = [inputs.shape[1:]] if inputs.dim() == 4 else []

    def watch(module: nn.Module, _: object, output: object) -> None:
        if isinstance(module, nn.Linear):
            if maps and maps[-1].numel() == module.in_features:
                found[module] = maps[-1]
            maps.clear()
        elif isinstance(output, Tensor) and output.dim() == 4:
            maps.append(output.shape[1:])

    handles = [module.register_forward_hook(watch) for module in network.body.modules()]
    network.eval().features(inputs)
    for handle in handles:
        handle.remove()
    return found


def _windows(count: int, side: int, device: torch.device) -> Tensor:
    distance = (torch.arange(side, device=device) + 0.5) / side - torch.rand(count, 1, device=device)
    return (-0.5 * (distance / _WINDOW).square()).exp()


def suits_generic_base(trainer: Trainer) -> bool:
    """Whether the model is built like LeNet: convolutions that a task can afford whole, under a large linear layer."""
    parameters = list(trainer.template.parameters())
    body = sum(each.numel() for each in parameters)
    kernels = sum(each.numel() for each in parameters if each.dim() == 4)
    readers = sum(layer.weight.numel() for layer in _flattened_maps(trainer, trainer.headless()))
    return 0 < kernels <= _SMALL_KERNELS * body and readers > body / 2


@torch.no_grad()
def generic_body(trainer: Trainer) -> Tensors:
    """The untrained body, in which each unit that reads a feature map mixes its channels under a smooth window.

    Weights that are random at every position change their answer at the least shift, and cost LeNet 3 points.
    """
    network = copy.deepcopy(trainer.headless())
    with trainer.seeded(None, "generic base"):
        for layer, (channels, height, width) in _flattened_maps(trainer, network).items():
            weight = layer.weight
            if weight.requires_grad:
                rows = _windows(len(weight), height, weight.device)
                columns = _windows(len(weight), width, weight.device)
                mixes = torch.randn(len(weight), channels, device=weight.device)
                local = torch.einsum("oc,oh,ow->ochw", mixes, rows, columns).flatten(1)
                weight.copy_(local * (weight.norm(dim=1, keepdim=True) / local.norm(dim=1, keepdim=True)))
    return snapshot(network.tensors())
