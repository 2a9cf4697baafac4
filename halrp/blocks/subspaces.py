"""Orthonormal bases of the spaces that a layer's inputs or outputs lie in, grown task by task."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.blocks.gram import spectrum
from halrp.network import Network, Tensors

Rows = Callable[[nn.Module, Tensor, Tensor], Iterable[Tensor]]

_CHUNK = 16  # images at a time, since their patches take k² times their memory
_ROWS = 1 << 14  # of a layer's outputs at a time


def input_rows(layer: nn.Module, x: Tensor, _: Tensor) -> Iterable[Tensor]:
    """The vectors that the rows of the weight are multiplied with: a convolution's are its patches, by group."""
    if not isinstance(layer, nn.Conv2d):
        yield x.reshape(-1, x.shape[-1])
        return
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    for images in x.split(_CHUNK):
        padded = F.pad(images, layer._reversed_padding_repeated_twice, mode)
        patches = F.unfold(padded, layer.kernel_size, layer.dilation, 0, layer.stride)
        yield patches.transpose(1, 2).reshape(-1, layer.weight[0].numel())


def output_rows(layer: nn.Module, _: Tensor, y: Tensor) -> Iterable[Tensor]:
    """The layer's outputs less its bias: a convolution has one for each image and position."""
    y = y.movedim(1, -1) if isinstance(layer, nn.Conv2d) else y
    for chunk in y.reshape(-1, y.shape[-1]).split(_ROWS):
        yield chunk if layer.bias is None else chunk - layer.bias


def _condense(chunks: Iterable[Tensor]) -> Tensor:
    """A float64 matrix with the Gram matrix of all the rows in `chunks`, and no more rows than columns.

    Each chunk is multiplied in float32, which takes half the time at a relative error of about 1e-7.
    """
    held: list[Tensor] = []
    gram: Tensor | None = None
    for chunk in chunks:
        held.append(chunk)
        if gram is None and sum(map(len, held)) <= chunk.shape[1]:
            continue
        rows = torch.cat(held) if len(held) > 1 else chunk
        held = []
        product = rows.T @ rows
        gram = product.double() if gram is None else gram.add_(product)
    if gram is None:
        return torch.cat(held).double()
    squares, vectors = spectrum(gram)
    return (vectors * squares.sqrt()).T


@torch.no_grad()
def activity(network: Network, inputs: Tensor, rows: Rows) -> Tensors:
    """By weight name, the condensed `rows` of each linear or convolution layer that `network(inputs)` calls."""
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        seen[name].append(_condense(rows(layer, arguments[0], output)))

    with ExitStack() as hooks:
        for name, module, _ in network.layers():
            if isinstance(module, nn.Linear | nn.Conv2d):
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        network(inputs)
    return {name: torch.cat(calls) for name, calls in seen.items()}


def extend(basis: Tensor | None, rows: Tensor, share: float) -> Tensor:
    """`basis` with the fewest further columns that make it hold `share` of the squared norm of `rows`; at least one."""
    rows = rows.double()
    size = rows.shape[1]
    old = rows.new_zeros(size, 0) if basis is None else basis.double()
    residual = rows - rows @ old @ old.T
    wide = len(rows) < size  # then the Gram matrix of the rows is the smaller one
    squares, vectors = spectrum(residual @ residual.T if wide else residual.T @ residual)
    left_out = squares.flip(0).cumsum(0).flip(0)  # with 0, 1, 2... more columns
    count = int((left_out > (1 - share) * rows.square().sum()).sum())
    if basis is None:
        count = max(count, 1)
    count = min(count, size - old.shape[1])
    new = residual.T @ vectors[:, :count] if wide else vectors[:, :count]
    new = torch.linalg.qr(torch.cat([old, new], 1)).Q[:, old.shape[1] :]
    return torch.cat([old, new], 1).float()
