"""Hessian-aware rank selection across layers."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.data.examples import Examples
from halrp.network import Network, Tensors


@torch.enable_grad()
def curvature(network: Network, examples: Examples, batch_size: int, limit: int | None = None) -> Tensors:
    """Each weight's squared gradient norm, which stands for its Hessian, in evaluation mode.

    It is a mean over random batches of the examples, or of `limit` of them.
    """
    weights = network.weights()
    was_training = network.training
    totals = {name: weight.new_zeros(()) for name, weight in weights.items()}
    network.eval()
    chosen = torch.randperm(len(examples), device=examples.labels.device)[:limit]
    for inputs, labels in map(examples.batch, chosen.split(batch_size)):
        loss = F.cross_entropy(network(inputs), labels)
        gradients = network.gradients(loss, list(weights.values()))
        for total, gradient in zip(totals.values(), gradients, strict=True):
            total.add_(gradient.square().sum(), alpha=len(labels) / len(chosen))
    network.train(was_training)
    return totals


def select_ranks(importance: Mapping[str, Tensor], alpha: float, max_rank: int) -> dict[str, int]:
    """Keep the fewest values, over all layers, that hold `alpha` of the total; then 1 to `max_rank` in each."""
    values = torch.cat(list(importance.values())).cpu().double()
    layer = torch.repeat_interleave(torch.tensor([len(each) for each in importance.values()]))
    ordered, order = values.sort(descending=True, stable=True)
    running = ordered.cumsum(0)
    kept = len(values) if alpha == 1 else int(torch.searchsorted(running, alpha * running[-1])) + 1
    counts = torch.bincount(layer[order[:kept]], minlength=len(importance))
    return dict(zip(importance, counts.clamp(1, max_rank).tolist(), strict=True))
