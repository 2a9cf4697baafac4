"""Replay a training step as a CUDA graph, which spares the launch of each of its small kernels."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from halrp.data.examples import Examples

Step = Callable[[Tensor], Tensor]

_PLAIN_FAMILIES = "activation batchnorm container conv dropout flatten linear normalization pooling"
CHECKPOINT_FAMILIES = ("convnext", "dinov2", "resnet", "vit")  # of transformers; test_cuda.py has each
_PLAIN_LAYERS = (
    "halrp.",
    "transformers.activations",
    *(f"torch.nn.modules.{family}" for family in _PLAIN_FAMILIES.split()),
    *(f"transformers.models.{family}." for family in CHECKPOINT_FAMILIES),
)
_WATCHED_STEPS = 2  # the first may wait for the device only to fill a cache
_WAIT_WARNING = "called a synchronizing CUDA operation"
_WATCH_WARNING = "Synchronization debug mode is a prototype"


def is_replayable(method: type, body: nn.Module, data: Iterable[Examples]) -> bool:
    """Whether a step runs only code that is known to launch the same kernels each time, and to read nothing back.

    A replay skips all Python. So a counter, a hook or a draw from numpy in other code would silently stand still.
    """
    is_built_in = method.__module__.startswith("halrp.methods.")
    return is_built_in and has_plain_layers(body) and all(map(_is_plain_images, data))


def has_plain_layers(body: nn.Module) -> bool:
    return all(map(_is_plain, body.modules()))


def _is_plain(layer: nn.Module) -> bool:
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
    counts_batches = isinstance(layer, nn.modules.batchnorm._NormBase) and layer.momentum is None
    is_altered = any(hooks) or "forward" in vars(layer)
    return type(layer).__module__.startswith(_PLAIN_LAYERS) and not is_altered and not counts_batches


def _is_plain_images(examples: Examples) -> bool:
    is_ours = type(examples) is Examples and type(examples.transform).__module__.startswith("halrp.")
    return is_ours and examples.inputs.dim() == 4


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all phases: cuBLAS keeps a workspace for each stream, and autograd remembers a tensor's."""
    return torch.cuda.Stream(device)


def _watched(step: Step, rows: Tensor) -> tuple[Tensor, bool]:
    """Also whether the step waited for the device. A capture would fail at that, and spoil the process's CUDA state."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            loss = step(rows)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    for each in caught:
        if not str(each.message).startswith((_WAIT_WARNING, _WATCH_WARNING)):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return loss, any(str(each.message).startswith(_WAIT_WARNING) for each in caught)


class Graphs:
    """Those of one trainer. They take turns in one pool of memory, so only the first has to ask CUDA for any."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._latest: torch.cuda.CUDAGraph | None = None  # a pool lasts only as long as a graph in it

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, (self.device,)

    def captured(self, step: Step) -> Step:
        """`step(rows) -> loss` with one graph per batch size. The loss is overwritten by the next call."""
        replays: dict[int, Step] = {}
        waited: dict[int, list[bool]] = defaultdict(list)  # by size, for each step that was watched

        def watch(rows: Tensor) -> Tensor:
            loss, has_waited = _watched(step, rows)
            waited[len(rows)].append(has_waited)
            return loss

        def run(rows: Tensor) -> Tensor:
            size = len(rows)
            with torch.cuda.device(self.device):  # or it is captured on GPU 0
                if all(waited[size]):  # a first step too: it makes cuDNN's plans and the caches, which a capture cannot
                    eager = watch if len(waited[size]) < _WATCHED_STEPS else step
                    return self._aside(lambda: eager(rows))
                if size not in replays:
                    replays[size] = self._capture(step, rows.clone())
                return replays[size](rows)

        return run

    def _aside(self, work: Callable[[], Tensor]) -> Tensor:
        side = _side_stream(self.device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = work()
        torch.cuda.current_stream().wait_stream(side)
        return result

    def _capture(self, step: Step, static_rows: Tensor) -> Step:
        """`torch.cuda.graph` would wait for the device and empty the allocator's cache, in each short phase."""
        free, _ = torch.cuda.mem_get_info()
        if 2 * torch.cuda.memory_reserved() > free:  # a graph takes a step's memory once more, and keeps it
            return lambda rows: self._aside(lambda: step(rows))
        graph = torch.cuda.CUDAGraph()

        def record() -> Tensor:
            graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
            try:
                return step(static_rows)
            finally:
                graph.capture_end()

        loss = self._aside(record)
        self._latest = graph

        def replay(rows: Tensor) -> Tensor:
            static_rows.copy_(rows)
            graph.replay()
            return loss

        return replay
