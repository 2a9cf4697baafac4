"""A new task on a base that stays as it is: its features, its head, and the training of low-rank changes to it."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.blocks.substitution import substitute
from halrp.checkpoints.linear_probe import LinearProbe, fit_probe
from halrp.data.examples import Task
from halrp.errors import DivergenceError
from halrp.lowrank.adapter import LowRank
from halrp.lowrank.attention import PlainAttention
from halrp.lowrank.depth import Shortcut, find_blocks, lowest
from halrp.network import Tensors
from halrp.settings import Recipe
from halrp.training.hardware import is_out_of_memory
from halrp.training.trainer import Group, Trainer

BATCH = 16  # of the passes outside training
_GPU_BATCH = 64  # of those without gradients, for fewer kernel launches
_MAX_KEPT_BYTES = 1 << 29  # of the lowest blocks' outputs; beyond it they are computed again
_HEAD_LR_SCALE = 0.5


class FrozenBase:
    """The body is in evaluation mode throughout, so norm layers keep the base's statistics.

    `weights` are those that may be adapted, above the lowest `frozen_share` of the blocks.
    """

    def __init__(self, trainer: Trainer, task: Task, base: Tensors, frozen_share: float = 0.0) -> None:
        self.trainer = trainer
        self.task = task
        self.network = trainer.new_network(task, base, frozen=True).eval()
        self.weights = self._adaptable()
        self._hidden: Tensor | None = None  # by example, what the lowest blocks give
        self._shortcut: Shortcut | None = None
        inputs, _ = task.train.batch(torch.arange(min(2, len(task.train)), device=trainer.device))
        with self.computing(), torch.no_grad():
            self._hold_in_bfloat16(inputs)
            if frozen_share:
                self._leave_out_lowest(frozen_share, inputs)

    def _adaptable(self) -> Tensors:
        """A body that came wholly frozen, as it would for peft, is adapted like any other."""
        trainable = self.trainer.headless().weights()
        self.network.body.requires_grad_(True)
        weights = self.network.weights()
        layers = self.network.layers()
        self.network.body.requires_grad_(False)
        return {
            name: weights[name]
            for name, module, _ in layers
            if (name in trainable or not trainable) and getattr(module, "groups", 1) == 1
        }

    @contextmanager
    def computing(self) -> Iterator[None]:
        """In the recipe's precision."""
        with self.trainer.autocast():
            is_slow = torch.is_autocast_enabled("cpu") and not self.network.traits.reentrant
            with PlainAttention() if is_slow else nullcontext():
                yield

    def _hold_in_bfloat16(self, inputs: Tensor) -> None:
        """That spares each step a cast of every weight, unless the body cannot take it."""
        if not torch.is_autocast_enabled(self.trainer.device.type):
            return
        expected = self.network.features(inputs).float()
        norms = [part for part in self.network.modules() if isinstance(part, nn.modules.batchnorm._NormBase)]
        kept = {parameter for norm in norms for parameter in norm.parameters()}
        originals = {each: each.data for each in self.network.body.parameters() if each not in kept}
        for parameter in originals:
            if parameter.is_floating_point():
                parameter.data = parameter.data.bfloat16()
        try:
            is_close = bool((self.network.features(inputs) - expected).norm() <= 0.2 * expected.norm())
        except (RuntimeError, TypeError) as error:
            if is_out_of_memory(error):
                raise
            is_close = False
        if not is_close:
            for parameter, original in originals.items():
                parameter.data = original

    def _leave_out_lowest(self, share: float, inputs: Tensor) -> None:
        blocks = lowest(find_blocks(self.network, self.weights, inputs), share)
        left_out = {name for block in blocks for name in block.layers}
        self.weights = {name: weight for name, weight in self.weights.items() if name not in left_out}
        shortcut = Shortcut(self.network, blocks, self.trainer.shape)
        if shortcut.holds(inputs) and shortcut.bytes_per_example * len(self.task.train) <= _MAX_KEPT_BYTES:
            self._shortcut = shortcut

    def features(self, rows: Tensor) -> Tensor:
        """Of these training examples, without augmentation."""
        if self._shortcut and self._hidden is not None:
            return self._shortcut.features(self._hidden[rows]).float()
        return self.network.features(self.task.train.batch(rows)[0]).float()

    @torch.no_grad()
    def all_features(self, phase: str) -> Tensor:
        """The first pass keeps what the lowest blocks give, and later ones start from there."""
        count = len(self.task.train)
        label = f"Task {self.task.name}, {phase}"
        size = _GPU_BATCH if self.trainer.device.type == "cuda" else BATCH
        batches = torch.arange(count, device=self.trainer.device).split(size)
        features = torch.empty(count, self.trainer.n_features, device=self.trainer.device)
        shortcut = self._shortcut if self._hidden is None else None
        hidden = shortcut.empty(count) if shortcut else self._hidden
        for done, rows in enumerate(batches):
            self.trainer.progress(label, done, len(batches))
            with self.computing():
                if shortcut and hidden is not None:
                    hidden[rows], found = shortcut.run_whole(self.task.train.batch(rows)[0])
                else:
                    found = self.features(rows)
            features[rows] = found.float()
        self.trainer.progress(label, len(batches), len(batches))
        self._hidden = hidden
        if not features.isfinite().all():
            raise DivergenceError(f"The features of task {self.task.name} are not finite.")
        return features

    def probe(self, features: Tensor, soft: bool = False) -> LinearProbe:
        return fit_probe(features, self.task.train.labels, self.task.n_classes, soft)

    def train(
        self,
        forms: Mapping[str, LowRank],
        head: "CentredHead",
        recipe: Recipe,
        features: Callable[[Tensor], Tensor],
        task: Task,
        before_step: Callable[[int], Hashable] = lambda index: None,
    ) -> None:
        """Train `forms` and `head` alone, on the `features` of each batch of `task.train`."""
        substitute(self.network, forms)

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            with self.computing():
                found = features(inputs)
            return F.cross_entropy(head(found), labels, label_smoothing=recipe.label_smoothing)

        factors = [factor for form in forms.values() for factor in form.parameters()]
        groups = [Group(factors, recipe.weight_decay), Group(head.parameters(), lr_scale=_HEAD_LR_SCALE)]
        self.trainer.fit(task, "adapt", groups, loss, recipe, before_step=before_step)


class CentredHead(nn.Module):
    """A probe's head on centred features of unit size, where one learning rate suits any body."""

    def __init__(self, probe: LinearProbe, features: Tensor) -> None:
        super().__init__()
        self.mean = features.mean(0)
        self.spread = (features - self.mean).square().mean().sqrt().clamp(min=1e-12)
        self.weight = nn.Parameter(probe.weight * self.spread)
        self.bias = nn.Parameter(probe.bias + probe.weight @ self.mean)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return F.linear((features.float() - self.mean) / self.spread, self.weight, self.bias)

    @torch.no_grad()
    def tensors(self) -> Tensors:
        """As an ordinary head."""
        weight = self.weight / self.spread
        return {"head.weight": weight, "head.bias": self.bias - weight @ self.mean}
