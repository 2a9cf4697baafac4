"""Single-task learning: a whole network for each task."""

from halrp.data.examples import Task
from halrp.method import Method, train_whole
from halrp.settings import Settings


class STL(Method):
    forgets = False

    @staticmethod
    def first_task_decides(settings: Settings) -> bool:
        return True

    def learn(self, task: Task) -> None:
        self.tasks[task.name] = self.trainer.reuse(train_whole, task)
