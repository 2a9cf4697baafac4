"""Two augmented views of every example, for contrastive losses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from halrp.data.augmentation import NONE, Augmentation, scaled
from halrp.data.examples import Examples

_JITTER = 0.4  # share by which brightness, contrast and saturation vary
_JITTER_CHANCE = 0.8
_GREY_CHANCE = 0.2


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def jitter_colours(images: Tensor) -> Tensor:
    """Vary the brightness, contrast and saturation of most RGB images, with values in [0, 1], and turn some grey."""
    draws = torch.rand(5, len(images), 1, 1, 1, device=images.device)
    factors = 1 + _JITTER * (2 * draws[:3] - 1)
    brightness, contrast, saturation = torch.where(draws[3] < _JITTER_CHANCE, factors, 1.0)
    images = (images.contiguous() * brightness).clamp_(0, 1)
    mean = _grey(images.mean((2, 3), keepdim=True))
    images = images.mul_(contrast).add_(mean * (1 - contrast)).clamp_(0, 1)
    images = torch.addcmul(_grey(images) * (1 - saturation), images, saturation).clamp_(0, 1)
    return torch.where(draws[4] < _GREY_CHANCE, _grey(images), images)


@dataclass(frozen=True)
class TwoViews(Examples):
    """A batch holds each of its rows twice, augmented independently before they are standardised."""

    source: Examples | None = None
    colour: bool = False

    @classmethod
    def of(cls, source: Examples, colour: bool) -> "TwoViews":
        return cls(source.inputs, source.labels, source.transform, source, colour)

    def batch(self, rows: Tensor, augment: Augmentation = NONE) -> tuple[Tensor, Tensor]:
        assert self.source is not None
        rows = rows.repeat(2)
        is_rgb = self.inputs.dtype == torch.uint8 and self.inputs.shape[1:-2] == (3,)
        if not (self.colour and is_rgb):
            return self.source.batch(rows, augment)
        images = jitter_colours(scaled(augment(self.source.take(rows))))
        return self.transform(images), self.labels.index_select(0, rows)
