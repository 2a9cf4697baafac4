"""Channel-wise lightweight reprogramming (Ge et al., ICCV 2023).

Each frozen convolution larger than 1x1 is followed by a task's own 3x3 filter per channel.
"""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from halrp.blocks.adaptation import norms_and_head, statistics, train_only
from halrp.data.examples import Task
from halrp.method import Method
from halrp.network import Network, Tensors, snapshot, split_head
from halrp.settings import Settings
from halrp.training.trainer import Group, Trainer


@dataclass(frozen=True)
class CLRSettings(Settings):
    norms: Literal["per_task", "shared"] = "per_task"  # scales and shifts: as CLR's authors have them, or HALRP's


class CLR(Method):
    Settings = CLRSettings
    settings: CLRSettings

    @property
    def forgets(self) -> bool:
        return self.settings.norms == "shared"

    @staticmethod
    def first_task_decides(settings: CLRSettings) -> bool:
        return settings.norms == "per_task"

    def learn(self, task: Task) -> None:
        base = self.shared | self.memory
        if not self.tasks:
            base = self.pretrained_body() if self.trainer.pretrained else self.first_body(task)
        own = dict(self.trainer.reuse(reprogram, task, base))
        if self.settings.norms == "shared":
            norms = (own.keys() & base.keys()) - statistics(self.trainer, base).keys()
            base = base | {name: own.pop(name) for name in sorted(norms)}
        self.tasks[task.name] = own
        # What every task has its own copy of serves only as the next task's starting point.
        self.shared = {name: tensor for name, tensor in base.items() if name not in own}
        self.memory = {name: tensor for name, tensor in base.items() if name in own}

    def assemble(self, own: Tensors) -> nn.Module:
        names = self.trainer.headless().tensors().keys() | split_head(own)[1].keys()
        filters = {name: tensor for name, tensor in own.items() if name not in names}
        others = {name: tensor for name, tensor in own.items() if name in names}
        network = self.trainer.network(self.shared | others, shared=True)
        add_filters(network)
        network.load(filters)
        return network


def _filtered(conv: nn.Module, _: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return conv.get_submodule("filter")(output)


def add_filters(network: Network) -> Tensors:
    """Give the convolutions their filters, as `<layer>.filter.weight`. Each starts as the identity."""
    filters = {}
    for name, conv in list(network.body.named_modules(prefix="body")):
        if isinstance(conv, nn.Conv2d) and conv.kernel_size != (1, 1):
            width = conv.out_channels
            layer = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False, device="meta")
            layer.to_empty(device=conv.weight.device)
            filters[f"{name}.filter.weight"] = nn.init.dirac_(layer.weight, groups=width)
            conv.add_module("filter", layer)
            conv.register_forward_hook(_filtered)
    return filters


def reprogram(trainer: Trainer, task: Task, base: Tensors) -> Tensors:
    network = trainer.new_network(task, base)
    own = norms_and_head(network)
    train_only(network, own)
    filters = add_filters(network)
    groups = [Group(own.values()), Group(filters.values(), trainer.recipe.weight_decay)]
    trainer.fit(task, "reprogram", groups, trainer.cross_entropy(network))
    return snapshot(own | filters)
