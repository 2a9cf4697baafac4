"""A body with one task's head, and the roles of its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

from halrp.errors import InputError

Tensors = dict[str, Tensor]

NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_WEIGHTS = ("weight", "in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")
_UNDER_HOOKS = ("weight_v", "weight_orig")  # where `weight_norm`, `spectral_norm` and `prune` keep a layer's weight


@dataclass(frozen=True)
class Traits:
    """What a body has shown about itself. Names are those within the body."""

    layout: torch.memory_format = torch.contiguous_format
    constants: frozenset[str] = frozenset()  # buffers that training leaves as they are
    frozen: tuple[str, ...] = ()  # modules whose statistics must not move, since the user froze their parameters
    reentrant: bool = False  # it has reentrant checkpoints


class Network(nn.Module):
    """Its tensors are named `body.*`, `head.weight` and `head.bias`."""

    def __init__(self, body: nn.Module, head: nn.Module, traits: Traits) -> None:
        super().__init__()
        self.body = body
        self.head = head
        self.traits = traits

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.traits.frozen:
            self.body.get_submodule(name).training = False
        return self

    def features(self, inputs: Tensor) -> Tensor:
        if inputs.dim() == 4:
            inputs = inputs.to(memory_format=self.traits.layout)
        if self.traits.reentrant and torch.is_grad_enabled() and not inputs.requires_grad:
            # Such a checkpoint gives its layers no gradient unless its input needs one.
            inputs = inputs.detach().requires_grad_().clone()
        output = self.body(inputs)
        features = getattr(output, "pooler_output", output)  # as Hugging Face's models return theirs
        if not isinstance(features, Tensor):
            raise InputError(f"The model must return a tensor of features, not {type(output).__name__}.")
        if features.shape[:1] != inputs.shape[:1]:
            raise InputError(
                f"The model must return a row per input, but gave {tuple(features.shape)} for {len(inputs)}."
            )
        return features.flatten(1) if features.dim() > 1 else features[:, None]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.features(inputs))

    def gradients(self, loss: Tensor, tensors: Sequence[Tensor], retain_graph: bool = False) -> Sequence[Tensor]:
        """Of `loss`, with zeros for the tensors that it does not depend on."""
        if not self.traits.reentrant:
            return torch.autograd.grad(loss, tensors, retain_graph=retain_graph, materialize_grads=True)
        self.zero_grad()
        loss.backward(retain_graph=retain_graph)
        found = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in tensors]
        self.zero_grad()
        return found

    def layers(self) -> list[tuple[str, nn.Module, str]]:
        """(tensor name, module, attribute) for each trainable linear, attention or convolution weight of the body.

        Where a weight is computed from another tensor, as under `weight_norm`, it is that tensor.
        """
        names = {id(parameter): name for name, parameter in self.named_parameters() if parameter.requires_grad}
        found = []
        for layer in self.body.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.MultiheadAttention):
                for module, slot, weight in _stored_weights(layer):
                    if id(weight) in names:
                        found.append((names[id(weight)], module, slot))
        return found

    def weights(self) -> Tensors:
        """The parameters of `layers`, by name."""
        return {name: dict(module.named_parameters(recurse=False))[slot] for name, module, slot in self.layers()}

    def task_specific(self) -> Tensors:
        """The small tensors that a task can own outright: biases, norm layers, statistics and the head."""
        norms = [module for module in self.modules() if isinstance(module, NORMS)]
        in_norms = {id(parameter) for module in norms for parameter in module.parameters()}
        found = {}
        for name, tensor in self.tensors().items():
            if isinstance(tensor, nn.Parameter):
                is_small = tensor.dim() <= 1 or id(tensor) in in_norms or name.startswith("head.")
                is_own = tensor.requires_grad and is_small
            else:
                is_own = name.removeprefix("body.") not in self.traits.constants
            if is_own:
                found[name] = tensor
        return found

    def tensors(self) -> Tensors:
        """The live parameters and persistent buffers, each once."""
        seen: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            if isinstance(tensor, Tensor):
                seen.setdefault(id(tensor), (name, tensor))
        return dict(seen.values())

    @torch.no_grad()
    def load(self, values: Mapping[str, Tensor]) -> None:
        """Copy `values` into the tensors of the same names; the others stay as they are."""
        own = self.tensors()
        check_fit(own, values)
        for name, value in values.items():
            own[name].copy_(value)


def _stored_weights(layer: nn.Module) -> list[tuple[nn.Module, str, Tensor]]:
    own = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
    found: list[tuple[nn.Module, str, Tensor]] = []
    for slot in (*_WEIGHTS, *_UNDER_HOOKS):
        if slot in own:
            found.append((layer, slot, own[slot]))
    for name, holder in getattr(layer, "parametrizations", {}).items():
        if name in _WEIGHTS and isinstance(holder, ParametrizationList):
            # Of several originals the largest is the weight's direction, and the others are its lengths.
            slot, original = max(
                reversed(list(holder.named_parameters(recurse=False))), key=lambda item: item[1].numel()
            )
            if original.dim() in (2, 4):
                found.append((holder, slot, original))
    return found


def check_fit(own: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        if name not in own or own[name].shape != value.shape:
            raise InputError(f"The stored tensor {name} {tuple(value.shape)} does not fit this model.")


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
    """Copies that no optimiser or graph refers to."""
    return {name: tensor.detach().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}


def split_head(tensors: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
    """(body, head)"""
    head = {name: tensor for name, tensor in tensors.items() if name.startswith("head.")}
    return {name: tensor for name, tensor in tensors.items() if name not in head}, head


def split_role(key: str) -> tuple[str, str]:
    """A method stores what stands for a weight as `<weight name>:<role>`. A network's own tensor has the role ""."""
    name, _, role = key.partition(":")
    return name, role


def with_role(tensors: Mapping[str, Tensor], role: str) -> Tensors:
    """Those of one role, by their weight's name."""
    found = {}
    for key, tensor in tensors.items():
        name, its_role = split_role(key)
        if its_role == role:
            found[name] = tensor
    return found


def plain(tensors: Mapping[str, Tensor]) -> Tensors:
    """Those that a network has."""
    return with_role(tensors, "")
