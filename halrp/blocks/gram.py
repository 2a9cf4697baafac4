"""Singular values and vectors by way of a Gram matrix, which is cheaper than an SVD where one side is short."""

import torch
from torch import Tensor


def spectrum(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The squared singular values from the largest down, and their vectors as columns."""
    squares, vectors = torch.linalg.eigh(gram)
    return squares.flip(0).clamp(min=0), vectors.flip(1)
