"""A linear probe: the base stays frozen, and each task has only a head, which is fitted in closed form."""

from torch import Tensor, nn

from halrp.data.examples import Task
from halrp.lowrank.adapter import lora_factors
from halrp.lowrank.frozen import FrozenBase
from halrp.lowrank.perturbation import merge
from halrp.methods.bn import BN
from halrp.network import Tensors
from halrp.settings import Settings
from halrp.training.trainer import Trainer


def fit_head(trainer: Trainer, task: Task, base: Tensors) -> Tensors:
    frozen = FrozenBase(trainer, task, base)
    return frozen.probe(frozen.all_features("frozen features")).head()


class Probe(BN):
    @staticmethod
    def first_task_decides(settings: Settings) -> bool:
        return True

    def adapt(self, task: Task) -> Tensors:
        return self.trainer.reuse(fit_head, task, self.shared)

    def assemble(self, own: Tensors) -> nn.Module:
        return self.trainer.network(merge(self.shared, own), shared=True)

    def adapter(self, own: Tensors) -> dict[str, tuple[Tensor, Tensor]]:
        """A task as a LoRA, for export."""
        return lora_factors(own)
