"""The diagonal of the Fisher information, from one gradient per example."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.network import Network, Tensors

_BATCH = 16  # examples that go together through a network that normalises by the statistics of its batch


@contextmanager
def _linear_traffic(network: Network) -> Iterator[dict[str, list[list[Tensor]]]]:
    """By weight name, [input, gradient of the output] for each call of a plain linear layer."""
    calls: dict[str, list[list[Tensor]]] = defaultdict(list)

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[name].append(call := [inputs[0].detach().clone()])
        output.register_hook(call.append)

    with ExitStack() as hooks:
        for name, module, _ in network.layers():
            if type(module) is nn.Linear and module.bias is not None and module.bias.requires_grad:
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        yield calls


def _outer_products(network: Network, example: Tensor) -> list[str]:
    """The weights whose gradient for one example is the outer product of two vectors."""
    with _linear_traffic(network) as calls:
        network(example).sum().backward()
    network.zero_grad()
    return [
        name for name, (call, *more) in calls.items() if not more and len(call) == 2 and call[0][..., 0].numel() == 1
    ]


@torch.enable_grad()
def diagonal_fisher(network: Network, inputs: Tensor) -> Tensors:
    """For each trainable tensor of the body, the mean of (∂ log p(y | x))², with y drawn from the network's p.

    `network` is in evaluation mode. The squares of a linear layer's gradients are summed by one matrix product,
    so the largest gradients are never formed.
    """
    body = {name: value for name, value in network.body.named_parameters("body") if value.requires_grad}
    coupled = any(isinstance(m, nn.modules.batchnorm._BatchNorm) and m.running_mean is None for m in network.modules())
    outer = [] if coupled else _outer_products(network, inputs[:1])
    totals = {name: torch.zeros_like(value) for name, value in body.items()}
    if not (direct := [name for name in body if name not in outer]):
        return totals
    with ExitStack() as stack:
        calls = stack.enter_context(_linear_traffic(network)) if outer else {}
        for batch in inputs.tensor_split(max(1, len(inputs) // _BATCH) if coupled else len(inputs)):
            logits = network(batch)
            labels = torch.multinomial(logits.detach().softmax(1), 1)[:, 0]
            for loss in F.cross_entropy(logits, labels, reduction="none"):
                found = torch.autograd.grad(loss, [body[n] for n in direct], retain_graph=True, materialize_grads=True)
                torch._foreach_addcmul_([totals[name] for name in direct], found, found)
            for name in calls.keys() - outer:
                calls[name].clear()
    for name in outer:
        x, gradient = (torch.stack(side).flatten(1) for side in zip(*calls[name], strict=True))
        totals[name] = gradient.square().T @ x.square()
    return {name: total / len(inputs) for name, total in totals.items()}
