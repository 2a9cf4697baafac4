"""A base that no task has trained, so that no task's result depends on another's."""

import torch
from torch import Tensor, nn

from halrp.network import Network

_WINDOW = 0.19  # a window's standard deviation, as a share of the feature map's side


@torch.no_grad()
def _flattened_maps(network: Network, inputs: Tensor) -> dict[nn.Module, torch.Size]:
    """The linear layers that take the last feature map whole, each with that map's (channels, height, width)."""
    found: dict[nn.Module, torch.Size] = {}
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


@torch.no_grad()
def localise(network: Network, inputs: Tensor) -> None:
    """Give each unit that reads a feature map a random mix of its channels under a smooth window somewhere on it.

    Weights that are random at every position change their answer at the least shift, and cost LeNet 3 points.
    """
    maps = _flattened_maps(network, inputs)
    for _, module, slot in network.layers():
        if module in maps:
            weight, (channels, height, width) = getattr(module, slot), maps[module]
            rows, columns = (_windows(len(weight), side, weight.device) for side in (height, width))
            mixes = torch.randn(len(weight), channels, device=weight.device)
            local = torch.einsum("oc,oh,ow->ochw", mixes, rows, columns).flatten(1)
            weight.copy_(local * (weight.norm(dim=1, keepdim=True) / local.norm(dim=1, keepdim=True)))
