"""A trial's key covers the model as it is built, the worker holds the model to that, and a base is stored once."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from halrp import InputError
from pipeline.store import tensors
from pipeline.store.files import LocalFiles
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from pipeline.worker import backbone
from pipeline.worker.trial import Placement, TrialRun
from tests.pipeline.worker.running import experiment, outcome, train, watch, write_module

pytestmark = pytest.mark.usefixtures("workspace")

READING = """
import logging, os, random
from functools import partial
from pathlib import Path
from types import SimpleNamespace
import numpy as np
import torch
from torch import nn

def build():
    value = float(Path("value").read_text())
    body = nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.Dropout(0.1))
    body.noise, body.draw = torch.randn(8), random.random()
    body.logger, body.folder = logging.getLogger("net"), os.getcwd()
    {line}
    return body
"""
LINES = [
    "nn.init.constant_(body[1].weight, value)",
    "body[2].p = value",
    "body.register_buffer('gain', torch.tensor(value), persistent=False)",
    "body.gain = torch.tensor([value])",
    "body.table = np.array([value])",
    "body.options = SimpleNamespace(rates={'drop': [value]})",
    "body.function = lambda x: x * value",
    "body.function = partial(torch.mul, other=value)",
    "body.append(nn.ReLU() if value < 0.3 else nn.Tanh())",
    "body[1].bias.requires_grad_(value < 0.3)",
]


@pytest.mark.parametrize("line", LINES)
def test_what_a_model_reads_is_in_the_key_and_must_not_change_after_planning(line):
    write_module("net", READING.format(line=line))
    Path("value").write_text("0.25")
    sweep = experiment("stl", tasks=1, model="net:build")
    assert experiment("stl", tasks=1, model="net:build").plan == sweep.plan
    Path("value").write_text("0.5")
    assert experiment("stl", tasks=1, model="net:build").plan.trials != sweep.plan.trials
    with pytest.raises(InputError, match="than when this sweep was planned"):
        train(sweep)
    Path("value").write_text("0.25")
    assert train(sweep).model


def test_a_file_that_changes_between_two_tasks_is_noticed():
    write_module("net", READING.format(line=LINES[1]))
    Path("value").write_text("0.25")
    sweep = experiment("stl", model="net:build")
    steps = TrialRun(sweep.inputs(), sweep.plan.trials[0], sweep.store, Placement()).run(True)
    next(steps)
    Path("value").write_text("0.5")
    with pytest.raises(InputError, match="than when this sweep was planned"):
        next(steps)


BASE_BYTES = 784 * 512 * 4
FROZEN = """
import torch
from torch import nn

def build():
    body = nn.Sequential(nn.Flatten(), nn.Linear(784, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU())
    body[1].weight.data = torch.randn(512, 784, generator=torch.Generator().manual_seed(0))
    return body
"""


class Counting(LocalFiles):
    def __init__(self, location):
        super().__init__(location)
        self.written = []

    def write(self, path, data, durable=False):
        self.written.append((path, len(data)))
        super().write(path, data)


def test_a_frozen_base_is_written_once_and_hashed_no_more_for_more_tasks(monkeypatch):
    write_module("frozen", FROZEN)
    sweep = experiment("bn", ["A", "B"], tasks=8, model="frozen:build", pretrained=True)
    hashed = watch(monkeypatch, tensors, "digest_arrays")
    summed = watch(monkeypatch, tensors, "checksum")
    store = Store(Counting("store"))
    first, second = (train(sweep, store, trial) for trial in sweep.plan.trials)

    assert [path.split("/")[0] for path, size in store.files.written if size > BASE_BYTES] == ["tensors"]
    sizes = [sum(array.nbytes for array in arrays.values()) for (arrays,) in hashed]
    assert sum(size >= BASE_BYTES for size in sizes) == 2 * 2  # in each trial: against the plan, and to name its file
    assert sum(tensor.nbytes >= BASE_BYTES for (tensor,) in summed) == 2 * 2
    assert first.model["shared"] == second.model["shared"]
    assert load_model(Store("store"), second)["shared"]["body.1.weight"].nbytes == BASE_BYTES


def test_a_late_step_hashes_and_writes_what_an_early_one_does(monkeypatch):
    write_module("frozen", FROZEN)
    sweep = experiment("bn", tasks=10, model="frozen:build", pretrained=True)
    hashed = watch(monkeypatch, tensors, "digest_arrays")
    store = Store(Counting("store"))
    costs = []
    for _ in TrialRun(sweep.inputs(), sweep.plan.trials[0], store, Placement()).run(True, until=9):
        hashed_bytes = sum(array.nbytes for (arrays,) in hashed for array in arrays.values())
        costs.append((hashed_bytes, sum(size for _, size in store.files.written)))
        hashed.clear()
        store.files.written.clear()
    assert costs[8][0] == costs[1][0] < BASE_BYTES / 10
    assert costs[8][1] < costs[1][1] + 7 * 40  # its row of the matrix is longer
    assert outcome(train(sweep, store)) == outcome(train(sweep, "unbroken"))  # resumed with no base in the store


@pytest.mark.parametrize("write", ["mul_(2)", "data.mul_(2)"])
def test_a_method_that_writes_to_the_base_is_refused(write):
    write_module("frozen", FROZEN)
    source = "from halrp.methods.bn import BN\n\nclass Rude(BN):\n    def learn(self, task):\n"
    write_module("rude", f"{source}        super().learn(task)\n        self.shared['body.1.weight'].{write}\n")
    with pytest.raises(InputError, match="wrote to the pretrained model's own tensors"):
        train(experiment("rude:Rude", model="frozen:build", pretrained=True))


def test_a_checkpoint_travels_with_the_inputs_and_its_folder_may_move(monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(backbone, "_unpacked", {})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.ViTModel(transformers.ViTConfig(image_size=28, patch_size=14, **sizes)).save_pretrained("vit")
    sweep = experiment("stl", tasks=1, model="hf:vit")
    expected = train(sweep, "here")
    inputs = sweep.inputs().for_cluster()
    shutil.move("vit", "moved")
    assert experiment("stl", tasks=1, model="hf:moved").plan.trials == sweep.plan.trials

    list(TrialRun(inputs, sweep.plan.trials[0], sweep.store, Placement()).run(True))
    assert outcome(sweep.store.result(expected.key)) == outcome(expected)
    with pytest.raises(InputError, match="no such folder"):
        TrialRun(replace(inputs, checkpoint=None), sweep.plan.trials[0], Store("bare"), Placement())
