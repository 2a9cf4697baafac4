"""Additive parameter decomposition (Yoon et al., ICLR 2020).

While σ moves, each old task's τ moves to make up for it. Every few tasks, the entries of τ that a cluster of tasks
agrees on become one tensor g of that cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from halrp.blocks.adaptation import TaskSetup
from halrp.blocks.additive import Additive, AdditiveSettings, gates
from halrp.blocks.clustering import k_means
from halrp.blocks.packing import unpack_sparse
from halrp.data.examples import Task
from halrp.network import Tensors
from halrp.settings import bounded
from halrp.training.trainer import Group

_BLOCK = 1 << 18  # entries that stay in a CPU's cache over six passes: 15 ms in place of 20 for LeNet and 4 old tasks


@dataclass(frozen=True)
class APDSettings(AdditiveSettings):
    consolidate_every: int = bounded(5, ge=0)  # tasks; 0 is never
    clusters: int = bounded(2, ge=1)  # how many each consolidation adds
    spread: float = bounded(0.01, ge=0)  # β: the widest range over a cluster at which an entry is shared


class _OldTask(NamedTuple):
    """An old task's tensors in one layer."""

    gate: Tensor
    tau: Tensor
    target: Tensor  # its weight when the present task began
    gradient: Tensor  # of τ


def hold(sigma: Tensor, old: list[tuple[Tensor, Tensor]], l1: float, strength: float) -> Callable[[], None]:
    """Gives one layer the gradients of l1‖τ‖₁ + (strength/2)‖θ − θ now‖², summed over the `old` (gates, τ)."""
    rows = max(1, _BLOCK // sigma[0].numel()) if sigma.is_cpu else len(sigma)
    blocks = [slice(start, start + rows) for start in range(0, len(sigma), rows)]
    with torch.no_grad():
        tasks = [_OldTask(gate, tau, torch.addcmul(tau, sigma, gate), torch.empty_like(tau)) for gate, tau in old]

    def add_gradients() -> None:
        for block in blocks:
            for task in tasks:
                gate = task.gate[block]
                tau = task.tau[block]
                drift = torch.addcmul(tau, sigma[block], gate, out=task.gradient[block])
                drift.sub_(task.target[block])
                if sigma.grad is not None:
                    sigma.grad[block].addcmul_(drift, gate, value=strength)
                drift.mul_(strength).add_(tau.sign(), alpha=l1)
        for task in tasks:
            task.tau.grad = task.gradient

    return add_gradients


def share(members: Tensor, spread: float) -> tuple[Tensor, Tensor]:
    """Split the stacked `members` of a cluster into (g, each one's τ)."""
    low, high = members.aminmax(dim=0)
    agreed = (high - low <= spread) & (len(members) > 1)
    return torch.where(agreed, (low + high) / 2, 0.0), torch.where(agreed, 0.0, members)


def _tau_key(task: str, layer: str) -> str:
    """Where `memory` has a task's dense τ."""
    return f"{task}/{layer}:tau"


class APD(Additive):
    """Inference drops the small entries of τ and g, but learning goes on from them, so `memory` has both dense."""

    Settings = APDSettings
    settings: APDSettings

    def learn(self, task: Task) -> None:
        settings = self.settings
        setup = TaskSetup(self.trainer, task, self.shared)
        old_taus: Tensors = {}
        penalties = []
        for name, sigma in setup.weights.items():
            old = []
            for owner, own in self.tasks.items():
                key = _tau_key(owner, name)
                old_taus[key] = self.memory[key].clone().requires_grad_()
                old.append((gates(own[f"{name}:v"], sigma), old_taus[key]))
            penalties.append(hold(sigma, old, settings.l1, settings.strength))

        def hold_all() -> None:
            for penalty in penalties:
                penalty()

        new_taus = self.fit_task(task, setup, [Group(old_taus.values())], hold_all)
        self.memory |= {key: tau.detach() for key, tau in old_taus.items()}
        self.memory |= {_tau_key(task.name, name): tau for name, tau in new_taus.items()}
        for name in setup.weights:
            if settings.consolidate_every and len(self.tasks) % settings.consolidate_every == 0:
                self.consolidate(name, settings.clusters * len(self.tasks) // settings.consolidate_every)
            for owner, own in self.tasks.items():
                own |= self.thresholded(f"{name}:tau", self.memory[_tau_key(owner, name)])

    def consolidate(self, name: str, clusters: int) -> None:
        """Cluster the tasks anew in one layer."""
        owners = list(self.tasks)
        before = [int(own.get(f"{name}:cluster", -1)) for own in self.tasks.values()]
        additions = [
            self.memory[_tau_key(owner, name)] + self.memory.get(f"{name}:g{cluster}", 0.0)
            for owner, cluster in zip(owners, before, strict=True)
        ]
        points = torch.stack(additions)
        for state in (self.shared, self.memory):
            stale = [key for key in state if key.startswith(f"{name}:g")]
            for key in stale:
                del state[key]
        for cluster, members in enumerate(k_means(points.flatten(1), clusters, before)):
            g, taus = share(points[members], self.settings.spread)
            self.memory[f"{name}:g{cluster}"] = g
            self.shared |= self.thresholded(f"{name}:g{cluster}", g)
            for member, tau in zip(members, taus, strict=True):
                owner = owners[member]
                self.memory[_tau_key(owner, name)] = tau
                self.tasks[owner][f"{name}:cluster"] = torch.tensor([cluster], dtype=torch.int32)

    def weight(self, own: Tensors, name: str) -> Tensor:
        weight = super().weight(own, name)
        if f"{name}:cluster" in own:
            cluster = int(own[f"{name}:cluster"])
            weight += unpack_sparse(f"{name}:g{cluster}", self.shared, weight.shape)
        return weight
