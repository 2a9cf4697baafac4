"""The parts of an update: parameter groups with their penalties, the optimiser, its schedule and the batches."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from halrp.settings import Recipe

_TRIANGLE_PEAK = 0.2  # share of the steps over which the learning rate rises


@dataclass
class Group:
    """Tensors to train, with the penalty (decay/2)‖w‖² + l1‖w‖₁. Those that need no gradient are left out."""

    tensors: Iterable[Tensor]
    decay: float = 0.0
    l1: float = 0.0
    lr_scale: float = 1.0


class Updater:
    """A fused optimiser. The penalties go straight into the gradients, so they build no graph."""

    def __init__(self, groups: Iterable[Group], recipe: Recipe, device: torch.device, capturable: bool) -> None:
        options: list[dict[str, Any]] = []
        for group in groups:
            if tensors := [tensor for tensor in group.tensors if tensor.requires_grad]:
                peak = recipe.lr * group.lr_scale
                lr = torch.tensor(peak, device=device) if capturable else peak
                options.append({"params": tensors, "weight_decay": group.decay, "l1": group.l1, "lr": lr, "peak": peak})
        self.tensors = [tensor for group in options for tensor in group["params"]]
        fused = device.type in ("cpu", "cuda")
        self.optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(options, momentum=recipe.momentum, fused=fused)
        else:
            self.optimizer = torch.optim.Adam(
                options,
                betas=(recipe.momentum, 0.999),
                decoupled_weight_decay=recipe.optimizer == "adamw",
                fused=fused,
                capturable=capturable,
            )

    def scale_lr(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["peak"] * factor)
            else:
                group["lr"] = group["peak"] * factor

    def clear(self) -> None:
        for tensor in self.tensors:
            tensor.grad = None

    @torch.no_grad()
    def add_l1(self) -> None:
        for group in self.optimizer.param_groups:
            if group["l1"] and (used := [tensor for tensor in group["params"] if tensor.grad is not None]):
                torch._foreach_add_([tensor.grad for tensor in used], torch._foreach_sign(used), alpha=group["l1"])


def lr_factor(recipe: Recipe, step: int, steps: int, examples: int) -> float:
    if recipe.schedule == "exponential":
        return recipe.lr_decay ** (step * min(recipe.batch_size, examples) / examples)
    progress = (step + 0.5) / steps
    return min(progress / _TRIANGLE_PEAK, (1 - progress) / (1 - _TRIANGLE_PEAK))


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """One epoch's batches. A left-over of one, which batch norm cannot take, joins the batch before it."""
    full, rest = divmod(examples, batch_size)
    if rest == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [rest] * (rest > 0)
