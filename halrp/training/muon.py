"""Muon (Jordan et al., 2024): a kernel steps along its momentum, with all singular values brought near one."""

from torch import Tensor

from halrp.kernels.products import added_product, product

_QUINTIC = (3.4445, -4.775, 2.0315)  # of the Newton-Schulz iteration
_ITERATIONS = 5
_LEAST_IN_BFLOAT16 = 1 << 15  # entries: a smaller kernel is no faster in it
_STEP_SIZE = 0.2  # the root mean square of a step, over the learning rate: about AdamW's


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = product(matrix, matrix.T)
        polynomial = added_product(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = added_product(matrix, polynomial, matrix, beta=linear)
    return matrix


def muon_step(
    kernel: Tensor,
    gradient: Tensor,
    average: Tensor,
    lr: float | Tensor,
    momentum: float,
    decay: float,
    bfloat16: bool = False,
) -> None:
    """As under Adam, an entry that has never had a gradient takes no step, so that a method can freeze it."""
    average.lerp_(gradient, 1 - momentum)
    matrix = gradient.lerp(average, momentum).flatten(1)
    if bfloat16 and matrix.numel() >= _LEAST_IN_BFLOAT16:
        matrix = matrix.bfloat16()
    direction = orthogonalised(matrix).to(kernel.dtype)
    size = lr * _STEP_SIZE * max(direction.shape) ** 0.5
    kernel.mul_(1 - lr * decay).sub_(direction.reshape(kernel.shape).mul_(average != 0).mul_(size))
