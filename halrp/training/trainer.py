"""The one training loop, with the networks and the randomness that it needs."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.data.augmentation import augmentation_of
from halrp.data.examples import Task
from halrp.errors import DivergenceError, InputError
from halrp.kernels.pointwise import use_pointwise
from halrp.kernels.spectral import use_spectral
from halrp.network import Network, Tensors
from halrp.settings import Recipe
from halrp.training.capture import captured
from halrp.training.hardware import pick_device
from halrp.training.optimization import Group, Updater, batch_sizes, lr_factor

__all__ = ["Group", "Loss", "Phase", "PhaseCache", "Trainer"]

Loss = Callable[[Tensor, Tensor], Tensor]
Phase = Callable[..., Tensors]
# (trainer, phase, task, the phase's further arguments, what computes it) -> the phase's result
PhaseCache = Callable[["Trainer", Phase, Task, tuple[Any, ...], Callable[[], Tensors]], Tensors]


class Trainer:
    """Builds networks from `make_body` for inputs of `shape`, and trains them by `recipe`.

    With `pretrained`, the weights that `make_body` gives are the base that every task starts from.
    """

    def __init__(
        self,
        make_body: Callable[[], nn.Module],
        shape: tuple[int, ...],
        recipe: Recipe,
        *,
        seed: int = 0,
        device: str | torch.device = "auto",
        pretrained: bool = False,
        cache: PhaseCache | None = None,
    ) -> None:
        self.make_body, self.shape, self.recipe = make_body, tuple(shape), recipe
        self.seed, self.device, self.pretrained = seed, pick_device(device), pretrained
        self.cache = cache
        self.updates = 0
        self.losses: list[float] = []  # each epoch's mean, over all phases
        with self._seeded("template"):
            self.template = self._new_body()
            self.layout, self.n_features = self._probe()

    def _new_body(self) -> nn.Module:
        body = self.make_body()
        if not isinstance(body, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(body).__name__}.")
        use_spectral(body)
        use_pointwise(body)
        return body.to(self.device)

    @torch.no_grad()
    def _probe(self) -> tuple[torch.memory_format, int]:
        """Channels last is much faster, but a model that calls `view` on its feature maps cannot take it."""
        inputs = torch.zeros(2, *self.shape, device=self.device)
        for layout in (torch.channels_last, torch.contiguous_format):
            try:
                return layout, Network(self.template, nn.Identity(), layout).eval()(inputs).shape[1]
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, AssertionError) as error:
                failure = error
        raise InputError(f"The model cannot take inputs of shape {self.shape}: {failure}") from failure

    @contextmanager
    def _seeded(self, *key: str) -> Iterator[None]:
        seed = int.from_bytes(hashlib.sha256(repr((self.seed, *key)).encode()).digest()[:8]) >> 1
        on_gpu = self.device.type == "cuda"
        with torch.random.fork_rng([self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                with torch.cuda.device(self.device):
                    torch.cuda.manual_seed(seed)
            yield

    def seeded(self, task: Task | None, phase: str) -> AbstractContextManager[None]:
        """Within it torch's randomness depends on (seed, task, phase) alone; outside, it is untouched."""
        return self._seeded(task.key or task.name, phase) if task else self._seeded(phase)

    def autocast(self) -> torch.autocast:
        enabled = self.recipe.precision == "bfloat16" and self.device.type != "meta"
        return torch.autocast(self.device.type if enabled else "cpu", torch.bfloat16, enabled, cache_enabled=False)

    def headless(self) -> Network:
        """The template itself, for its layers and tensors by name. It must not be changed."""
        return Network(self.template, nn.Identity(), self.layout)

    def new_network(self, task: Task, body: Mapping[str, Tensor] | None = None) -> Network:
        """A network in training mode with a new head: on `body`'s tensors, else pretrained, else random."""
        with self.seeded(task, "body"):
            module = self._new_body() if body is None and not self.pretrained else copy.deepcopy(self.template)
        with self.seeded(task, "head"):
            head = nn.Linear(self.n_features, task.n_classes).to(self.device)
        network = Network(module, head, self.layout).train()
        network.load(body or {})
        return network

    def network(self, tensors: Mapping[str, Tensor]) -> Network:
        """The network in evaluation mode that has these tensors."""
        # On the meta device its initialisation draws no random numbers.
        head = nn.Linear(self.n_features, len(tensors["head.weight"]), "head.bias" in tensors, device="meta")
        for name, parameter in list(head.named_parameters()):
            setattr(head, name, nn.Parameter(torch.empty(parameter.shape, device=self.device)))
        network = Network(copy.deepcopy(self.template), head, self.layout).eval()
        network.load(tensors)
        return network

    def cross_entropy(self, forward: Callable[[Tensor], Tensor]) -> Loss:
        smoothing = self.recipe.label_smoothing
        return lambda inputs, labels: F.cross_entropy(forward(inputs), labels, label_smoothing=smoothing)

    def reuse(self, phase: Phase, task: Task, *arguments: Any) -> Tensors:
        """`phase(trainer, task, *arguments)`, which a sweep computes once for all the trials that ask for it.

        `phase` is a module-level function of its arguments alone: settings, tensors by name and numbers.
        """

        def compute() -> Tensors:
            with self.seeded(task, phase.__name__):
                return phase(self, task, *arguments)

        return self.cache(self, phase, task, arguments, compute) if self.cache else compute()

    def fit(
        self,
        task: Task,
        phase: str,
        groups: Iterable[Group],
        loss: Loss,
        recipe: Recipe | None = None,
        before_update: Callable[[], None] | None = None,
    ) -> None:
        """Minimise `loss(inputs, labels)` and the groups' penalties on `task.train`, with a new optimiser.

        `before_update` may edit the gradients. No step reads a value back from the device.
        """
        recipe, examples = recipe or self.recipe, task.train
        if len(examples) < 2:
            raise InputError(f"Task {task.name} has {len(examples)} training examples; it needs at least 2.")
        capture = recipe.cuda_graphs and self.device.type == "cuda"
        updater, augment = Updater(groups, recipe, capture, before_update), augmentation_of(recipe)

        def step(rows: Tensor) -> Tensor:
            inputs, labels = examples.batch(rows, augment)
            updater.clear()
            with self.autocast():
                value = loss(inputs, labels)
            value.backward()
            updater.update()
            return value.detach()

        run = captured(step) if capture else step
        length = max(len(examples), recipe.min_epoch)
        sizes = batch_sizes(length, recipe.batch_size)
        steps = max(1, round(recipe.epochs * len(sizes)))
        means = torch.zeros(math.ceil(steps / len(sizes)), device=self.device)
        with self.seeded(task, phase), torch.enable_grad():
            for epoch, first in enumerate(range(0, steps, len(sizes))):
                passes = [torch.randperm(len(examples), device=self.device) for _ in range(0, length, len(examples))]
                batches = torch.cat(passes)[:length].split(sizes)[: steps - first]
                for index, rows in enumerate(batches, start=first):
                    updater.scale_lr(lr_factor(recipe, index, steps, length))
                    means[epoch].add_(run(rows), alpha=1 / len(batches))
        updater.clear()
        self.updates += steps
        if self.device.type != "meta":
            self.losses += means.tolist()
            if not all(tensor.sum().isfinite() for tensor in (means, *updater.tensors)):
                raise DivergenceError(
                    f"The loss is not finite on task {task.name}, phase {phase!r}. Try a lower lr than {recipe.lr:g}."
                )
