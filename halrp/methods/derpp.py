"""DER++ (Buzzega et al., NeurIPS 2020): replay one sample for the logits that it had, and another for its labels."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.blocks.replay import Replay
from halrp.methods.er import ER, ERSettings, Forward
from halrp.network import Network
from halrp.settings import bounded
from halrp.training.trainer import Loss


@dataclass(frozen=True)
class DERPPSettings(ERSettings):
    alpha: float = bounded(0.3, ge=0)  # the weight of the replayed logits' mean squared error
    beta: float = bounded(0.5, ge=0)  # and of the replayed labels' cross-entropy


class DERPP(ER):
    Settings = DERPPSettings
    settings: DERPPSettings
    keeps_logits = True

    def loss(self, network: Network, forward: Forward, replay: Replay) -> Loss:
        settings = self.settings
        # As published, each of the three batches is normalised by its own statistics.
        apart = any(isinstance(each, nn.modules.batchnorm._BatchNorm) and each.training for each in network.modules())

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            count = settings.replay_batch_size or len(labels)
            old = replay.draw(2 * count)
            if apart:
                present, for_logits, for_labels = map(forward, (inputs, *old.inputs.split(count)))
            else:
                logits = forward(torch.cat([inputs, old.inputs]))
                present, for_logits, for_labels = logits.split([len(labels), count, count])
            replay.offer(present)
            drift = F.mse_loss(for_logits.float(), old.logits[:count])
            recall = self.cross_entropy(for_labels, old.labels[count:])
            return self.cross_entropy(present, labels) + settings.alpha * drift + settings.beta * recall

        return loss

    def present_share(self) -> float:
        return 0.0
