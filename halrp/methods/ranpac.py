"""RanPAC (McDonnell et al., NeurIPS 2023): adapt to the first task, then ridge regression on fixed random features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.blocks.heads import logits_in_one_pass, unstacked
from halrp.data.examples import Examples, Task
from halrp.errors import DivergenceError, InputError
from halrp.kernels.products import linear, product
from halrp.lowrank.frozen import FrozenBase
from halrp.lowrank.perturbation import merge
from halrp.method import Method
from halrp.methods.lora import LoRASettings, train_factors
from halrp.network import Tensors, plain, split_head
from halrp.settings import bounded

_WIDTH_PRETRAINED = 10_000  # the paper's
_WIDTH_FROM_SCRATCH = 2_000
_WIDTH_PER_FEATURE = 32  # at most, unless the user chooses the width
_PENALTIES = [10 ** (power / 2) for power in range(-12, 7)]  # in units of an example's squared length
_JUDGED = 1024  # examples that the penalty is chosen on, at most
_BLOCK = 1024  # rows of the random features, and of their Gram matrix, that are computed at once
_SHARPNESS = 10.0  # scores lie near 0 and 1, so their own softmax would be almost uniform


@dataclass(frozen=True)
class RanPACSettings(LoRASettings):
    random_features: int | None = bounded(None, ge=1, le=30_000)  # memory grows with its square
    penalty: float | None = bounded(None, gt=0)  # λ, or chosen anew on each task
    adapt: bool = True  # a pretrained base, to the first task


def chosen_penalty(hidden: Tensor, targets: Tensor) -> float:
    """The one under which each example is best predicted from all the others, by squared error."""
    hidden = hidden.double()
    squares, vectors = torch.linalg.eigh((hidden @ hidden.T).cpu())
    squares = squares.clamp(min=0)
    projected = vectors.T @ targets.cpu().double()
    unit = float(squares.mean()) or 1.0

    def error(penalty: float) -> float:
        scaled = vectors / (squares + penalty)
        residuals = scaled @ projected / (scaled * vectors).sum(1, keepdim=True)
        return float(residuals.square().sum())

    return min((unit * penalty for penalty in _PENALTIES), key=error)


def ridge(gram: Tensor, sums: Tensor, penalty: float) -> Tensor:
    """(G + λI)⁻¹Q, from the lower triangle of G, whose diagonal is overwritten."""
    diagonal = gram.diagonal().clone()
    if not diagonal.sum().isfinite():
        raise DivergenceError("The random features are too large for float32. Scale the inputs down.")
    # Rounding in G is of about this size, and a smaller penalty would fit it.
    penalty = max(penalty, 100 * torch.finfo(gram.dtype).eps * float(diagonal.sum()) / len(gram) ** 0.5)
    while True:
        gram.diagonal().copy_(diagonal + penalty)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed:
            half = torch.linalg.solve_triangular(factor, sums, upper=False)
            return torch.linalg.solve_triangular(factor.T, half, upper=True)
        penalty *= 10


def _triangle(matrix: Tensor) -> list[Tensor]:
    """Views of the lower triangle's rows. Indices of its entries would take four times its memory."""
    return [row[: index + 1] for index, row in enumerate(matrix)]


class RanPAC(Method):
    """`shared` has the base, the adapter's factors and the projection, and a task's head is its rows of the ridge."""

    Settings = RanPACSettings
    settings: RanPACSettings
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"pretrained": {"lr": 1e-3}}

    def learn(self, task: Task) -> None:
        if not self.tasks:
            self._start(task)
        width = len(self.shared["projection"])
        if self.settings.random_features not in (None, width):
            raise InputError(f"random_features: the first task fixed them at {width}.")
        features = FrozenBase(self.trainer, task, self._body()).all_features("features")
        targets = F.one_hot(task.train.labels, task.n_classes).float()
        penalty = self._penalty(features, targets)
        gram, sums = self._with_task(features, targets)
        self.memory = {"gram": torch.cat(_triangle(gram)), "sums": sums, "penalty": torch.tensor(penalty)}
        self.trainer.log("penalty", penalty)

        weights = _SHARPNESS * ridge(gram, sums, penalty).T
        classes = {name: len(own["head.weight"]) for name, own in self.tasks.items()} | {task.name: task.n_classes}
        self.tasks = unstacked({"head.weight": weights}, classes)

    def _start(self, task: Task) -> None:
        trainer = self.trainer
        settings = self.settings
        if not trainer.pretrained:
            self.shared = self.first_body(task)
        else:
            self.shared = self.pretrained_body()
            if settings.adapt:
                lora = LoRASettings(rank=settings.rank, scaling=settings.scaling)
                factors, _ = split_head(trainer.reuse(train_factors, task, self.shared, lora))
                self.shared = self.shared | factors
        usual = _WIDTH_PRETRAINED if trainer.pretrained else _WIDTH_FROM_SCRATCH
        width = settings.random_features or min(usual, _WIDTH_PER_FEATURE * trainer.n_features)
        with trainer.seeded(None, "projection"):
            self.shared = self.shared | {"projection": torch.randn(width, trainer.n_features).to(trainer.device)}

    def _body(self) -> Tensors:
        stored = {key: tensor for key, tensor in self.shared.items() if key != "projection"}
        return merge(plain(stored), stored)

    def _hidden(self, features: Tensor) -> Tensor:
        return linear(features, self.shared["projection"]).relu_()

    def _penalty(self, features: Tensor, targets: Tensor) -> float:
        if self.settings.penalty:
            return self.settings.penalty
        if targets.shape[1] == 1 and self.memory:  # one class has nothing to tell apart
            return float(self.memory["penalty"])
        rows = torch.randperm(len(features), device=features.device)[:_JUDGED]
        return chosen_penalty(self._hidden(features[rows]), targets[rows])

    def _with_task(self, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """G = HᵀH, of which only the lower triangle counts, and Q = HᵀY, over all tasks with this one."""
        width = len(self.shared["projection"])
        gram = features.new_zeros(width, width)
        sums = features.new_zeros(width, targets.shape[1])
        for block, wanted in zip(features.split(_BLOCK), targets.split(_BLOCK), strict=True):
            columns = self._hidden(block).T.contiguous()
            sums.addmm_(columns, wanted)
            for start in range(0, width, _BLOCK):
                end = start + _BLOCK
                gram[start:end, :end] += product(columns[start:end], columns[:end].T)
        if not self.memory:
            return gram, sums
        for row, old in zip(_triangle(gram), self.memory["gram"].split(list(range(1, width + 1))), strict=True):
            row.add_(old)
        return gram, torch.cat([self.memory["sums"], sums], 1)

    def assemble(self, own: Tensors) -> nn.Module:
        network = self.trainer.network(self._body() | {"head.weight": self.shared["projection"]}, shared=True)
        classes, width = own["head.weight"].shape
        scores = nn.Linear(width, classes, bias=False, device="meta")
        scores.weight = nn.Parameter(own["head.weight"].clone())
        network.head = nn.Sequential(network.head, nn.ReLU(), scores)
        return network

    def joint_logits(self, examples: Examples) -> dict[str, Tensor]:
        return logits_in_one_pass(self, examples)

    def base_parameters(self) -> int:
        """With a linear head, as under the other methods."""
        classes = len(next(iter(self.tasks.values()))["head.weight"])
        body = sum(parameter.numel() for parameter in self.trainer.template.parameters())
        return body + classes * (self.trainer.n_features + 1)
