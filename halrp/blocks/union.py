"""Examples that are stored or transformed differently, as one set."""

from dataclasses import dataclass

import torch
from torch import Tensor

from halrp.data.augmentation import NONE, Augmentation
from halrp.data.examples import Examples


@dataclass(frozen=True)
class Union(Examples):
    """The rows of `sources`, one source after another. `inputs` are only the first one's."""

    sources: tuple[Examples, ...] = ()

    def batch(self, rows: Tensor, augment: Augmentation = NONE) -> tuple[Tensor, Tensor]:
        # Each source gives a whole batch, since sorting the rows by source would need their counts on the host.
        inputs = None
        start = 0
        for source in self.sources:
            found, _ = source.batch((rows - start).clamp(0, len(source) - 1), augment)
            reached = (rows >= start).view(-1, *[1] * (found.dim() - 1))
            inputs = found if inputs is None else torch.where(reached, found, inputs)
            start += len(source)
        assert inputs is not None
        return inputs, self.labels.index_select(0, rows)


def kind_of(examples: Examples) -> object:
    """Equal for the sets that `joined` can take."""
    return examples.transform, examples.inputs.shape[1:], examples.inputs.dtype


def joined(sets: list[Examples]) -> Examples:
    if len(sets) == 1:
        return sets[0]
    inputs = torch.cat([examples.inputs for examples in sets])
    labels = torch.cat([examples.labels for examples in sets])
    return Examples(inputs, labels, sets[0].transform)


def united(sources: list[Examples]) -> Examples:
    if len(sources) == 1:
        return sources[0]
    labels = torch.cat([source.labels for source in sources])
    return Union(sources[0].inputs, labels, sources=tuple(sources))
