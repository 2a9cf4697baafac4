"""Replay a training step as a CUDA graph, which spares the launch of each of its small kernels."""

from collections import Counter
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_EAGER_STEPS = 3  # they create the optimiser's state and cuDNN's plans, which a capture cannot


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all phases: cuBLAS keeps a workspace for each stream, and autograd remembers a tensor's."""
    return torch.cuda.Stream(device)


def captured(step: Callable[[Tensor], Tensor], device: torch.device) -> Callable[[Tensor], Tensor]:
    """`step(rows) -> loss` with one graph per batch size. The loss is overwritten by the next call."""
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
    calls: Counter[int] = Counter()
    side = _side_stream(device)

    def replay(rows: Tensor) -> Tensor:
        size = len(rows)
        calls[size] += 1
        if calls[size] <= _EAGER_STEPS:
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                loss = step(rows)
            torch.cuda.current_stream().wait_stream(side)
            return loss
        if size not in graphs:
            graph = torch.cuda.CUDAGraph()
            static_rows = rows.clone()
            with torch.cuda.graph(graph, stream=side):
                graphs[size] = graph, static_rows, step(static_rows)
        graph, static_rows, loss = graphs[size]
        static_rows.copy_(rows)
        graph.replay()
        return loss

    def replay_on_device(rows: Tensor) -> Tensor:
        with torch.cuda.device(device):  # or it is captured on GPU 0
            return replay(rows)

    return replay_on_device
