import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from halrp.lowrank.decomposition import Decomposition, fit_scales
from halrp.lowrank.perturbation import Perturbation
from halrp.lowrank.pruning import prune
from halrp.lowrank.ranks import select_ranks

sizes = st.integers(1, 7)
seeds = st.integers(0, 1000)


def pair(seed, *shape):
    return torch.randn(2, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def least_squares(x, y):
    return np.linalg.lstsq(x.reshape(-1, 1), y.reshape(-1))[0][0]


@given(seeds, sizes, sizes, st.sampled_from([(), (3, 2)]), st.integers(1, 3))
def test_scales_are_the_least_squares_fit(seed, outputs, inputs, kernel, groups):
    free, base = pair(seed, groups * outputs, inputs, *kernel)
    r, s = fit_scales(free, base, groups)
    free, base = free.numpy(), base.numpy()
    expected_r = np.array([least_squares(b, f) for b, f in zip(base, free, strict=True)])
    scaled = np.stack([value * row for value, row in zip(expected_r, base, strict=True)])
    blocks = [slice(g * outputs, (g + 1) * outputs) for g in range(groups)]
    expected_s = [least_squares(scaled[block, i], free[block, i]) for block in blocks for i in range(inputs)]
    np.testing.assert_allclose(r, expected_r)
    np.testing.assert_allclose(s, expected_s)


@given(seeds, sizes, sizes, st.sampled_from([(), (1, 1)]))
def test_full_rank_restores_the_warm_up_weights(seed, outputs, inputs, kernel):
    free, base = pair(seed, outputs, inputs, *kernel)
    assert_close(Decomposition(free, base).truncate(min(outputs, inputs))(base), free)


@given(seeds, sizes, sizes, st.integers(1, 3))
def test_full_rank_restores_whole_kernels(seed, outputs, inputs, groups):
    free, base = pair(seed, groups * outputs, inputs, 3, 2)
    parts = Decomposition(free, base, groups, whole_kernel=True)
    assert_close(parts.truncate(len(parts.energy))(base), free)


@given(seeds, sizes, sizes)
def test_full_rank_restores_a_kernels_mean_over_positions(seed, outputs, inputs):
    free, base = pair(seed, outputs, inputs, 3, 3)
    assert_close(Decomposition(free, base).truncate(min(outputs, inputs))(base).mean((2, 3)), free.mean((2, 3)))


@pytest.mark.parametrize("shape", [(6, 9), (9, 6), (6, 5, 3, 3)])
def test_truncation_is_the_svds_and_energy_is_the_error_that_a_rank_removes(shape):
    free, base = pair(0, *shape)
    parts = Decomposition(free, base)
    residual = free - torch.einsum("j,i,ji...->ji...", parts.r, parts.s, base)
    u, sigma, vt = np.linalg.svd(residual.reshape(*shape[:2], -1).mean(2).numpy(), full_matrices=False)
    kept = parts.truncate(2)
    np.testing.assert_allclose((kept.u @ kept.v.T).detach(), u[:, :2] * sigma[:2] @ vt[:2], atol=1e-10)
    for factor in (kept.u, kept.v):
        np.testing.assert_allclose(factor.detach().norm(dim=0), np.sqrt(sigma[:2]))
    assert_close(residual.square().sum() - (free - kept(base)).square().sum(), parts.energy[:2].sum())


def test_a_weight_that_did_not_move_or_is_zero_decomposes():
    base = pair(0, 4, 5)[0]
    base[1] = 0
    assert_close(Decomposition(base, base).truncate(3)(base), base)


@given(seeds, sizes, sizes, sizes, st.booleans())
def test_factored_linear_layer_equals_the_merged_one(seed, outputs, inputs, rank, with_bias):
    torch.manual_seed(seed)
    outputs, inputs = 8 * outputs, 8 * inputs
    r, s, u, v = torch.randn(outputs), torch.randn(inputs), torch.randn(outputs, rank), torch.randn(inputs, rank)
    base, x, bias = torch.randn(outputs, inputs), torch.randn(5, 3, inputs), torch.randn(outputs) if with_bias else None
    expected = F.linear(x, torch.diag(r) @ base @ torch.diag(s) + u @ v.T, bias)
    assert_close(Perturbation(r, s, u, v).linear(base, bias, x), expected, atol=1e-4, rtol=1e-4)


@given(seeds, st.lists(st.integers(1, 5), min_size=1, max_size=4), st.floats(0.05, 0.99), st.integers(1, 5))
def test_rank_selection_equals_brute_force(seed, lengths, alpha, cap):
    generator = np.random.default_rng(seed)
    layers = [np.sort(generator.random(length))[::-1] * generator.lognormal() for length in lengths]

    def kept(ranks):
        return sum(values[:rank].sum() for values, rank in zip(layers, ranks, strict=True))

    enough = [r for r in itertools.product(*(range(n + 1) for n in lengths)) if kept(r) >= alpha * kept(lengths)]
    best = min(enough, key=lambda ranks: (sum(ranks), -kept(ranks)))
    chosen = select_ranks({str(i): torch.tensor(values) for i, values in enumerate(layers)}, alpha, cap)
    assert list(chosen.values()) == [min(max(rank, 1), cap) for rank in best]


@given(seeds, st.none() | st.floats(0, 1), st.none() | st.floats(0, 2))
def test_pruning_zeroes_what_is_below_numpys_quantile_or_the_floor(seed, quantile, floor):
    factors = dict(zip("uv", pair(seed, 7, 3), strict=True))
    values = torch.cat(list(factors.values())).numpy()
    limit = max(0 if quantile is None else np.quantile(np.abs(values), quantile), floor or 0)
    pruned = torch.cat(list(prune(factors, quantile, floor).values()))
    np.testing.assert_array_equal(pruned, np.where(np.abs(values) > limit, values, 0))
