"""Experience replay (Chaudhry et al., 2019): each batch is joined by a sample of all the examples before it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.blocks.heads import logits_in_one_pass, stacked, unstacked
from halrp.blocks.replay import Replay
from halrp.data.examples import Examples, Task
from halrp.method import Method, decayed
from halrp.network import Network, snapshot, split_head
from halrp.settings import Settings, bounded
from halrp.training.trainer import Group, Loss

Forward = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ERSettings(Settings):
    buffer_size: int = bounded(2000, ge=1, le=10_000_000)  # examples, of all tasks together
    replay_batch_size: int | None = bounded(None, ge=2)  # or as many as the present batch has


class ER(Method):
    """One body and one classifier over all classes so far. A task's head is its rows of that classifier."""

    Settings = ERSettings
    settings: ERSettings
    keeps_logits = False

    def learn(self, task: Task) -> None:
        trainer = self.trainer
        size = self.settings.buffer_size
        replay = Replay(self, task, size, with_logits=self.keeps_logits, present_share=self.present_share())
        network = trainer.new_network(task, self.shared or None)
        heads = self.tasks | {task.name: split_head(network.tensors())[1]}
        head = {key: tensor.detach().requires_grad_() for key, tensor in stacked(list(heads.values())).items()}
        for key, parameter in heads[task.name].items():  # the network's own head stays its task's rows
            parameter.data = head[key].detach()[replay.old_classes :]

        def forward(inputs: Tensor) -> Tensor:
            return F.linear(network.features(inputs), head["head.weight"], head["head.bias"])

        def first_loss(inputs: Tensor, labels: Tensor) -> Tensor:
            logits = forward(inputs)
            replay.offer(logits if self.keeps_logits else None)
            return self.cross_entropy(logits, labels)

        weights, others = decayed(network, trainer.recipe.weight_decay)
        undecayed = [*others.tensors, *head.values()]
        # Each group costs a call of the optimiser, which shows in a small network's step.
        groups = [weights, Group(undecayed)] if weights.decay else [Group([*weights.tensors, *undecayed])]
        trainer.fit(replay.task, "replay", groups, self.loss(network, forward, replay) if self.tasks else first_loss)
        replay.store()
        self.shared, _ = split_head(snapshot(network.tensors()))
        self.tasks = unstacked(snapshot(head), {name: len(own["head.weight"]) for name, own in heads.items()})

    def loss(self, network: Network, forward: Forward, replay: Replay) -> Loss:
        """That of each task after the first. `forward` gives the logits of all classes so far."""

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            old = replay.draw(self.settings.replay_batch_size or len(labels))
            replay.offer()
            return self.cross_entropy(forward(torch.cat([inputs, old.inputs])), torch.cat([labels, old.labels]))

        return loss

    def present_share(self) -> float:
        """Of the batch that replayed examples are normalised in."""
        present = self.trainer.recipe.batch_size
        return present / (present + (self.settings.replay_batch_size or present))

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=self.trainer.recipe.label_smoothing)

    def joint_logits(self, examples: Examples) -> dict[str, Tensor]:
        return logits_in_one_pass(self, examples)
