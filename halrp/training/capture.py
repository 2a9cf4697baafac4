"""Replay a training step as a CUDA graph, which spares the launch of each of its small kernels."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

_EAGER_STEPS = 3  # they create the optimiser's state and cuDNN's plans, which a capture cannot


def captured(step: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`step(rows) -> loss` with one graph per batch size. The loss is overwritten by the next call."""
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
    calls: Counter[int] = Counter()
    side = torch.cuda.Stream()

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
            graph, static_rows = torch.cuda.CUDAGraph(), rows.clone()
            with torch.cuda.graph(graph, stream=side):
                graphs[size] = graph, static_rows, step(static_rows)
        graph, static_rows, loss = graphs[size]
        static_rows.copy_(rows)
        graph.replay()
        return loss

    return replay
