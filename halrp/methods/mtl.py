"""Multi-task learning: one body trained on all tasks at once. It is a reference, not a continual method."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from halrp.blocks.union import joined, kind_of, united
from halrp.data.examples import Examples, Task
from halrp.errors import InputError
from halrp.method import Method, decayed
from halrp.network import Network, snapshot, split_head
from halrp.settings import Settings
from halrp.training.trainer import Loss


def union(tasks: Sequence[Task], device: torch.device) -> Examples:
    """All tasks' training examples, with the classes numbered through."""
    alike: dict[object, list[Examples]] = defaultdict(list)
    first_label = 0
    for task in tasks:
        train = task.train.to(device)
        kind = kind_of(train) if type(train) is Examples else task.name
        alike[kind].append(replace(train, labels=train.labels + first_label))
        first_label += task.n_classes
    return united([joined(sets) for sets in alike.values()])


def own_head_loss(network: Network, widths: list[int], smoothing: float, device: torch.device) -> Loss:
    """The mean cross-entropy when the head is all tasks' heads side by side, and an example sees only its own."""
    owner = torch.tensor([task for task, width in enumerate(widths) for _ in range(width)], device=device)

    def loss(inputs: Tensor, labels: Tensor) -> Tensor:
        foreign = owner != owner[labels, None]
        log_p = network(inputs).float().masked_fill(foreign, -torch.inf).log_softmax(1)
        target = log_p.gather(1, labels[:, None])[:, 0]
        if smoothing:
            uniform = log_p.masked_fill(foreign, 0.0).sum(1) / (~foreign).sum(1)
            target = target.lerp(uniform, smoothing)
        return -target.mean()

    return loss


class MTL(Method):
    joint = True
    forgets = False

    @staticmethod
    def first_task_decides(settings: Settings) -> bool:
        return True

    def learn(self, task: Task) -> None:
        if not self.tasks and any(each.name == task.name for each in self.stream):
            self._train(sorted(self.stream, key=lambda each: each.name))  # the order has no part in it
        if f"{task.name}/head.weight" not in self.memory:
            raise InputError(f"MTL trains on all tasks at once: set its `stream` to them, with {task.name!r}, first.")
        self.tasks[task.name] = {key: self.memory.pop(f"{task.name}/{key}") for key in ("head.weight", "head.bias")}

    def _train(self, tasks: list[Task]) -> None:
        trainer = self.trainer
        widths = [task.n_classes for task in tasks]
        everything = replace(tasks[0], n_classes=sum(widths), train=union(tasks, trainer.device), val=None)
        network = trainer.new_network(everything)
        loss = own_head_loss(network, widths, trainer.recipe.label_smoothing, trainer.device)
        trainer.fit(everything, "whole", decayed(network, trainer.recipe.weight_decay), loss)
        self.shared, heads = split_head(snapshot(network.tensors()))
        for key, tensor in heads.items():
            for task, rows in zip(tasks, tensor.split(widths), strict=True):
                self.memory[f"{task.name}/{key}"] = rows
