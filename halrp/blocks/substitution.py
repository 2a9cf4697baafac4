"""Make a network compute with something else in place of some of its weights, whatever modules hold them."""

from collections.abc import Mapping
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from halrp.network import Network


class WeightForm(nn.Module):
    """Stands in for a layer's weight while training: `forward(stored weight)` gives the one to compute with."""

    def linear(self, stored: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        """A plain linear layer's output. Override it where the weight need not be formed."""
        return F.linear(x, self(stored), bias)


def substitute(network: Network, forms: Mapping[str, WeightForm]) -> None:
    """`forms` is by weight name. A tied weight is replaced in every module that holds it."""
    by_id = {id(weight): forms[name] for name, weight in network.named_parameters() if name in forms}
    holders = [
        (module, slot, stored, type(module) is nn.Linear)
        for module in network.modules()
        for slot, stored in module.named_parameters(recurse=False, remove_duplicate=False)
        if id(stored) in by_id
    ]
    for module, slot, stored, is_plain_linear in holders:
        parametrize.register_parametrization(module, slot, by_id[id(stored)], unsafe=True)
        if is_plain_linear:
            module.forward = partial(by_id[id(stored)].linear, stored, module.bias)  # type: ignore[arg-type]
