"""Singular values and vectors by way of a Gram matrix, which is cheaper than an SVD where one side is short."""

import torch
from torch import Tensor


def spectrum(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The squared singular values from the largest down, and their vectors as columns."""
    try:
        # On a GPU the float32 solver can fail on matrices of low rank (pytorch#105359), as these often are.
        squares, vectors = torch.linalg.eigh(gram if gram.is_cpu else gram.double())
    except torch.linalg.LinAlgError:
        squares, vectors = torch.linalg.eigh(gram.cpu().double())
    return squares.flip(0).clamp(min=0).to(gram), vectors.flip(1).to(gram)
