"""Build a trial's method and tasks. This module's code is part of every trial's key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from halrp.data.examples import Examples, Task
from halrp.inputs import Resizing
from halrp.method import Method
from halrp.registry import find_method, find_model
from halrp.settings import Recipe
from halrp.training.trainer import PhaseCache, Trainer

if TYPE_CHECKING:
    from pipeline.plan import Backbone, Setup, TaskDefinition


def build_method(
    setup: "Setup",
    model: "Backbone",
    seed: int,
    device: str,
    *,
    identify: bool = False,
    cache: PhaseCache | None = None,
    make_body: Callable[[], nn.Module] | None = None,
) -> Method:
    """`make_body` stands in for the function that `model` names."""
    kind = find_method(setup.method)
    trainer = Trainer(
        make_body or find_model(model.name, model.shape),
        model.shape,
        Recipe(**setup.recipe),
        seed=seed,
        device=device,
        pretrained=model.pretrained,
        identify=identify,
        cache=cache,
    )
    return kind(trainer, kind.Settings(**setup.settings))


@dataclass(frozen=True)
class TaskData:
    """One task's place in its source. Images are copied out only while they are used."""

    identity: int
    definition: "TaskDefinition"
    arrays: dict[str, np.ndarray]
    rows: dict[str, np.ndarray]  # by split; "test" is absent while tuning

    @property
    def name(self) -> str:
        return str(self.identity)

    def examples(self, split: str, limit: int | None = None) -> Examples | None:
        rows = self.rows.get(split, np.empty(0, int))[:limit]
        if not len(rows):
            return None
        stored = "test" if split == "test" else "train"
        outputs = np.zeros(max(self.definition.labels) + 1, np.int64)
        outputs[self.definition.labels] = range(len(self.definition.labels))
        images = torch.from_numpy(np.asarray(self.arrays[f"{stored}_images"][rows])).permute(0, 3, 1, 2)
        labels = torch.from_numpy(outputs[self.arrays[f"{stored}_labels"][rows]])
        return Examples(images, labels, Resizing(**self.definition.transform))

    def task(self, order: tuple[int, ...], seeding: str) -> Task:
        train = self.examples("train")
        assert train is not None
        key = self.name if seeding == "task" else f"{order}/{order.index(self.identity)}"
        return Task(self.name, len(self.definition.labels), train, self.examples("val"), key)
