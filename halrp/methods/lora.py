"""LoRA (Hu et al., ICLR 2022): one rank in every layer, from random directions, on a frozen base."""

from dataclasses import dataclass

import torch

from halrp.data.examples import Task
from halrp.lowrank.adapter import LowRank, stored
from halrp.lowrank.frozen import CentredHead, FrozenBase
from halrp.lowrank.perturbation import ranks_of
from halrp.methods.probe import Probe
from halrp.network import Tensors
from halrp.settings import Settings, bounded
from halrp.training.trainer import Trainer


@dataclass(frozen=True)
class LoRASettings(Settings):
    rank: int = bounded(4, ge=1)
    scaling: float = bounded(2.0, gt=0)  # peft's lora_alpha over its r


def train_factors(trainer: Trainer, task: Task, base: Tensors, settings: LoRASettings) -> Tensors:
    frozen = FrozenBase(trainer, task, base)
    features = frozen.all_features("frozen features")
    head = CentredHead(frozen.probe(features, soft=True), features)
    forms = {}
    for name, weight in frozen.weights.items():
        outputs, inputs = weight.flatten(1).shape
        v = torch.empty(inputs, min(settings.rank, outputs, inputs), device=trainer.device)
        forms[name] = LowRank(outputs, v.uniform_(-(inputs**-0.5), inputs**-0.5), settings.scaling)
    frozen.train(forms, head, trainer.recipe, frozen.network.features, task)
    return stored(forms) | head.tensors()


class LoRA(Probe):
    Settings = LoRASettings
    settings: LoRASettings

    @staticmethod
    def first_task_decides(settings: object) -> bool:
        return True

    def adapt(self, task: Task) -> Tensors:
        return self.trainer.reuse(train_factors, task, self.shared, self.settings)

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        return ranks_of(own)
