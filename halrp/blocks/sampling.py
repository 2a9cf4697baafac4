"""A random sample of a task's inputs, for what a method measures when the task ends."""

import torch
from torch import Tensor

from halrp.data.examples import Task
from halrp.training.trainer import Trainer


def sample_inputs(trainer: Trainer, task: Task, count: int) -> Tensor:
    """Up to `count` distinct training inputs, without augmentation."""
    with trainer.seeded(task, "sample"):
        rows = torch.randperm(len(task.train), device=trainer.device)[:count]
        inputs, _ = task.train.batch(rows)
    return inputs
