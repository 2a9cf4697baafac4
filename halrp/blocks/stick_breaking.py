"""Variational inference for the gates of an Indian buffet process, by stick breaking."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_SERIES_TERMS = 15


def clipped_logit(probability: Tensor) -> Tensor:
    return probability.logit(1e-3)


def uniform_like(tensor: Tensor) -> Tensor:
    """Uniform draws, kept off 0 and 1 so that their logarithms are finite."""
    return torch.rand_like(tensor).clamp_(1e-5, 1 - 1e-5)


def draw_prior(log_c: Tensor, log_d: Tensor, sizes: list[int]) -> Tensor:
    """Each factor's prior probability: in each layer of `sizes`, the running product of Kumaraswamy(c, d) draws."""
    log_u = uniform_like(log_c).log()
    log_v = (-(log_u / log_d.exp()).expm1()).log() / log_c.exp()  # v = (1 − u^(1/d))^(1/c)
    return torch.cat([layer.cumsum(0) for layer in log_v.split(sizes)]).exp()


def gate_divergence(y: Tensor, posterior: Tensor, prior: Tensor, temperature: Tensor) -> Tensor:
    """The one-draw estimate of KL(posterior ‖ prior) for relaxed gates, at the drawn logits `y`."""
    q = clipped_logit(posterior) - temperature * y
    p = clipped_logit(prior) - temperature * y
    return (q - p - 2 * (F.softplus(q) - F.softplus(p))).sum()


def stick_divergence(log_c: Tensor, log_d: Tensor, log_c0: Tensor, log_d0: Tensor) -> Tensor:
    """KL(Kumaraswamy(c, d) ‖ Kumaraswamy(c₀, d₀)). The series in it vanishes at d₀ = 1 and is cut short otherwise."""
    d = log_d.exp()
    ratio = (log_c0 - log_c).exp()
    a = torch.arange(1, _SERIES_TERMS + 1, device=d.device)[:, None] * ratio
    beta = (a.lgamma() + d.lgamma() - (a + d).lgamma()).exp()
    series = (beta / (a + d)).sum(0)
    closed = log_c + log_d - log_c0 - log_d0 - (1 - ratio) * (np.euler_gamma + d.digamma() + 1 / d) - (d - 1) / d
    return (closed + log_d0.expm1() * ratio * d * series).sum()
