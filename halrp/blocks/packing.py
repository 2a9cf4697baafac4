"""Masks at one bit per entry and sparse tensors, so that the stored bytes are what a method really needs."""

from collections.abc import Sequence
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.network import Tensors


def _shifts(device: torch.device) -> Tensor:
    return torch.arange(8, dtype=torch.uint8, device=device)


def pack_mask(mask: Tensor) -> Tensor:
    """One bit per entry, or the int32 positions of the set entries where those are smaller."""
    flat = mask.flatten()
    if 32 * int(flat.count_nonzero()) < len(flat):
        return flat.nonzero()[:, 0].int()
    bits = F.pad(flat.to(torch.uint8), (0, -len(flat) % 8)).view(-1, 8)
    return (bits << _shifts(mask.device)).sum(1, dtype=torch.uint8)


def unpack_mask(packed: Tensor, shape: Sequence[int]) -> Tensor:
    if packed.dtype == torch.uint8:
        bits = (packed[:, None] >> _shifts(packed.device)) & 1
        flat = bits.flatten()[: prod(shape)].bool()
    else:
        flat = torch.zeros(prod(shape), dtype=torch.bool, device=packed.device)
        flat.index_fill_(0, packed.long(), True)
    return flat.view(*shape)


def pack_sparse(name: str, tensor: Tensor, keep: Tensor) -> Tensors:
    """The entries of `tensor` where `keep` is set, as `<name>:where` and `<name>:values`."""
    return {f"{name}:where": pack_mask(keep), f"{name}:values": tensor.detach().masked_select(keep)}


def unpack_sparse(name: str, tensors: Tensors, shape: Sequence[int]) -> Tensor:
    """The dense form, with zeros where nothing was kept."""
    values = tensors[f"{name}:values"]
    kept = unpack_mask(tensors[f"{name}:where"], shape)
    return values.new_zeros(*shape).masked_scatter_(kept, values)
