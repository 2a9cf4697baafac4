"""A replay buffer: a uniform sample of all the examples that were trained on, kept in a method's `memory`."""

import json
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from halrp.blocks.union import joined, kind_of, united
from halrp.data.augmentation import NONE, Augmentation, augmentation_of
from halrp.data.examples import Examples, Task, Transform
from halrp.errors import InputError
from halrp.inputs import Resizing
from halrp.method import REPLAY, Method
from halrp.network import Tensors

# These stay in a file that is saved without examples, and so tell that it lacks them.
_COUNTS = "buffer/counts"  # of the examples that were offered, and of their classes
_TRANSFORM = "buffer/transform/"
_LOGITS = f"{REPLAY}logits"
_VAST = 1 << 62  # a draw below this leaves a remainder that is as good as uniform


class Reservoir:
    """Reservoir sampling (Vitter, 1985) of whole numbers, a batch at a time. No value is read back from the device.

    It goes on from `held`, the sample of the `seen` numbers so far.
    """

    def __init__(self, size: int, held: Tensor, seen: int) -> None:
        self.size = size
        self.seen = held.new_tensor(seen)
        self.items = held.new_zeros(size + 1)  # the last slot takes what is turned away
        self.items[: len(held)] = held
        self._starts_full = seen >= size  # which spares each step a few operations
        self._arrivals = held.new_full((size + 1,), -1)

    def offer(self, items: Tensor) -> Tensor:
        """Returns the slot that each went to, which is `size` for those that are not kept."""
        arrivals = self.seen + torch.arange(len(items), device=items.device)
        slots = torch.randint_like(arrivals, _VAST).remainder_(arrivals + 1).clamp_(max=self.size)
        if not self._starts_full:
            slots = torch.where(arrivals < self.size, arrivals, slots)
        # Of several for one slot the last stays. A plain write would leave that to the order of threads.
        self._arrivals.scatter_reduce_(0, slots, arrivals, "amax")
        slots.masked_fill_(self._arrivals.index_select(0, slots) != arrivals, self.size)
        self.items.index_copy_(0, slots, items)
        self.seen.add_(len(items))
        return slots

    def draw(self, count: int) -> Tensor:
        """Filled slots, with replacement."""
        filled = self.size if self._starts_full else self.seen.clamp(1, self.size)
        return torch.randint(_VAST, (count,), device=self.items.device).remainder_(filled)


class Replayed(NamedTuple):
    inputs: Tensor
    labels: Tensor
    logits: Tensor  # as they were offered; a class that came later has the example's lowest


class Replay:
    """The buffer of at most `size` examples while `method` learns `task`.

    Give `Trainer.fit` this object's `task`, whose labels go on from the earlier tasks' classes. In the loss, `draw`
    examples if there are `old_classes`, and then `offer` the present batch. After `fit`, call `store`.

    Running statistics are measured on the mixture that replayed examples were normalised in: the buffer, and the
    present task for `present_share` of a batch.
    """

    def __init__(
        self, method: Method, task: Task, size: int, *, with_logits: bool = False, present_share: float = 0.5
    ) -> None:
        if size < 1:
            raise InputError(f"A replay buffer needs a size of at least 1, not {size}.")
        if type(task.train) is not Examples:
            raise InputError(f"A replay buffer keeps plain Examples, not {type(task.train).__name__}.")
        self._method = method
        self._task = task
        self._present_share = present_share
        self._augment = augmentation_of(method.trainer.recipe)
        self._seen_before, self.old_classes = method.memory.get(_COUNTS, torch.tensor([0, 0])).tolist()
        self.classes = self.old_classes + task.n_classes
        _described(task.train.transform)  # refuse it before the training, not after
        self._present = replace(task.train, labels=task.train.labels + self.old_classes)
        self._sources, self._first_row, old_rows = _pooled(_stored(method, task), self._present)
        self._pool = united(self._sources)
        self._latest = old_rows[:0]

        # After a change of size, a random part or evenly spread copies are a uniform sample again.
        count = min(size, self._seen_before)
        order = torch.randperm(len(old_rows), device=old_rows.device)
        kept = order[torch.arange(count, device=order.device) % max(len(order), 1)]
        self._reservoir = Reservoir(size, old_rows[kept], self._seen_before)
        self._logits = torch.zeros(size + 1, self.classes if with_logits else 0, device=order.device)
        if with_logits and count:
            if _LOGITS not in method.memory:
                raise InputError("The replay buffer was filled without logits, so it cannot go on with them.")
            old = method.memory[_LOGITS][kept]
            self._logits[:count] = old.amin(1, keepdim=True)
            self._logits[:count, : self.old_classes] = old

    @property
    def task(self) -> Task:
        train = self._present
        return replace(self._task, train=_Offered(train.inputs, train.labels, train.transform, self))

    def draw(self, count: int) -> Replayed:
        """Each example is augmented anew, and goes through the transform of its own task."""
        slots = self._reservoir.draw(count)
        inputs, labels = self._pool.batch(self._reservoir.items.index_select(0, slots), self._augment)
        return Replayed(inputs, labels, self._logits.index_select(0, slots))

    def offer(self, logits: Tensor | None = None) -> None:
        """Offer the batch that the loss was given, with its `logits` for all `classes` if those are kept."""
        slots = self._reservoir.offer(self._latest + self._first_row)
        if logits is not None:
            self._logits.index_copy_(0, slots, logits.detach().float())

    def _mixture(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The task's `rows` also take the place of the few examples that the buffer has of it."""
        held = self._reservoir.items.index_select(0, self._reservoir.draw(len(rows)))
        is_old = self._pool.labels.index_select(0, held) < self.old_classes
        is_replayed = torch.rand(len(rows), device=rows.device) >= self._present_share
        return self._pool.batch(torch.where(is_old & is_replayed, held, rows + self._first_row))

    def store(self) -> None:
        """Put the buffer in the method's `memory`."""
        seen = int(self._reservoir.seen)
        if seen == self._seen_before:
            raise InputError("The replay buffer was offered no example of this task. Call its `offer` in the loss.")
        rows, slots = self._reservoir.items[: min(seen, self._reservoir.size)].sort(stable=True)
        stored = {_COUNTS: torch.tensor([seen, self.classes])}
        if self._logits.numel():
            stored[_LOGITS] = self._logits[slots]
        start = 0
        index = 0
        for source in self._sources:
            own = rows[(rows >= start) & (rows < start + len(source))] - start
            start += len(source)
            if len(own):
                stored[f"{REPLAY}{index}/inputs"] = source.take(own)
                stored[f"{REPLAY}{index}/labels"] = source.labels[own]
                stored[f"{_TRANSFORM}{index}"] = _described(source.transform)
                index += 1
        memory = self._method.memory
        self._method.memory = {key: memory[key] for key in memory if not key.startswith((REPLAY, _TRANSFORM))} | stored


@dataclass(frozen=True)
class _Offered(Examples):
    """A task's examples, which tell the buffer what each step is given."""

    replay: Replay | None = None

    def batch(self, rows: Tensor, augment: Augmentation = NONE) -> tuple[Tensor, Tensor]:
        assert self.replay is not None
        if not torch.is_grad_enabled():  # running statistics are being measured, and they serve every task
            return self.replay._mixture(rows)
        self.replay._latest = rows
        return super().batch(rows, augment)


def _pooled(old: list[Examples], new: Examples) -> tuple[list[Examples], int, Tensor]:
    """Sources with `new` joined to the set that is like it; the row where `new` starts; the rows of `old`."""
    alike = next((index for index, each in enumerate(old) if kind_of(each) == kind_of(new)), len(old))
    sources = [*old[:alike], joined([*old[alike : alike + 1], new]), *old[alike + 1 :]]
    first_row = sum(map(len, old[: alike + 1]))
    old_rows = torch.arange(sum(map(len, old)), device=new.labels.device)
    old_rows[first_row:] += len(new)
    return sources, first_row, old_rows


def _stored(method: Method, task: Task) -> list[Examples]:
    memory = method.memory
    count = sum(key.startswith(_TRANSFORM) for key in memory)
    if count and f"{REPLAY}0/inputs" not in memory:
        raise InputError(
            f"{type(method).__name__} cannot learn task {task.name!r} without the examples that it replays, and this "
            "model was saved without them. It can still predict. To learn on, save it with with_examples=True."
        )
    return [_source(memory, index) for index in range(count)]


def _source(memory: Tensors, index: int) -> Examples:
    fields = json.loads(bytes(memory[f"{_TRANSFORM}{index}"].tolist()))
    transform = Resizing(**fields) if "size" in fields else Transform(**fields)
    return Examples(memory[f"{REPLAY}{index}/inputs"], memory[f"{REPLAY}{index}/labels"], transform)


def _described(transform: Transform) -> Tensor:
    """As the bytes of JSON, since `memory` holds only tensors."""
    if type(transform) not in (Transform, Resizing):
        raise InputError(
            f"A replay buffer can store a halrp.Transform, but not {type(transform).__name__}. "
            "Apply it to the inputs beforehand."
        )
    return torch.tensor(list(json.dumps(asdict(transform)).encode()), dtype=torch.uint8)
