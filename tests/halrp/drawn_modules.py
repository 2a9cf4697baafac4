"""Models that are drawn at random from the odd ways in which people write them."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

OWN_GENERATOR = np.random.default_rng()  # which the trainer cannot seed
HOLDERS = ("buffer", "transient", "attribute", "unseeded", "list", "first pass")


class Mixing(nn.Module):
    """A fixed random matrix, held in one of the ways in which people hold one."""

    def __init__(self, holder, size=16):
        super().__init__()
        matrix = torch.randn(size, size) / size**0.5
        if holder in ("buffer", "transient"):
            self.register_buffer("matrix", matrix, persistent=holder == "buffer")
        else:
            unseeded = torch.tensor(OWN_GENERATOR.normal(size=(size, size))) / size**0.5
            self.matrix = {"attribute": matrix, "unseeded": unseeded, "list": [{"m": unseeded}], "first pass": None}[
                holder
            ]

    def forward(self, x):
        if self.matrix is None:
            self.matrix = torch.randn(16, 16) / 4
        return x + x @ (self.matrix[0]["m"] if isinstance(self.matrix, list) else self.matrix).to(x.dtype)


class Centring(nn.Module):
    """A running mean that is assigned anew in each step, and not updated in place."""

    def __init__(self, as_buffer, size=16):
        super().__init__()
        if as_buffer:
            self.register_buffer("mean", torch.zeros(size))
        else:
            self.mean = torch.zeros(size)

    def forward(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.detach().float().mean(0)
        return x - self.mean


class Checkpointed(nn.Module):
    def __init__(self, inner, reentrant):
        super().__init__()
        self.inner = inner
        self.reentrant = reentrant

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=self.reentrant) if self.training else self.inner(x)


class Counting(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return x * (1 + self.steps)


class Noisy(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.5)


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = [nn.Linear(16, 16)]

    def forward(self, x):
        return self.hidden[0](x)


def closed_over(module):
    module.forward = lambda x, plain=module.forward: plain(x)
    return module


def hooked(module):
    module.gain = nn.Parameter(torch.ones(()))
    module.register_forward_hook(lambda _, inputs, output: output * module.gain)
    return module


def pruned(layer):
    return prune.l1_unstructured(layer, "weight", 0.3)


REPARAMETRISED = [
    nn.utils.weight_norm,
    nn.utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
    pruned,
]
AROUND = [
    nn.DataParallel,
    closed_over,
    hooked,
    lambda module: Checkpointed(module, reentrant=True),
    lambda module: Checkpointed(module, reentrant=False),
    lambda module: module.requires_grad_(False),
]
EXTRAS = [
    *(lambda holder=holder: Mixing(holder) for holder in HOLDERS),
    lambda: Centring(as_buffer=True),
    lambda: Centring(as_buffer=False),
    lambda: nn.BatchNorm1d(16),
    lambda: nn.BatchNorm1d(16).requires_grad_(False),
    lambda: nn.LayerNorm(16),
    lambda: nn.Dropout(0.1),
    lambda: nn.LazyLinear(16),
]
UNSOUND = {Counting: "neither a parameter nor a buffer", Noisy: "another result each time", Listed: "nn.ModuleList"}
STEMS = {
    (12,): lambda: nn.Linear(12, 24),
    (2, 8): lambda: nn.Conv1d(2, 4, 3),
    (3, 6, 6): lambda: nn.Conv2d(3, 6, 3, stride=2),
    (1, 3, 4, 4): lambda: nn.Conv3d(1, 3, 2, stride=(1, 2, 2)),
}


def drawn(seed, shape):
    """The same structure for one seed, with other values each time."""
    draw = random.Random(seed)

    def sometimes(options, module):
        return draw.choice(options)(module) if draw.random() < 0.6 else module

    stem = sometimes(AROUND, sometimes(REPARAMETRISED, STEMS[shape]()))
    parts = [stem, nn.Flatten(), nn.Tanh(), sometimes(REPARAMETRISED, nn.Linear(24, 16))]
    parts += [draw.choice(EXTRAS)() for _ in range(2)]
    parts.append(sometimes(AROUND, sometimes(REPARAMETRISED, nn.Linear(16, 8))))
    if draw.random() < 0.1:
        parts.insert(4, draw.choice(list(UNSOUND))())
    model = nn.Sequential(*parts).to(
        draw.choice([torch.float32, torch.float32, torch.bfloat16, torch.half, torch.double])
    )
    return sometimes(AROUND[:3], model)
