"""The one training loop, with the networks and the randomness that it needs."""

import hashlib
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.checkpoints.linear_probe import fit_probe
from halrp.data.augmentation import augmentation_of
from halrp.data.examples import Task
from halrp.errors import DivergenceError, InputError
from halrp.network import Network, Tensors, split_head
from halrp.settings import Recipe
from halrp.training.bodies import Bodies
from halrp.training.capture import Graphs, Step, is_replayable
from halrp.training.hardware import pick_device
from halrp.training.optimization import Group, Updater, batch_sizes, lr_factor
from halrp.training.progress import silent
from halrp.training.statistics import BufferWatch, measure_statistics

__all__ = ["Group", "Loss", "Phase", "PhaseCache", "Trainer"]

Loss = Callable[[Tensor, Tensor], Tensor]
Phase = Callable[..., Tensors]
# (trainer, phase, task, the phase's further arguments, what computes it) -> the phase's result
PhaseCache = Callable[["Trainer", Phase, Task, tuple[Any, ...], Callable[[], Tensors]], Tensors]

_PROBED_EXAMPLES = 2048
_PROBED_AT_ONCE = 32


class Trainer:
    """Builds networks from `make_body` for inputs of `shape`, and trains them by `recipe`.

    With `pretrained`, the weights that `make_body` gives are the base that every task starts from.
    With `identify`, a method may keep what it needs to answer without being told the task.
    `progress` is called with a label, the steps that are done and all of a phase's steps.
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
        identify: bool = False,
        cache: PhaseCache | None = None,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        self.shape = tuple(shape)
        self.recipe = recipe
        self.seed = seed
        self.device = pick_device(device)
        self.pretrained = pretrained
        self.identify = identify
        self.cache = cache
        self.progress = progress or silent
        self.updates = 0
        self.losses: list[float] = []  # each epoch's mean, over all phases
        self.history: list[tuple[str, list[float]]] = []  # the same by phase
        self.scalars: list[tuple[str, float]] = []  # what `log` was given
        self._networks: weakref.WeakSet[Network] = weakref.WeakSet()  # those that may be trained
        self._graphs = Graphs(self.device)
        self._replayable = False
        with self._seeded("template"), torch.inference_mode(False):
            self.bodies = Bodies(make_body, self.shape, self.device, pretrained)
        self.template = self.bodies.template
        self.traits = self.bodies.findings.traits
        self.n_features = self.bodies.findings.n_features

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_networks": None}  # weak references cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _networks=weakref.WeakSet())

    def check(self) -> None:
        """Refuse a model whose trained network would not be the one that is scored and saved."""
        if self.bodies.findings.problem:
            raise InputError(self.bodies.findings.problem)

    def log(self, name: str, value: float | Tensor) -> None:
        """Keep a number of the method's own. A sweep stores it with the task that is being learned."""
        self.scalars.append((str(name), float(value.detach() if isinstance(value, Tensor) else value)))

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

    @contextmanager
    def serving(self, method: type, tasks: Iterable[Task]) -> Iterator[None]:
        """Within it, `fit` is called by `method` on `tasks`, which decides `cuda_graphs: auto`."""
        before = self._replayable
        self._replayable = is_replayable(method, self.template, (task.train for task in tasks))
        try:
            yield
        finally:
            self._replayable = before

    def autocast(self) -> torch.autocast:
        """In the recipe's precision, unless the model has operations that lack it."""
        enabled = self.recipe.precision == "bfloat16" and self.device.type != "meta" and self._takes_bfloat16
        return torch.autocast(self.device.type if enabled else "cpu", torch.bfloat16, enabled, cache_enabled=False)

    @cached_property
    def _takes_bfloat16(self) -> bool:
        with self._seeded("bfloat16"):
            return self.bodies.takes_bfloat16()

    def headless(self) -> Network:
        """The template itself, for its layers and tensors by name. It must not be changed."""
        return self.bodies.headless()

    def new_network(self, task: Task, body: Mapping[str, Tensor] | None = None, *, frozen: bool = False) -> Network:
        """A network in training mode with a new head: on `body`'s tensors, else pretrained, else random.

        A `frozen` body shares its parameters' memory with those tensors, and none of them needs a gradient.
        """
        self.check()
        given, given_head = split_head(body or {})
        with self.seeded(task, "body"):
            is_random = body is None and not self.pretrained
            module = self.bodies.drawn() if is_random else self.bodies.holding(given, shared=frozen)
        with self.seeded(task, "head"):
            head = nn.Linear(self.n_features, task.n_classes).to(self.device)
        network = Network(module, head, self.traits).train()
        if given_head:
            network.load(given_head)
        if frozen:
            module.requires_grad_(False)
        elif self.pretrained and not given_head and self.device.type != "meta":
            self._fit_head(network, task)
        self._networks.add(network)
        return network

    @torch.no_grad()
    def _fit_head(self, network: Network, task: Task) -> None:
        """Start from the frozen features' answer: a random head's gradients would spoil a pretrained body."""
        with self.seeded(task, "probe"):
            rows = torch.randperm(len(task.train), device=self.device)[:_PROBED_EXAMPLES]
            batches = map(task.train.to(self.device).batch, rows.split(_PROBED_AT_ONCE))
            with self.autocast():
                pairs = [(network.eval().features(inputs).float(), labels) for inputs, labels in batches]
            features, labels = map(torch.cat, zip(*pairs, strict=True))
            probe = fit_probe(features, labels, task.n_classes)
        network.train().load({"head.weight": probe.weight, "head.bias": probe.bias})

    def network(self, tensors: Mapping[str, Tensor], *, shared: bool = False) -> Network:
        """The network in evaluation mode that has these tensors. A `shared` body is in their memory: only read it."""
        body, given_head = split_head(tensors)
        # On the meta device its initialisation draws no random numbers.
        head = nn.Linear(self.n_features, len(given_head["head.weight"]), "head.bias" in given_head, device="meta")
        for name, parameter in list(head.named_parameters()):
            setattr(head, name, nn.Parameter(torch.empty(parameter.shape, device=self.device)))
        network = Network(self.bodies.holding(body, shared), head, self.traits).eval()
        network.load(given_head)
        self._networks.add(network)
        return network

    def cross_entropy(self, forward: Callable[[Tensor], Tensor]) -> Loss:
        smoothing = self.recipe.label_smoothing
        return lambda inputs, labels: F.cross_entropy(forward(inputs), labels, label_smoothing=smoothing)

    def reuse(self, phase: Phase, task: Task, *arguments: Any) -> Tensors:
        """`phase(trainer, task, *arguments)`, which a sweep computes once for all the trials that ask for it.

        `phase` is a module-level function of its arguments alone: settings, tensors by name and numbers.
        """

        def compute() -> Tensors:
            with self.seeded(task, getattr(phase, "__name__", "phase")):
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
        before_step: Callable[[int], Hashable] = lambda index: None,
    ) -> None:
        """Minimise `loss(inputs, labels)` and the groups' penalties on `task.train`, with a new optimiser.

        `before_update` may edit the gradients. No step reads a value back from the device.
        `before_step` gets each step's number. Steps for which it returns the same value may share a CUDA graph.
        """
        recipe = recipe or self.recipe
        if len(task.train) < 2:
            raise InputError(f"Task {task.name} has {len(task.train)} training examples; it needs at least 2.")
        on_gpu = self.device.type == "cuda"
        capture = on_gpu and (self._replayable if recipe.cuda_graphs == "auto" else recipe.cuda_graphs)
        updater = Updater(groups, recipe, on_gpu, before_update)  # so that graphs do not change the rounding
        augment = augmentation_of(recipe)
        watches = {network: BufferWatch(network) for network in self._trained_by(updater)}

        def step(rows: Tensor) -> Tensor:
            inputs, labels = task.train.batch(rows, augment)
            updater.clear()
            with self.autocast():
                value = loss(inputs, labels)
            value.backward()
            updater.update()
            return value.detach()

        @cache
        def step_of(variant: Hashable) -> Step:
            return self._graphs.captured(step) if capture else step

        with self.seeded(task, phase), torch.enable_grad():
            means = self._run_epochs(task, phase, recipe, updater, lambda index: step_of(before_step(index)))
        updater.clear()
        if self.device.type == "meta":
            return
        self.losses += means.tolist()
        self.history.append((phase, means.tolist()))
        if not torch.stack([tensor.detach().sum() for tensor in (means, *updater.tensors)]).isfinite().all():
            raise DivergenceError(
                f"The loss is not finite on task {task.name}, phase {phase!r}. Try a lower lr than {recipe.lr:g}."
            )
        for network, watch in watches.items():
            if recipe.running_statistics == "measured":
                self._measure_statistics(network, task, recipe)
            watch.settle()

    def _trained_by(self, updater: Updater) -> list[Network]:
        trained = set(map(id, updater.tensors))
        return [network for network in self._networks if not trained.isdisjoint(map(id, network.parameters()))]

    def _run_epochs(
        self, task: Task, phase: str, recipe: Recipe, updater: Updater, step_at: Callable[[int], Step]
    ) -> Tensor:
        """Returns each epoch's mean loss."""
        count = len(task.train)
        length = max(count, recipe.min_epoch)
        sizes = batch_sizes(length, recipe.batch_size)
        steps = max(1, round(recipe.epochs * len(sizes)))
        means = torch.zeros(math.ceil(steps / len(sizes)), device=self.device)
        label = f"Task {task.name}, {phase}"
        for epoch, first in enumerate(range(0, steps, len(sizes))):
            passes = [torch.randperm(count, device=self.device) for _ in range(0, length, count)]
            batches = torch.cat(passes)[:length].split(sizes)[: steps - first]
            for index, rows in enumerate(batches, start=first):
                self.progress(label, index, steps)
                updater.scale_lr(lr_factor(recipe, index, steps, length))
                means[epoch].add_(step_at(index)(rows), alpha=1 / len(batches))
        self.progress(label, steps, steps)
        self.updates += steps
        return means

    def _measure_statistics(self, network: Network, task: Task, recipe: Recipe) -> None:
        """On as many examples as the phase had, or it would take longer than a short warm-up itself."""
        seen = math.ceil(recipe.epochs * max(len(task.train), recipe.min_epoch))
        with self.seeded(task, "statistics"), self.autocast():
            inputs, _ = task.train.batch(torch.arange(1, device=self.device))
            if isinstance(inputs, Tensor) and inputs.shape[1:] == self.shape:  # a phase may train on something else
                measure_statistics(network, task.train, seen)
