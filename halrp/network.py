"""A body with one task's head, and the roles of its tensors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from halrp.errors import InputError

Tensors = dict[str, Tensor]

NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


class Network(nn.Module):
    """Its tensors are named `body.*`, `head.weight` and `head.bias`."""

    def __init__(self, body: nn.Module, head: nn.Module, layout: torch.memory_format) -> None:
        super().__init__()
        self.body, self.head, self.layout = body, head, layout

    def features(self, inputs: Tensor) -> Tensor:
        if inputs.dim() == 4:
            inputs = inputs.to(memory_format=self.layout)
        output = self.body(inputs)
        features = getattr(output, "pooler_output", output)  # as Hugging Face's models return theirs
        if not isinstance(features, Tensor):
            raise InputError(f"The model must return a tensor of features, not {type(output).__name__}.")
        return features.flatten(1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.features(inputs))

    def layers(self) -> list[tuple[str, nn.Module, str]]:
        """(tensor name, module, attribute) for each trainable linear, attention or convolution weight of the body."""
        names = {id(parameter): name for name, parameter in self.named_parameters() if parameter.requires_grad}
        found: list[tuple[str, nn.Module, str]] = []
        for module in self.body.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.MultiheadAttention):
                own = dict(module.named_parameters(recurse=False))
                slots = [slot for slot in ("weight", *_ATTENTION_WEIGHTS) if id(own.get(slot)) in names]
                found += [(names[id(own[slot])], module, slot) for slot in slots]
        return found

    def weights(self) -> Tensors:
        """The parameters of `layers`, by name."""
        return {name: getattr(module, slot) for name, module, slot in self.layers()}

    def task_specific(self) -> Tensors:
        """The small tensors that a task can own outright: biases, norm layers, buffers and the head."""
        in_norms = {id(p) for module in self.modules() if isinstance(module, NORMS) for p in module.parameters()}
        return {
            name: tensor
            for name, tensor in self.tensors().items()
            if not isinstance(tensor, nn.Parameter)
            or (tensor.requires_grad and (tensor.dim() <= 1 or id(tensor) in in_norms or name.startswith("head.")))
        }

    def tensors(self) -> Tensors:
        """The live parameters and persistent buffers, each once."""
        seen: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            seen.setdefault(id(tensor), (name, tensor))
        return dict(seen.values())

    @torch.no_grad()
    def load(self, values: Mapping[str, Tensor]) -> None:
        """Copy `values` into the tensors of the same names; the others stay as they are."""
        own = self.tensors()
        for name, value in values.items():
            if name not in own or own[name].shape != value.shape:
                raise InputError(f"The stored tensor {name} {tuple(value.shape)} does not fit this model.")
            own[name].copy_(value)


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
    """Copies that no optimiser or graph refers to."""
    return {name: tensor.detach().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}


def split_head(tensors: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
    """(body, head)"""
    head = {name: tensor for name, tensor in tensors.items() if name.startswith("head.")}
    return {name: tensor for name, tensor in tensors.items() if name not in head}, head
