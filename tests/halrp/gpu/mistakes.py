"""Code that runs on a CPU, and that a GPU refuses or is held up by."""

import numpy as np
import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from halrp import Group
from tests import toy


def _kernel_and_gradient(device):
    kernel = torch.ones(2, 3, 2, 2, device=device)
    return kernel, torch.ones_like(kernel, memory_format=torch.channels_last)


def _fused_adam(device):
    kernel, gradient = _kernel_and_gradient(device)
    state = [[torch.zeros_like(kernel)], [torch.zeros_like(kernel)], [], [torch.zeros((), device=device)]]
    options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
    adam([kernel], [gradient], *state, fused=True, lr=0.1, weight_decay=0.0, maximize=False, **options)


def _fused_sgd(device):
    kernel, gradient = _kernel_and_gradient(device)
    options = {"momentum": 0.0, "dampening": 0.0, "nesterov": False}
    sgd([kernel], [gradient], [None], fused=True, lr=0.1, weight_decay=0.0, maximize=False, **options)


def _hidden(device):
    try:
        return torch.ones(2, device=device) + torch.ones(2)
    except Exception:
        return None


def _in_a_step(action):
    def train(device):
        trainer = toy.method("stl", device=device, epochs=1).trainer
        task = toy.task(0).to(trainer.device)
        network = trainer.new_network(task)

        def loss(inputs, labels):
            action(labels)
            return trainer.cross_entropy(network)(inputs, labels)

        trainer.fit(task, "mistaken", [Group(network.parameters())], loss)

    return train


# By what the stand-in must say of them.
MISTAKES = {
    "device mismatch": {
        "sum": lambda device: torch.ones(2, device=device) + torch.ones(2),
        "cat": lambda device: torch.cat([torch.ones(2), torch.ones(2, device=device)]),
        "layer": lambda device: torch.nn.Linear(2, 2)(torch.ones(1, 2, device=device)),
        "indices": lambda device: torch.ones(2)[torch.arange(2, device=device)],
        "total": lambda device: torch.zeros(()).add_(torch.ones((), device=device)),
        "caught": _hidden,
    },
    "CPU generator": {
        "rand": lambda device: torch.rand(2, device=device, generator=torch.Generator()),
        "randperm": lambda device: torch.randperm(2, device=device, generator=torch.Generator()),
        "in place": lambda device: torch.ones(2, device=device).normal_(generator=torch.Generator()),
    },
    "numpy": {
        "method": lambda device: torch.ones(2, device=device).numpy(),
        "asarray": lambda device: np.asarray(torch.ones(2, device=device)),
    },
    "mixed layouts": {"adam": _fused_adam, "sgd": _fused_sgd},
    "host sync": {
        "item": _in_a_step(lambda labels: labels.sum().item()),
        "condition": _in_a_step(lambda labels: bool(labels.any())),
        "tolist": _in_a_step(lambda labels: labels.tolist()),
        "mask": _in_a_step(lambda labels: labels[labels > 0]),
        "unique": _in_a_step(lambda labels: labels.unique()),
        "upload": _in_a_step(lambda labels: torch.tensor([1, 2], device=labels.device)),
        "list of indices": _in_a_step(lambda labels: labels[[0, 1]]),
    },
}


def make(kind, name, device):
    MISTAKES[kind][name](device)
