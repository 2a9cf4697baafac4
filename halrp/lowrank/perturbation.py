"""A task's change to a frozen base weight: W = diag(r) · base · diag(s) + U Vᵀ."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from halrp.blocks.substitution import WeightForm, substitute
from halrp.kernels.packed import Packed, gains_from_packing
from halrp.kernels.products import linear
from halrp.network import Network, Tensors, plain, split_role

FACTORS = ("r", "s", "u", "v")


def grouped(weight: Tensor, groups: int) -> Tensor:
    """A weight as (group, output, input, kernel position)."""
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def effective_weight(base: Tensor, r: Tensor, s: Tensor, u: Tensor | None = None, v: Tensor | None = None) -> Tensor:
    """`r` has an entry per output and `s` one per input channel.

    `v` has a row per kernel entry, or one per input channel, and then U Vᵀ is added at every kernel position.
    Or `v` has a row per kernel position, and `u` is (output, input, 1, rank).
    """
    groups = len(s) // base.shape[1]
    scales = r.view(groups, -1, 1) * s.view(groups, 1, -1)
    if u is None or v is None:
        return (grouped(base, groups) * scales[..., None]).view_as(base)
    residual = (u @ v.T).view(*base.shape[:2], -1)
    return torch.addcmul(grouped(residual, groups), grouped(base, groups), scales[..., None]).view_as(base)


class Perturbation(WeightForm):
    """The trainable factors of one layer. Without `u` and `v` it only scales."""

    def __init__(self, r: Tensor, s: Tensor, u: Tensor | None = None, v: Tensor | None = None) -> None:
        super().__init__()
        self.r = nn.Parameter(r)
        self.s = nn.Parameter(s)
        self.u = None if u is None else nn.Parameter(u.contiguous())
        self.v = None if v is None else nn.Parameter(v.contiguous())
        # The base stays as it is while a perturbation trains, so one cast or one packing serves all steps.
        self._rounded: Tensor | None = None
        self._packed: Packed | None = None

    def forward(self, base: Tensor) -> Tensor:
        return effective_weight(base, self.r, self.s, self.u, self.v)

    def linear(self, base: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        """A linear layer. Left factored it forms no gradient of the base's size, which is mostly cheaper."""
        rows = x.numel() // x.shape[-1]
        rank = 0 if self.u is None else self.u.shape[1]
        if 3 * rank * sum(base.shape) * rows > (rows + 3 * rank) * base.numel():
            return linear(x, self(base), bias)
        scaled = self._through(base, x * self.s)
        if self.u is None or self.v is None:
            return scaled * self.r if bias is None else torch.addcmul(bias, scaled, self.r)
        return torch.addcmul(linear(linear(x, self.v.T), self.u, bias), scaled, self.r)

    def _through(self, base: Tensor, x: Tensor) -> Tensor:
        if not gains_from_packing(x, base):
            return linear(x, self._as_autocast_would(base))
        if self._packed is None:
            self._packed = Packed(base, len(x))
        return self._packed.linear(x)

    def _as_autocast_would(self, base: Tensor) -> Tensor:
        if base.requires_grad or base.is_meta or not torch.is_autocast_enabled(base.device.type):
            return base
        if self._rounded is None:
            self._rounded = base.to(torch.get_autocast_dtype(base.device.type))
        return self._rounded


def attach(network: Network, perturbations: Mapping[str, Perturbation]) -> None:
    """Freeze the named weights of `network` and make it compute with their perturbed form."""
    for name, weight in network.weights().items():
        weight.requires_grad_(name not in perturbations)
    substitute(network, perturbations)


def factors_of(perturbations: Mapping[str, Perturbation]) -> Tensors:
    """Their tensors as `<weight name>:r`, `:s`, `:u` and `:v`."""
    return {f"{name}:{key}": value for name, each in perturbations.items() for key, value in each.named_parameters()}


def by_layer(own: Tensors) -> dict[str, Tensors]:
    """The reverse of `factors_of`: by weight name, its factors by their letters."""
    layers: dict[str, Tensors] = {}
    for key, tensor in own.items():
        name, letter = split_role(key)
        if letter in FACTORS:
            layers.setdefault(name, {})[letter] = tensor
    return layers


def merge(base: Tensors, own: Tensors) -> Tensors:
    """The tensors of an ordinary network, from the base's and a task's own, factors included."""
    tensors = base | plain(own)
    for name, factors in by_layer(own).items():
        if "r" in factors:
            tensors[name] = effective_weight(base[name], **factors)
        else:
            tensors[name] = torch.addmm(base[name].flatten(1), factors["u"], factors["v"].T).view_as(base[name])
    return tensors


def ranks_of(own: Tensors) -> dict[str, tuple[int, int]]:
    """(rank, full rank) of each layer that has `u` and `v`."""
    ranks = {}
    for name, factors in by_layer(own).items():
        if "u" in factors:
            outputs = factors["u"].shape[:-1].numel()
            inputs, rank = factors["v"].shape
            ranks[name] = rank, min(outputs, inputs)
    return ranks
