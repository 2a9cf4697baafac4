"""The cache of phases gives a trial only what it would have computed, and charges it for that."""

import sys

import pytest

from halrp import Trainer
from tests.pipeline.worker.running import experiment, outcome, train, train_all, watch, write_module

pytestmark = pytest.mark.usefixtures("workspace")

SCALED = """
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from halrp import Method, Settings
from halrp.method import train_whole

@dataclass(frozen=True)
class Scale(Settings):
    scale: float = 1.0

def scaled(trainer, task, scale):
    tensors = train_whole(trainer, task)
    trainer.log("scale", scale)
    trainer.log("odd", float("inf"))
    return tensors | {{"head.weight": scale * tensors["head.weight"]}}

def through(trainer, task, holder):
    return scaled(trainer, task, holder() if callable(holder) else holder.scale)

STATE = {{}}

def read_state():
    return STATE["scale"]

def from_global(trainer, task):
    return scaled(trainer, task, read_state())

def large(trainer, task):
    torch.ones(75_000_000).sum()
    return train_whole(trainer, task)

class Scaled(Method):
    Settings = Scale

    def bound(self, trainer, task):
        return scaled(trainer, task, self.settings.scale)

    def learn(self, task):
        scale = STATE["scale"] = self.settings.scale

        def closure(trainer, task):
            return scaled(trainer, task, scale)

        def default(trainer, task, scale=scale):
            return scaled(trainer, task, scale)

        self.tasks[task.name] = self.trainer.reuse({arguments})
"""


def two_variants(arguments, other=-1.0):
    write_module("own", SCALED.format(arguments=arguments))
    methods = {"a": {"method": "own:Scaled"}, "b": {"method": "own:Scaled", "scale": other}}
    return experiment(["a", "b"], tasks=1, config={"methods": methods})


@pytest.mark.parametrize(
    "arguments",
    [
        "self.bound, task",
        "closure, task",
        "default, task",
        "partial(scaled, scale=scale), task",
        "through, task, lambda: scale",
        "through, task, SimpleNamespace(scale=scale)",
        "through, task, self.settings",
        "scaled, task, scale",
        "from_global, task",
    ],
)
def test_a_variant_never_gets_anothers_phase(arguments):
    sweep = two_variants(arguments)
    first, second = train_all(sweep)
    assert outcome(second) == outcome(train(sweep, "alone", sweep.plan.trials[1]))
    assert second.steps[0].accuracy[0] < 10 < first.steps[0].accuracy[0]


def test_a_cached_phase_brings_its_losses_and_scalars(monkeypatch):
    fits = watch(monkeypatch, Trainer, "fit")
    first, second = train_all(two_variants("scaled, task, 0.5"))
    assert len(fits) == 1 and outcome(first) == outcome(second)
    assert second.steps[0].scalars == [("scale", 0.5), ("odd", None)] and len(second.steps[0].losses) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a peak")
def test_a_cached_phase_is_charged_its_peak_memory(monkeypatch):
    fits = watch(monkeypatch, Trainer, "fit")
    first, second = (result.steps[0].peak_memory_bytes for result in train_all(two_variants("large, task")))
    small = train(experiment("stl", tasks=1)).steps[0].peak_memory_bytes
    assert len(fits) == 2 and second == pytest.approx(first, rel=0.05) and second > small + 200e6
