import pytest
import torch
import torch.nn.functional as F

from halrp.checkpoints.linear_probe import fit_probe


def clouds(count, width, noise, seed=0):
    centres = torch.randn(4, width, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(count) % 4
    return 5 + centres[labels] + noise * torch.randn(
        count, width, generator=torch.Generator().manual_seed(seed + 1)
    ), labels


@pytest.mark.parametrize(("count", "width", "noise"), [(40, 200, 3.5), (400, 10, 1.5), (4, 30, 0.5), (8, 30, 0.5)])
@pytest.mark.parametrize("unit", [1e-3, 100])
def test_it_is_near_the_best_rule_for_round_clouds_in_any_unit(count, width, noise, unit):
    features, labels = clouds(count, width, noise)
    unseen, truth = clouds(2000, width, noise, seed=1)
    means = torch.stack([features[labels == label].mean(0) for label in range(4)])
    best = (torch.cdist(unseen, means).argmin(1) == truth).float().mean().item()
    probe = fit_probe(unit * features, labels, 4)
    found = (F.linear(unit * unseen, probe.weight, probe.bias).argmax(1) == truth).float().mean().item()
    assert found > best - 0.04
    if count >= 40:
        assert (probe.held_out.argmax(1) == labels[probe.rows]).float().mean().item() == pytest.approx(found, abs=0.15)


def test_held_out_logits_find_nothing_in_noise_that_the_head_fits():
    features = torch.randn(100, 500, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(100) % 4
    probe = fit_probe(features, labels, 4)
    assert (F.linear(features, probe.weight, probe.bias).argmax(1) == labels).all()
    assert (probe.held_out.argmax(1) == labels[probe.rows]).float().mean() < 0.4


def test_constant_features_give_the_commonest_class():
    probe = fit_probe(torch.ones(5, 3), torch.tensor([0, 1, 1, 1, 1]), 2)
    assert F.linear(torch.ones(3), probe.weight, probe.bias).argmax() == 1
