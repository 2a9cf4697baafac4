"""Leave a network's buffers, after a phase of training, as its final weights need them."""

import math

import torch
from torch import nn

from halrp.data.examples import Examples
from halrp.errors import InputError
from halrp.network import Network

_EXAMPLES = 1024
_BATCH = 128


@torch.no_grad()
def measure_statistics(network: Network, examples: Examples, most: int = _EXAMPLES) -> None:
    """Replace the running means and variances, which trail the weights, by those of a sample without augmentation.

    The sample has `most` examples, but no fewer than a batch and no more than the default.
    """
    norms = [module for module in network.modules() if isinstance(module, nn.modules.batchnorm._NormBase)]
    momenta = {norm: norm.momentum for norm in norms if norm.training and norm.running_mean is not None}
    if not momenta:
        return
    modes = {module: module.training for module in network.modules()}
    for module in modes:  # dropout is off, as it will be when they are used
        module.training = module in momenta
    rows = torch.randperm(len(examples), device=examples.labels.device)[: min(max(most, _BATCH), _EXAMPLES)]
    for count, batch in enumerate(rows.tensor_split(math.ceil(len(rows) / _BATCH)), start=1):
        for norm in momenta:
            norm.momentum = 1 / count
        network.features(examples.batch(batch)[0])
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    for module, mode in modes.items():
        module.training = mode


class BufferWatch:
    """Made before a phase. Methods hold on to a network's buffers, and store only those that training moves."""

    def __init__(self, network: Network) -> None:
        self.body = network.body
        self.buffers = dict(network.body.named_buffers())
        constants = network.traits.constants & self.buffers.keys()
        self.constants = {name: self.buffers[name].clone() for name in constants}

    @torch.no_grad()
    def settle(self) -> None:
        """Put what the body assigned to a buffer's name into the buffer itself."""
        for name, buffer in self.buffers.items():
            latest = self.body.get_buffer(name)
            if latest is not buffer:
                path, _, attribute = name.rpartition(".")
                setattr(self.body.get_submodule(path), attribute, buffer.copy_(latest))
        for name, value in self.constants.items():
            if not torch.allclose(self.buffers[name], value, rtol=0, atol=0, equal_nan=True):
                raise InputError(
                    f"The model's {name} changed in training, though not in its first step, so it was taken for a "
                    "constant and would be lost. Update it in every step."
                )
