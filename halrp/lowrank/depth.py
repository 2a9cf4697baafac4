"""A body as a chain of blocks, found by running it, and how to run only those from some block on."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from halrp.network import Network


@dataclass(frozen=True)
class Block:
    module: nn.Module
    layers: tuple[str, ...]  # the names of the adaptable weights in it
    output: Tensor | None  # without rows; None unless it is called once and gives a tensor with a row per input


@torch.no_grad()
def find_blocks(network: Network, layers: Collection[str], inputs: Tensor) -> list[Block]:
    """In the order in which they start. A block is a module that does not itself repeat one kind of block."""
    outputs: dict[nn.Module, list[Tensor | None]] = {}

    def started(module: nn.Module, _: Any) -> None:
        outputs.setdefault(module, [])

    def ended(module: nn.Module, _: Any, output: Any) -> None:
        has_rows = isinstance(output, Tensor) and output.shape[:1] == inputs.shape[:1]
        outputs[module].append(output.new_empty(0, *output.shape[1:]) if has_rows else None)

    hooks = [module.register_forward_pre_hook(started) for module in network.body.modules()]
    hooks += [module.register_forward_hook(ended) for module in network.body.modules()]
    try:
        network.features(inputs)
    finally:
        for hook in hooks:
            hook.remove()

    names = {id(weight): name for name, weight in network.named_parameters() if name in layers}
    held = {
        module: tuple(names[id(weight)] for weight in module.parameters() if id(weight) in names)
        for module in network.body.modules()
    }

    def repeats_a_block(module: nn.Module) -> bool:
        kinds = Counter(type(child) for child in module.children() if len(held[child]) > 1)
        return max(kinds.values(), default=0) > 1

    def split(module: nn.Module) -> list[nn.Module]:
        is_chain = len(held[module]) == len(names) or any(map(repeats_a_block, module.modules()))
        if module in outputs and not (is_chain and list(module.children())):
            return [module]
        return [part for child in module.children() for part in split(child)]

    parts = set(split(network.body))
    return [
        Block(module, held[module], results[0] if len(results) == 1 else None)
        for module, results in outputs.items()
        if module in parts
    ]


def lowest(blocks: list[Block], share: float) -> list[Block]:
    """All that comes before the first adapted block, if `share` of those with weights are left as they are."""
    starts = [index for index, block in enumerate(blocks) if block.layers]
    count = min(int(share * len(starts) + 0.5), len(starts) - 1)
    return blocks[: starts[count]] if count > 0 else []


class Shortcut:
    """Runs a network from the output of the last of some `blocks`. `holds` says whether that gives the same."""

    def __init__(self, network: Network, blocks: list[Block], shape: tuple[int, ...]) -> None:
        self.network = network
        self.outputs = {block.module: block.output for block in blocks if block.output is not None}
        self.shape = shape

    @property
    def bytes_per_example(self) -> int:
        return self.empty(1).nbytes

    def empty(self, count: int) -> Tensor:
        """For the last block's output on `count` examples."""
        output = next(reversed(self.outputs.values()))
        layout = self.network.traits.layout if output.dim() == 4 else torch.contiguous_format
        return torch.empty(count, *output.shape[1:], dtype=output.dtype, device=output.device, memory_format=layout)

    def run_whole(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The last block's output, and the network's features."""
        kept = []
        with next(reversed(self.outputs)).register_forward_hook(lambda _, __, output: kept.append(output.clone())):
            features = self.network.features(inputs)
        return kept[0], features

    def features(self, hidden: Tensor) -> Tensor:
        """From what `run_whole` kept, which they may overwrite."""
        with self._skipping(hidden):
            return self.network.features(torch.zeros(len(hidden), *self.shape, device=hidden.device))

    @torch.no_grad()
    def holds(self, inputs: Tensor) -> bool:
        if not self.outputs or self.network.traits.reentrant:
            return False
        hidden, expected = self.run_whole(inputs)
        try:
            return torch.equal(self.features(hidden), expected)
        except (RuntimeError, TypeError, ValueError, AttributeError):  # it needs more of them than their outputs
            return False

    @contextmanager
    def _skipping(self, hidden: Tensor) -> Iterator[None]:
        """The blocks before the last give zeros."""
        *earlier, last = self.outputs
        own = {module: vars(module)["forward"] for module in self.outputs if "forward" in vars(module)}
        for module in earlier:
            vars(module)["forward"] = partial(_zeros, self.outputs[module], len(hidden))
        vars(last)["forward"] = lambda *_, **__: hidden
        try:
            yield
        finally:
            for module in self.outputs:
                del vars(module)["forward"]
            for module, forward in own.items():
                vars(module)["forward"] = forward


def _zeros(like: Tensor, count: int, /, *_: Any, **__: Any) -> Tensor:
    return like.new_zeros(count, *like.shape[1:])
