"""Muon (Jordan et al., 2024): a kernel steps along its momentum, with all singular values brought near one."""

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.775, 2.0315)  # of the Newton-Schulz iteration
_ITERATIONS = 5
_STEP_SIZE = 0.2  # the root mean square of a step, over the learning rate: about AdamW's


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def muon_step(
    kernel: Tensor, gradient: Tensor, average: Tensor, lr: float | Tensor, momentum: float, decay: float
) -> None:
    """As under Adam, an entry that has never had a gradient takes no step, so that a method can freeze it."""
    average.lerp_(gradient, 1 - momentum)
    direction = orthogonalised(gradient.lerp(average, momentum).flatten(1))
    size = lr * _STEP_SIZE * max(direction.shape) ** 0.5
    kernel.mul_(1 - lr * decay).sub_(direction.reshape(kernel.shape).mul_(average != 0).mul_(size))
