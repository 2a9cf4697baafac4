"""Fine-tuning: one body that every task trains on, with nothing to protect the old ones."""

from halrp.data.examples import Task
from halrp.method import Method, train_whole
from halrp.network import split_head


class Finetune(Method):
    def learn(self, task: Task) -> None:
        if self.tasks:
            self.shared, self.tasks[task.name] = split_head(train_whole(self.trainer, task, self.shared))
        else:
            self.shared = self.first_body(task)
