"""BatchEnsemble (Wen et al., ICLR 2020): each later task scales the outputs and inputs of the frozen weights."""

from torch import nn

from halrp.blocks.adaptation import train_only
from halrp.data.examples import Task
from halrp.lowrank.perturbation import Perturbation, attach, factors_of, merge
from halrp.methods.bn import BN
from halrp.network import Tensors, snapshot
from halrp.settings import Settings
from halrp.training.trainer import Group, Trainer


def train_scales(trainer: Trainer, task: Task, base: Tensors) -> Tensors:
    network = trainer.new_network(task, base)
    scales = {}
    for name, module, _ in network.layers():
        weight = base[name]
        inputs = weight.shape[1] * getattr(module, "groups", 1)
        scales[name] = Perturbation(weight.new_ones(len(weight)), weight.new_ones(inputs))
    task_specific = network.task_specific()
    train_only(network, task_specific | network.weights())
    attach(network, scales)
    own = task_specific | factors_of(scales)
    trainer.fit(task, "scales", [Group(own.values())], trainer.cross_entropy(network))
    return snapshot(own)


class BE(BN):
    @staticmethod
    def first_task_decides(settings: Settings) -> bool:
        return True

    def adapt(self, task: Task) -> Tensors:
        return self.trainer.reuse(train_scales, task, self.shared)

    def assemble(self, own: Tensors) -> nn.Module:
        return self.trainer.network(merge(self.shared, own), shared=True)
