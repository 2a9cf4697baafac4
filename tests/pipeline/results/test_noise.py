import itertools

import numpy as np
import pytest
from scipy import stats

from benchmarks.synthetic_store import synthetic_plan
from halrp import metrics
from pipeline.results.noise import noise_floor, order_p_value
from tests.results import halrp, results


def sweeps(repeats, orders=5, seeds=5, order_effect=0.0, run_effect=0.0):
    """Binomial accuracies on tasks of unequal difficulty. A seed's data and a run's luck move all tasks together."""
    random = np.random.default_rng(0)
    truth = np.linspace(0.5, 0.9, 10) + 0.01 * random.normal(size=(repeats, 1, seeds, 10))
    truth = truth + run_effect * random.normal(size=(repeats, orders, seeds, 1))
    truth = truth + order_effect * random.normal(size=(repeats, orders, 1, 10))
    return random.binomial(1000, truth.clip(0, 1)) / 10


@pytest.mark.parametrize(("orders", "seeds"), [(5, 5), (3, 2), (10, 3)])
@pytest.mark.parametrize("run_effect", [0, 0.02])
@pytest.mark.parametrize("order_effect", [0, 0.02])
def test_the_noise_floor_is_the_opd_of_sweeps_without_an_order_effect(orders, seeds, run_effect, order_effect):
    opd = np.array([metrics.opd(each) for each in sweeps(2000, orders, seeds, 0, run_effect)])
    found = np.mean([noise_floor(each) for each in sweeps(100, orders, seeds, order_effect, run_effect)], axis=0)
    assert found == pytest.approx([opd.max(axis=1).mean(), opd.mean()], rel=0.08)


def test_one_task_has_the_expected_range_of_normal_draws():
    final = np.random.default_rng(0).normal(70, 2, (5, 2000, 1))
    assert noise_floor(final) == pytest.approx([2.326 * 2 / np.sqrt(2000)] * 2, rel=0.02)  # d2 of control charts


def test_the_p_value_is_that_of_all_permutations():
    final = np.random.default_rng(1).normal(size=(3, 4, 1)) + np.array([0, 0.4, 1])[:, None, None]
    shuffles = itertools.product(itertools.permutations(range(3)), repeat=4)
    spreads = np.array([final[np.transpose(each), range(4)].mean(axis=1).var() for each in shuffles])
    assert order_p_value(final) == pytest.approx(np.mean(spreads >= spreads[0] - 1e-12), abs=0.025)


@pytest.mark.parametrize(("orders", "seeds", "run_effect"), [(5, 5, 0), (5, 5, 0.02), (4, 2, 0)])
def test_false_positives_stay_at_their_level(orders, seeds, run_effect):
    alarms = sum(order_p_value(each) <= 0.05 for each in sweeps(600, orders, seeds, 0, run_effect))
    assert alarms <= stats.binom.ppf(0.995, 600, 0.05)


def test_an_effect_of_half_the_noise_is_mostly_found():
    assert np.mean([order_p_value(each) <= 0.05 for each in sweeps(100, order_effect=0.007)]) > 0.9


def test_no_noise_and_too_few_runs():
    same = np.tile(np.random.default_rng(0).normal(70, 2, (3, 10)), (4, 1, 1))
    assert noise_floor(same) == pytest.approx((0, 0), abs=1e-9) and order_p_value(same) == 1
    for final in (same[:1], same[:, :1]):
        assert np.isnan([*noise_floor(final), order_p_value(final)]).all()


@pytest.mark.parametrize("seeding", ["position", "task"])
def test_the_summary_and_the_report_show_them_under_seeding_by_position(tmp_path, seeding):
    cells = results(tmp_path, synthetic_plan(["l2"], 4, 3, [1.0], tasks=5, seeding=seeding))["accuracy"].to_pandas()
    output = halrp("report", tmp_path)
    assert ("p of order" in output) == (tmp_path / "tables/noise-100.csv").exists() == (seeding == "position")
    final = cells[cells.step == 4].groupby(["seed", "task"]).accuracy
    opd = (final.max() - final.min()).groupby("seed")
    assert (f"{opd.max().mean():.2f} / {opd.mean().mean():.2f}" in output) == (seeding == "position")
