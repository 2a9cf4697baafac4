"""Two augmented views of every example, for contrastive losses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from halrp.data.augmentation import NONE, Augmentation, scaled
from halrp.data.colours import jittered
from halrp.data.examples import Examples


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
        images = jittered(scaled(augment(self.source.take(rows))))
        return self.transform(images), self.labels.index_select(0, rows)
