"""L2: one body, pulled towards where the last task left it (the control in Kirkpatrick et al., PNAS 2017)."""

from dataclasses import dataclass
from typing import Literal

from halrp.blocks.adaptation import statistics
from halrp.blocks.anchoring import pull
from halrp.data.examples import Task
from halrp.method import Method
from halrp.network import Tensors, snapshot, split_head
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group


@dataclass(frozen=True)
class L2Settings(Settings):
    strength: float = bounded(10.0, ge=0)  # λ in λ‖θ − θ*‖²
    statistics: Literal["shared", "per_task"] = "shared"  # the running statistics that a task is scored with


class L2(Method):
    Settings = L2Settings
    settings: L2Settings

    def anchors(self) -> tuple[Tensors, Tensors | None]:
        """The values that the body is pulled towards, and each entry's importance unless all are 1."""
        return self.shared, None

    def learn(self, task: Task) -> None:
        if self.tasks:
            network = self.trainer.new_network(task, self.shared)
            body: Tensors = dict(network.body.named_parameters("body"))
            anchors, importance = self.anchors()
            penalty = pull(body, anchors, self.settings.strength, importance)
            loss = self.trainer.cross_entropy(network)
            self.trainer.fit(task, "whole", [Group(network.parameters())], loss, before_update=penalty)
            self.shared, self.tasks[task.name] = split_head(snapshot(network.tensors()))
        else:
            self.shared = self.first_body(task)
        if self.settings.statistics == "per_task":
            self.tasks[task.name] |= statistics(self.trainer, self.shared)
