"""A task's change to a frozen weight with no scales, W = base + U Vᵀ. It is a LoRA, and exports as one."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.blocks.substitution import WeightForm
from halrp.errors import InputError
from halrp.kernels.products import linear
from halrp.lowrank.perturbation import by_layer
from halrp.network import Tensors, snapshot, split_head

_COLUMNS = 8


class LowRank(WeightForm):
    """U starts at zero. The change is `gain` times U Vᵀ, so that one learning rate suits weights of any size."""

    def __init__(self, outputs: int, v: Tensor, gain: float) -> None:
        super().__init__()
        self.rank = v.shape[1]
        # oneDNN keeps a kernel for each shape, 90 MB in all for a small ViT's ranks. A column that is zero in both
        # factors gets no gradient, so padding changes nothing else.
        padded = F.pad(v, (0, -self.rank % _COLUMNS))
        self.u = nn.Parameter(v.new_zeros(outputs, padded.shape[1]))
        self.v = nn.Parameter(padded.contiguous())
        self.gain = gain

    def forward(self, base: Tensor) -> Tensor:
        return base + (self.gain * self.u @ self.v.T).view_as(base).to(base.dtype)

    def linear(self, base: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        output = linear(rows, base, bias)
        output.addmm_(rows @ self.v, self.u.T.to(output.dtype), alpha=self.gain)
        return output.view(*x.shape[:-1], len(base))


def stored(forms: Mapping[str, LowRank]) -> Tensors:
    """Their tensors as `<weight name>:u` and `:v`, with the gain in U."""
    tensors = {}
    for name, form in forms.items():
        tensors[f"{name}:u"] = form.gain * form.u[:, : form.rank]
        tensors[f"{name}:v"] = form.v[:, : form.rank]
    return snapshot(tensors)


def lora_factors(own: Tensors) -> dict[str, tuple[Tensor, Tensor]]:
    """(U, V) by weight name, for a task that has nothing else but its head."""
    layers = by_layer(own)
    if len(split_head(own)[0]) != 2 * len(layers) or any(set(each) != {"u", "v"} for each in layers.values()):
        raise InputError(
            "This task has scales, biases or norm layers of its own, which a LoRA cannot hold. "
            "Export it as onnx or torch, or learn it again on a pretrained base."
        )
    return {name: (factors["u"], factors["v"]) for name, factors in layers.items()}


def summed(tasks: list[Tensors], weight: float) -> Tensors:
    """The factors of the sum of these tasks' changes, each times `weight`."""
    factors: dict[str, list[Tensor]] = {}
    for own in tasks:
        for name, (u, v) in lora_factors(own).items():
            factors.setdefault(f"{name}:u", []).append(weight * u)
            factors.setdefault(f"{name}:v", []).append(v)
    return {key: torch.cat(each, 1) for key, each in factors.items()}
