"""BatchEnsemble (Wen et al., ICLR 2020): each later task scales the outputs and inputs of the frozen weights."""

from torch import nn

from halrp.adaptation import train_only
from halrp.data import Task
from halrp.methods.bn import BN
from halrp.network import Tensors, snapshot
from halrp.perturbation import Perturbation, attach, factors_of, merge
from halrp.settings import Settings
from halrp.trainer import Group, Trainer


def train_scales(trainer: Trainer, task: Task, base: Tensors) -> Tensors:
    network, scales = trainer.new_network(task, base), {}
    for name, module, _ in network.layers():
        weight, groups = base[name], getattr(module, "groups", 1)
        scales[name] = Perturbation(weight.new_ones(len(weight)), weight.new_ones(weight.shape[1] * groups))
    personal = network.personal()
    train_only(network, personal | network.weights())
    attach(network, scales)
    own = personal | factors_of(scales)
    trainer.fit(task, "scales", [Group(own.values())], trainer.cross_entropy(network))
    return snapshot(own)


class BE(BN):
    adapt = staticmethod(train_scales)

    @staticmethod
    def first_task_decides(settings: Settings) -> bool:
        return True

    def assemble(self, own: Tensors) -> nn.Module:
        return self.trainer.network(merge(self.shared, own))
