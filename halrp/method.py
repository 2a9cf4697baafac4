"""What a continual-learning method is: three sets of tensors, a way to learn and a way to assemble a network."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from halrp import settings
from halrp.data.examples import Examples, Task
from halrp.errors import DivergenceError, InputError
from halrp.network import Network, Tensors, snapshot, split_head
from halrp.training.hardware import exact_arithmetic
from halrp.training.trainer import Group, Trainer

EVALUATION_BATCH = 128
REPLAY = "replay/"  # begins the keys of `memory` that hold training examples, which are saved only on request


@dataclass(frozen=True)
class Size:
    """`parameters` and `stored_bytes` serve inference on all tasks; `learning_*` add what further learning needs."""

    parameters: int
    stored_bytes: int
    learning_parameters: int
    learning_bytes: int
    increment: float


class Method:
    """Implement `learn`, and keep all that was learned in these three, which are saved and restored for you.

    - `shared`: tensors that every task's network is built from.
    - `tasks[name]`: one task's own tensors.
    - `memory`: tensors that only further learning needs.
    """

    Settings: ClassVar[type[settings.Settings]] = settings.Settings
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # by recipe name: values that replace the benchmark's
    joint: ClassVar[bool] = False  # not continual: `stream` holds all tasks from the start
    takes_single_class: ClassVar[bool] = False  # it can learn a task that has only one

    def __init__(self, trainer: Trainer, settings: Any = None) -> None:
        self.trainer = trainer
        self.settings: Any = settings or self.Settings()
        self.shared: Tensors = {}
        self.tasks: dict[str, Tensors] = {}
        self.memory: Tensors = {}
        self.stream: Sequence[Task] = ()

    def learn(self, task: Task) -> None:
        """Learn `task`, and put its tensors in `self.tasks[task.name]`."""
        raise NotImplementedError

    def assemble(self, own: Tensors) -> nn.Module:
        """A task's network, from `self.shared` and the task's `own` tensors."""
        # A subclass may write to what it gets from here, so it gets a copy.
        return self.trainer.network(self.shared | own, shared=type(self).assemble is Method.assemble)

    @property
    def forgets(self) -> bool:
        """False promises that later tasks leave an old task's logits exactly as they were."""
        return True

    @staticmethod
    def first_task_decides(settings: Any) -> bool:
        """True promises that final logits depend on the order only through its first task. It is not inherited."""
        return False

    def ranks(self, own: Tensors) -> dict[str, tuple[int, int]]:
        """(rank, full rank) by layer, for methods that have ranks."""
        return {}

    def count(self, name: str, tensor: Tensor) -> int:
        """How many parameters a stored tensor counts for. Statistics, masks and indices count only as bytes."""
        if name.startswith(REPLAY):
            return tensor.numel()
        is_buffer = ".running_" in name or name.removeprefix("body.") in self.trainer.traits.constants
        return tensor.numel() if tensor.is_floating_point() and not is_buffer else 0

    def first_body(self, task: Task) -> Tensors:
        """Train a whole network on the first task, keep its head as the task's own, and return its body."""
        body, self.tasks[task.name] = split_head(self.trainer.reuse(train_whole, task))
        return body

    def pretrained_body(self) -> Tensors:
        """The model's own tensors, in their own memory: replace one, and never write to it."""
        return {name: tensor.detach() for name, tensor in self.trainer.headless().tensors().items()}

    def trained_the_base(self, name: str) -> bool:
        """Whether `shared` came from this task."""
        return bool(self.shared) and not self.trainer.pretrained and name == next(iter(self.tasks))

    def forget(self, name: str) -> None:
        """Remove a task, and leave the state of a run that never saw it."""
        if self.joint or self.forgets or not promises_first_task(type(self), self.settings):
            raise InputError(
                f"Under {type(self).__name__} each task leaves traces in what the others use, "
                "so none can be taken out. Under halrp_plus it can."
            )
        if self.trained_the_base(name):
            raise InputError(f"Task {name!r} trained the base that all other tasks build on, so it has to stay.")
        del self.tasks[name]

    def step(self, task: Task) -> None:
        """`learn`, made repeatable: the result is the same after a restore as in an unbroken run."""
        if task.name in self.tasks:
            raise InputError(f"Task {task.name!r} has been learned already.")
        self.trainer.check()
        serving = self.trainer.serving(type(self), [task, *self.stream])
        with exact_arithmetic(self.trainer.device), self.trainer.seeded(task, "learn"), serving:
            self.learn(task.to(self.trainer.device))
        if task.name not in self.tasks:
            raise InputError(f"{type(self).__name__}.learn must put the task's tensors in self.tasks[task.name].")
        self.shared = self._settled(self.shared, copy=False)
        self.memory = self._settled(self.memory, copy=False)
        for name in list(self.tasks) if self.forgets else [task.name]:
            self.tasks[name] = self._settled(self.tasks[name], copy=False)

    def parts(self) -> dict[str, Tensors]:
        """The whole state, tasks in learning order."""
        return {"shared": self.shared, "memory": self.memory} | {f"task/{k}": own for k, own in self.tasks.items()}

    def restore(self, parts: Mapping[str, Tensors], copy: bool = True) -> None:
        """Take over the result of `parts`."""
        state = {part: self._settled(tensors, copy) for part, tensors in parts.items()}
        self.shared = state.pop("shared")
        self.memory = state.pop("memory")
        self.tasks = {part.removeprefix("task/"): own for part, own in state.items()}

    def _settled(self, tensors: Tensors, copy: bool) -> Tensors:
        """Key order, strides and alignment all reach the last bit, so fix them. A tensor that is in order stays."""
        settled = {}
        for key in sorted(tensors):
            tensor = tensors[key]
            is_compact = tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
            if tensor.requires_grad or type(tensor) is not Tensor:
                tensor = tensor.detach()
            must_copy = copy or not is_compact
            settled[key] = tensor.to(self.trainer.device, copy=must_copy, memory_format=torch.contiguous_format)
        return settled

    def network(self, name: str) -> nn.Module:
        """Task `name`'s network in evaluation mode. It cannot depend on `memory` or on another task's tensors."""
        view = copy.copy(self)
        view.tasks = {name: self.tasks[name]}
        view.memory = {}
        with torch.no_grad():
            return view.assemble(self.tasks[name]).eval()

    def logits(self, name: str, *splits: Examples) -> list[Tensor]:
        """Task `name`'s logits on each of `splits`."""
        network = self.network(name)
        return [torch.cat([logits for logits, _ in self.logit_blocks(name, split, network)]) for split in splits]

    @torch.no_grad()
    def logit_blocks(
        self, name: str, examples: Examples, network: nn.Module | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """(logits, labels) by batch. They are computed in float32, as those of a loaded or exported model are."""
        network = self.network(name) if network is None else network
        for inputs, labels in examples.to(self.trainer.device).batches(EVALUATION_BATCH):
            with exact_arithmetic(self.trainer.device):
                logits = network(inputs).float()
            if not logits.isfinite().all():
                raise DivergenceError(f"The logits of task {name} are not finite.")
            yield logits, labels

    def joint_logits(self, examples: Examples) -> dict[str, Tensor]:
        """Without the task: each task's logits for all `examples`, on one scale, so that the largest is the answer.

        An example's row depends on no other example. Tasks come in order of name, so that ties ignore their order.
        """
        return {name: self.logits(name, examples)[0] for name in sorted(self.tasks)}

    def _count(self, parts: Iterable[Tensors]) -> tuple[int, int]:
        tensors = [item for part in parts for item in part.items()]
        return sum(self.count(*item) for item in tensors), sum(tensor.nbytes for _, tensor in tensors)

    def base_parameters(self) -> int:
        """The body and the first task's head: what an increment is relative to."""
        _, head = split_head(next(iter(self.tasks.values())))
        return sum(tensor.numel() for tensor in (*self.trainer.template.parameters(), *head.values()))

    def size(self) -> Size:
        parameters, stored = self._count([self.shared, *self.tasks.values()])
        more_parameters, more_stored = self._count([self.memory])
        increment = parameters / self.base_parameters() - 1
        return Size(parameters, stored, parameters + more_parameters, stored + more_stored, increment)


def promises_first_task(method: type[Method], settings: Any) -> bool:
    """A subclass may learn in any other way, so only a class's own `first_task_decides` counts."""
    return "first_task_decides" in vars(method) and method.first_task_decides(settings)


def decayed(network: Network, decay: float) -> list[Group]:
    """All of a network's parameters, with weight decay on the body's weights only."""
    weights = network.weights()
    others = [parameter for name, parameter in network.named_parameters() if name not in weights]
    return [Group(weights.values(), decay=decay), Group(others)]


def train_whole(trainer: Trainer, task: Task, body: Tensors | None = None) -> Tensors:
    """Train every parameter of a network on `task`, from `body` or from the start."""
    network = trainer.new_network(task, body)
    trainer.fit(task, "whole", decayed(network, trainer.recipe.weight_decay), trainer.cross_entropy(network))
    return snapshot(network.tensors())
