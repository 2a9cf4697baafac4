"""Elastic weight consolidation (Kirkpatrick et al., PNAS 2017).

The old tasks' penalties add up to a single quadratic: its importance is the sum of theirs, and its anchor the mean
of theirs weighted by importance. That has the exact gradient, for two copies of the body however many tasks there are.
"""

from dataclasses import dataclass

import torch

from halrp.blocks.fisher import diagonal_fisher
from halrp.blocks.sampling import sample_inputs
from halrp.data.examples import Task
from halrp.methods.l2 import L2, L2Settings
from halrp.network import Tensors, with_role
from halrp.settings import bounded


@dataclass(frozen=True)
class EWCSettings(L2Settings):
    strength: float = bounded(3000.0, ge=0)  # λ in λ Σ F (θ − θ*)²
    samples: int = bounded(1000, ge=2)  # training examples that F is estimated from


class EWC(L2):
    Settings = EWCSettings
    settings: EWCSettings

    def anchors(self) -> tuple[Tensors, Tensors]:
        return with_role(self.memory, "anchor"), with_role(self.memory, "importance")

    def learn(self, task: Task) -> None:
        super().learn(task)
        inputs = sample_inputs(self.trainer, task, self.settings.samples)
        network = self.trainer.network(self.shared | self.tasks[task.name], shared=True)
        self.consolidate(diagonal_fisher(network, inputs))

    def consolidate(self, fisher: Tensors) -> None:
        """Add the penalty that holds the present body with importance `fisher`."""
        anchors, importance = self.anchors()
        for name, new in fisher.items():
            total = new + importance.get(name, 0.0)
            share = torch.where(total > 0, new / total, 1.0)
            present = self.shared[name]
            self.memory[f"{name}:anchor"] = anchors.get(name, present).lerp(present, share)
            self.memory[f"{name}:importance"] = total
