"""Single-task learning: a whole network for each task."""

from halrp.data import Task
from halrp.method import Method, train_whole


class STL(Method):
    forgets = False

    def learn(self, task: Task) -> None:
        self.tasks[task.name] = self.trainer.reuse(train_whole, task)
