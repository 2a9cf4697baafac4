"""The frozen features' answer: a linear head in closed form, with nothing to tune."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_PENALTIES = [10 ** (power / 2) for power in range(-8, 4)]  # per example, in units of a feature's mean variance
_SOFT_PENALTY = 10
_SHARPNESS = [2 ** (power / 4) for power in range(33)]
_MAX_JUDGED = 4096  # examples that the penalty and the sharpness are chosen on,
_MAX_JUDGED_LOGITS = 1 << 21  # or fewer where there are many classes


@dataclass(frozen=True)
class LinearProbe:
    weight: Tensor
    bias: Tensor
    rows: Tensor  # some of the examples, in random order
    held_out: Tensor  # the logits of each of `rows` under the head that all other examples give
    accuracy: float  # of those logits, from 0 to 1

    def head(self) -> dict[str, Tensor]:
        return {"head.weight": self.weight, "head.bias": self.bias}


@torch.no_grad()
def fit_probe(features: Tensor, labels: Tensor, classes: int, soft: bool = False) -> LinearProbe:
    """Ridge regression onto the classes. Its penalty and its scale minimise the leave-one-out cross-entropy.

    A `soft` head is nearly the classes' means, with half the scale. It is the better one to train a body under.
    """
    count = len(features)
    rows = torch.randperm(count, device=features.device)[: min(_MAX_JUDGED, _MAX_JUDGED_LOGITS // classes)]
    with torch.autocast(features.device.type, enabled=False):
        mean = features.float().mean(0)
        centred = features.float() - mean
        targets = F.one_hot(labels, classes).float()
        prior = targets.mean(0)
        squares, directions = _principal(centred)
        projected = centred[rows] @ directions
        products = directions.T @ (centred.T @ targets)
        unit = squares.sum().clamp(min=1e-20) / features.shape[1]

        candidates = []
        for penalty in [_SOFT_PENALTY] if soft else _PENALTIES:
            inverse = 1 / (squares + penalty * unit)
            fitted = (projected * inverse) @ products
            leverage = (1 / count + projected.square() @ inverse).clamp(max=1 - 1e-5)[:, None]
            own = targets[rows] - prior
            # An example's class is rarer among the others. The last term keeps that from counting against it.
            held_out = prior + (fitted - leverage * own) / (1 - leverage) + own / max(count - 1, 1)
            losses = torch.stack([_smoothed_loss(scale * held_out, labels[rows]) for scale in _SHARPNESS])
            candidates.append((float(losses.min()), _SHARPNESS[int(losses.argmin())], inverse, held_out))
        _, scale, inverse, held_out = min(candidates, key=lambda candidate: candidate[0])
        scale = scale / 2 if soft else scale
        accuracy = float((held_out.argmax(1) == labels[rows]).float().mean())
        weight = (directions @ (inverse[:, None] * products)).T.contiguous()
        return LinearProbe(scale * weight, scale * (prior - weight @ mean), rows, scale * held_out, accuracy)


def _smoothed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """One example's worth of doubt keeps the scale finite where no example is wrong."""
    return F.cross_entropy(logits, labels, label_smoothing=1 / (len(labels) + 1))


def _principal(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The squared singular values and the right singular vectors, by way of the smaller Gram matrix."""
    is_wide = len(centred) < centred.shape[1]
    gram = centred @ centred.T if is_wide else centred.T @ centred
    squares, vectors = torch.linalg.eigh(gram.cpu().double())
    kept = squares > 1e-7 * squares[-1].clamp(min=1e-20)
    squares = squares[kept].to(centred)
    vectors = vectors[:, kept].to(centred)
    return squares, centred.T @ vectors / squares.sqrt() if is_wide else vectors
