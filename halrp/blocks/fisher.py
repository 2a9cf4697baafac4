"""The diagonal of the Fisher information, from one gradient per example."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.kernels.products import is_plain_linear
from halrp.network import Network, Tensors

_BATCH = 16  # examples that go together through a network that normalises by the statistics of its batch


@dataclass
class _Call:
    """One call of a linear layer. `gradient` is its output's, once a backward pass has reached it."""

    input: Tensor
    gradient: Tensor | None = None

    def keep_gradient(self, gradient: Tensor) -> None:
        self.gradient = gradient


@contextmanager
def _linear_calls(network: Network) -> Iterator[dict[str, list[_Call]]]:
    """By weight name, the calls of each plain linear layer."""
    calls: dict[str, list[_Call]] = defaultdict(list)

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        call = _Call(inputs[0].detach().clone())
        calls[name].append(call)
        if output.requires_grad:
            output.register_hook(call.keep_gradient)

    with ExitStack() as hooks:
        for name, module, slot in network.layers():
            if is_plain_linear(type(module)) and slot == "weight" and getattr(module.bias, "requires_grad", False):
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        yield calls


def _outer_products(network: Network, example: Tensor, parameters: list[Tensor]) -> list[str]:
    """The weights whose gradient for one example is the outer product of two vectors."""
    with _linear_calls(network) as calls:
        network.gradients(network(example).sum(), parameters)
    names = []
    for name, (call, *later_calls) in calls.items():
        takes_one_vector = call.input[..., 0].numel() == 1
        if takes_one_vector and not later_calls and call.gradient is not None:
            names.append(name)
    return names


def _couples_examples(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.running_mean is None


@torch.enable_grad()
def diagonal_fisher(network: Network, inputs: Tensor) -> Tensors:
    """For each trainable tensor of the body, the mean of (∂ log p(y | x))², with y drawn from the network's p.

    `network` is in evaluation mode. The squares of a linear layer's gradients are summed by one matrix product,
    so the largest gradients are never formed.
    """
    body: Tensors = {name: value for name, value in network.body.named_parameters("body") if value.requires_grad}
    if not body:
        return {}
    coupled = any(_couples_examples(module) for module in network.modules())
    outer = [] if coupled else _outer_products(network, inputs[:1], list(body.values()))
    totals = {name: torch.zeros_like(value) for name, value in body.items()}
    direct = [value for name, value in body.items() if name not in outer]
    direct_totals = [total for name, total in totals.items() if name not in outer]
    batches = max(1, len(inputs) // _BATCH) if coupled else len(inputs)
    with ExitStack() as stack:
        calls = stack.enter_context(_linear_calls(network)) if outer else {}
        for batch in inputs.tensor_split(batches):
            logits = network(batch)
            labels = torch.multinomial(logits.detach().softmax(1), 1)[:, 0]
            for loss in F.cross_entropy(logits, labels, reduction="none"):
                gradients = list(network.gradients(loss, direct, retain_graph=True))
                torch._foreach_addcmul_(direct_totals, gradients, gradients)
            for name in calls.keys() - outer:
                calls[name].clear()
    for name in outer:
        reached = [(call.input, call.gradient) for call in calls[name] if call.gradient is not None]
        x, gradient = (torch.stack(side).flatten(1) for side in zip(*reached, strict=True))
        totals[name] = gradient.square().T @ x.square()
    return {name: total / len(inputs) for name, total in totals.items()}
