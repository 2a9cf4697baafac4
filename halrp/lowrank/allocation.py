"""Spend a task's budget of parameters on the ranks with the most importance per parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from halrp.lowrank.decomposition import Decomposition, Patterns
from halrp.network import Tensors

Ranking = Literal["hessian", "singular", "uniform"]
Form = Decomposition | Patterns


@dataclass(frozen=True)
class LayerCost:
    """A layer's price in parameters."""

    scales: int
    per_rank: int
    whole: int  # of a weight of the task's own, which takes the place of factors that would cost more

    @staticmethod
    def of(weight: Tensor, groups: int) -> "LayerCost":
        outputs, inputs = weight.shape[:2]
        return LayerCost(scales=outputs + inputs * groups, per_rank=sum(weight.flatten(1).shape), whole=weight.numel())

    def at(self, rank: int) -> int:
        return min(self.scales + rank * self.per_rank, self.whole)


def spend(priority: Mapping[str, Tensor], costs: Mapping[str, LayerCost], budget: int) -> dict[str, int]:
    """Go through all layers' ranks from the highest `priority` down, and take each that the budget still allows."""
    names = [name for name, values in priority.items() for _ in range(len(values))]
    order = torch.cat([values.cpu() for values in priority.values()]).argsort(descending=True, stable=True)
    ranks = dict.fromkeys(priority, 0)
    left = budget - sum(cost.at(0) for cost in costs.values())
    for index in order.tolist():
        name = names[index]
        price = costs[name].at(ranks[name] + 1) - costs[name].at(ranks[name])
        if price <= left:
            ranks[name] += 1
            left -= price
    return ranks


def allocate(
    layers: Mapping[str, Decomposition], hessian: Tensors, costs: Mapping[str, LayerCost], budget: int, ranking: Ranking
) -> tuple[dict[str, Form], dict[str, int]]:
    """Each layer's form, and the rank of each that is not kept whole.

    A convolution takes the form of `Patterns` if that holds more of its change at the price of its ranks.
    """
    forms: dict[str, Form] = dict(layers)
    prices = dict(costs)

    def priority(name: str) -> Tensor:
        energy = forms[name].energy
        if ranking == "uniform":
            return -torch.arange(len(energy), dtype=torch.float32)
        weight = hessian[name] / prices[name].whole if ranking == "hessian" else 1.0
        return weight * energy / prices[name].per_rank

    def factored() -> dict[str, int]:
        ranks = spend({name: priority(name) for name in forms}, prices, budget)
        return {name: rank for name, rank in ranks.items() if prices[name].at(rank) < prices[name].whole}

    for name, rank in factored().items():
        layer = layers[name]
        if layer.residual.shape[2] > 1:
            patterns = Patterns(layer)
            count = rank * costs[name].per_rank // patterns.price
            if patterns.energy[:count].sum() > layer.energy[:rank].sum():
                forms[name] = patterns
                prices[name] = replace(costs[name], per_rank=patterns.price)
    return forms, factored()
