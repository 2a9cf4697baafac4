import pytest
import torch
from torch.distributions import Kumaraswamy, RelaxedBernoulli
from torch.testing import assert_close

from halrp.blocks.stick_breaking import draw_prior, gate_divergence, stick_divergence
from halrp.methods.ibpwf import Dictionary
from tests.halrp.methods.running import assert_identical, run


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_used_factors_are_frozen_their_set_grows_and_they_bound_the_rank():
    method, _, states = run("ibpwf", "mlp", steps=3, linear_alpha=6, gate_lr_scale=100)
    for name, weight in method.network("2").weights().items():
        used = torch.stack([state["shared"][f"{name}:used"] for state in states])
        assert_identical(used, torch.stack([own[f"{name}:on"] for own in method.tasks.values()]).cummax(0).values)
        for key in (f"{name}:inputs", f"{name}:outputs"):
            assert_identical(method.shared[key][used[0][used[2]]], states[0]["shared"][key])
            assert len(method.shared[key]) + len(method.memory[key]) == 24
        on = int(method.tasks["2"][f"{name}:on"].sum())
        assert torch.linalg.matrix_rank(weight) == on == method.ranks(method.tasks["2"])[name][0] < 24
    assert sum(map(len, states[2]["memory"].values())) < sum(map(len, states[0]["memory"].values()))
    on = torch.cat([method.tasks["2"][f"body.fc{index}.weight:on"] for index in (1, 2)])
    assert_identical(on, method.memory["logits"].sigmoid() >= 0.5)


def test_the_first_gates_follow_the_prior_and_one_always_stays_on():
    for alpha, expected in ((20, 14), (0.1, 1)):  # (20/21)¹⁴ > 1/2 > (20/21)¹⁵
        method, _, _ = run("ibpwf", "mlp", steps=1, linear_alpha=alpha, lr=1e-9, epochs=1)
        assert method.ranks(method.tasks["0"])["body.fc1.weight"] == (expected, 24)


def test_a_factored_layer_is_its_weight():
    layer, x, bias = Dictionary(torch.randn(4, 7), torch.randn(4, 5), torch.zeros(4)), torch.randn(3, 7), torch.randn(5)
    layer.scales = torch.randn(4)
    weight = sum(s * torch.outer(j, i) for s, j, i in zip(layer.scales, layer.outputs, layer.inputs, strict=True))
    assert_close(layer(weight), weight)
    assert_close(layer.linear(weight, bias, x), x @ weight.T + bias)
    assert_close(layer.squared_norm(), weight.square().sum())


@pytest.mark.parametrize(("c", "d", "c0", "d0"), [(40, 1, 40, 1), (3, 2, 5, 1), (2, 4, 3, 2)])
def test_the_stick_divergence_matches_a_monte_carlo_estimate(c, d, c0, d0):
    values = torch.tensor([c, d, c0, d0], dtype=torch.float64)
    q, p = Kumaraswamy(*values[:2]), Kumaraswamy(*values[2:])
    v = q.sample((200_000,))
    expected = (q.log_prob(v) - p.log_prob(v)).mean()
    assert_close(stick_divergence(*values.log()[:, None]), expected, rtol=0.03, atol=1e-9)


def test_the_gate_divergence_is_the_log_ratio_of_relaxed_bernoulli_densities():
    y, (q, p), temperature = torch.randn(9), 0.1 + 0.8 * torch.rand(2, 9), torch.tensor(0.7)
    log_q, log_p = (RelaxedBernoulli(temperature, probs=each).log_prob(y.sigmoid()) for each in (q, p))
    assert_close(gate_divergence(y, q, p, temperature), (log_q - log_p).sum())
    assert gate_divergence(y, q, q, temperature) == 0


def test_the_prior_breaks_one_stick_per_layer():
    draws = draw_prior(torch.full((9000,), 4.0).log(), torch.zeros(9000), [3] * 3000).view(-1, 3)
    assert_close(draws.mean(0), torch.tensor([0.8, 0.8**2, 0.8**3]), atol=0.015, rtol=0)
