"""Split a freely trained weight into scales of the base weight and a low-rank residual."""

import torch
from torch import Tensor

from halrp.blocks.gram import spectrum
from halrp.lowrank.perturbation import Perturbation, effective_weight, grouped


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator > 0, numerator / denominator, 1.0)


def fit_scales(free: Tensor, base: Tensor, groups: int = 1) -> tuple[Tensor, Tensor]:
    """The least-squares r for each output, then the least-squares s for each input channel given r."""
    free = grouped(free, groups)
    base = grouped(base, groups)
    products = (free * base).sum(3)
    squares = (base * base).sum(3)
    r = _ratio(products.sum(2), squares.sum(2))
    s = _ratio(r[:, None] @ products, r[:, None].square() @ squares)
    return r.flatten(), s.flatten()


class Decomposition:
    """`free` as scales of `base` plus the singular directions of what is left.

    A convolution's residual is its mean over the kernel positions, as published, or with `whole_kernel` all of it.
    """

    def __init__(self, free: Tensor, base: Tensor, groups: int = 1, whole_kernel: bool = False) -> None:
        self.r, self.s = fit_scales(free, base, groups)
        self.residual = grouped(free - effective_weight(base, self.r, self.s), 1)[0]
        matrix = self.residual.flatten(1) if whole_kernel else self.residual.mean(2)
        positions = 1 if whole_kernel else self.residual.shape[2]
        # The Gram matrix of the short side gives every singular value and that side's vectors: for
        # 800 x 3200 in 0.1 s, against 0.6 s for an SVD. The long side is formed for the kept ranks only.
        self.transposed = matrix.shape[0] > matrix.shape[1]
        self.wide = matrix.T if self.transposed else matrix
        squares, self.vectors = spectrum(self.wide @ self.wide.T)
        self.energy = squares * positions  # the squared error that each rank removes

    def truncate(self, rank: int) -> Perturbation:
        """The perturbation with the `rank` largest singular values, each split evenly between U and V."""
        if not rank:
            return Perturbation(self.r, self.s)
        short = self.vectors[:, :rank]
        long = self.wide.T @ short
        root = long.norm(dim=0).sqrt().clamp(min=1e-10)
        if self.transposed:
            return Perturbation(self.r, self.s, u=long / root, v=short * root)
        return Perturbation(self.r, self.s, u=short * root, v=long / root)


class Patterns:
    """A convolution's residual as mixes of a few patterns over the kernel's positions, which all its filters share.

    Learned filters are smooth, so this can hold more than ranks across channels do, and no channel is left out.
    """

    def __init__(self, layer: Decomposition) -> None:
        self.layer = layer
        filters = layer.residual.flatten(0, 1)
        self.price = sum(filters.shape)  # of a rank, in parameters
        self.energy, self.vectors = spectrum(filters.T @ filters)

    def truncate(self, rank: int) -> Perturbation:
        """V has the patterns. U is shaped like a kernel over them, so that it trains as one."""
        if not rank:
            return self.layer.truncate(0)
        patterns = self.vectors[:, :rank].clone()
        mixes = self.layer.residual @ patterns
        return Perturbation(self.layer.r, self.layer.s, mixes[:, :, None], patterns)
