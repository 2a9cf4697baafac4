"""Make a network compute with something else in place of some of its weights, whatever modules hold them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from halrp.kernels.products import is_plain_linear, linear
from halrp.network import Network

# By (class, attribute). A class per module, as torch's `parametrize` makes, would keep the module alive in a cycle.
_CLASSES: dict[tuple[type, str], type] = {}


class WeightForm(nn.Module):
    """Stands in for a layer's weight while training: `forward(stored weight)` gives the one to compute with."""

    def linear(self, stored: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        """A plain linear layer's output. Override it where the weight need not be formed."""
        return linear(x, self(stored), bias)


def _formed(slot: str, module: Any) -> Tensor:
    return module.weight_forms[slot](module._parameters[slot])


def _linear(module: Any, input: Tensor) -> Tensor:
    return module.weight_forms["weight"].linear(module._parameters["weight"], module.bias, input)


def _with_form(kind: type, slot: str) -> type:
    if (kind, slot) in _CLASSES:
        return _CLASSES[kind, slot]
    members: dict[str, Any] = {slot: property(partial(_formed, slot))}
    if is_plain_linear(kind) and slot == "weight":
        members["forward"] = _linear
    subclass = type(kind.__name__, (kind,), members)
    _CLASSES[kind, slot] = subclass
    return subclass


def substitute(network: Network, forms: Mapping[str, WeightForm]) -> None:
    """`forms` is by weight name. A tied weight is replaced in every module that holds it.

    The network keeps its tensors and their names, and those of the forms do not become part of it.
    """
    by_id = {id(weight): forms[name] for name, weight in network.named_parameters() if name in forms}
    for module in network.modules():
        for slot, stored in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if id(stored) in by_id:
                vars(module).setdefault("weight_forms", {})[slot] = by_id[id(stored)]
                module.__class__ = _with_form(type(module), slot)
