"""BN: the first task's weights stay frozen, and each later task trains its own norm layers and head."""

from halrp.blocks.adaptation import norms_and_head, train_only
from halrp.data.examples import Task
from halrp.method import Method
from halrp.network import Tensors, snapshot
from halrp.settings import Settings
from halrp.training.trainer import Group, Trainer


def train_norms(trainer: Trainer, task: Task, base: Tensors) -> Tensors:
    network = trainer.new_network(task, base)
    own = norms_and_head(network)
    train_only(network, own)
    trainer.fit(task, "norms", [Group(own.values())], trainer.cross_entropy(network))
    return snapshot(own)


class BN(Method):
    forgets = False

    @staticmethod
    def first_task_decides(settings: Settings) -> bool:
        return True

    def learn(self, task: Task) -> None:
        if not self.tasks and not self.trainer.pretrained:
            self.shared = self.first_body(task)
            return
        self.shared = self.shared or self.pretrained_body()
        self.tasks[task.name] = self.adapt(task)

    def adapt(self, task: Task) -> Tensors:
        """The own tensors of a task on the frozen base."""
        return self.trainer.reuse(train_norms, task, self.shared)
