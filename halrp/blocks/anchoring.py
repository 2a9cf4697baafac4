"""A quadratic pull of parameters towards fixed values, added straight to their gradients."""

from collections.abc import Callable

import torch

from halrp.network import Tensors


def pull(
    parameters: Tensors, anchors: Tensors, strength: float, importance: Tensors | None = None
) -> Callable[[], None]:
    """A `before_update` for the penalty strength · Σ importance · (parameter − anchor)²."""

    def add_gradient() -> None:
        reached = {name: value.grad for name, value in parameters.items() if value.grad is not None}
        if not reached:
            return
        gradients = list(reached.values())
        offsets = torch._foreach_sub([parameters[name] for name in reached], [anchors[name] for name in reached])
        if importance is None:
            torch._foreach_add_(gradients, offsets, alpha=2 * strength)
        else:
            torch._foreach_addcmul_(gradients, offsets, [importance[name] for name in reached], value=2 * strength)

    return add_gradient
