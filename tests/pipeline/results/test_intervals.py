import numpy as np
import pytest
from scipy import stats

from halrp import metrics
from pipeline.results.intervals import mean_interval, opd_intervals


def test_mean_interval_is_students_over_seed_means():
    values = np.random.default_rng(0).normal(70, 2, (3, 5))
    assert mean_interval(values) == pytest.approx(
        tuple(stats.ttest_1samp(values.mean(axis=0), 0).confidence_interval())
    )


def test_no_interval_without_a_second_seed_or_order():
    assert np.isnan(mean_interval(np.ones((3, 1)))).all()
    assert np.isnan(opd_intervals(np.ones((3, 1, 4)))).all() and np.isnan(opd_intervals(np.ones((1, 3, 4)))).all()


def test_a_gap_far_above_the_noise_gets_the_paired_interval():
    first, second = np.array([80.0, 81.5, 79.0, 82.0]), np.array([60.0, 62.0, 60.5, 61.0])
    expected = tuple(stats.ttest_rel(first, second).confidence_interval())
    assert np.allclose(opd_intervals(np.array([first, second])[..., None]), [expected, expected])


def test_a_method_that_ignores_the_order_has_exactly_none():
    final = np.tile(np.random.default_rng(0).normal(70, 2, (3, 10)), (4, 1, 1))
    assert opd_intervals(final) == ((0, 0), (0, 0))


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("order_effect", [0, 0.02, 0.1])
@pytest.mark.parametrize(("test_examples", "run_effect"), [(100, 0), (1000, 0), (1000, 0.02)])
def test_opd_intervals_cover_the_mean_over_repeats(seeds, order_effect, test_examples, run_effect):
    """Accuracies are binomial counts. `run_effect` moves all tasks of a trial together, as a lucky base does."""
    random, repeats = np.random.default_rng(0), 1000
    truth = (
        0.6 + order_effect * random.normal(size=(5, 1, 10)) + run_effect * random.normal(size=(repeats, 5, seeds, 1))
    )
    sweeps = 100 * random.binomial(test_examples, truth) / test_examples
    figures = np.array([[opd.max(), opd.mean()] for opd in map(metrics.opd, sweeps)])
    low, high = np.array([opd_intervals(sweep) for sweep in sweeps]).transpose(2, 0, 1)
    coverage = ((low <= figures.mean(axis=0)) & (figures.mean(axis=0) <= high)).mean(axis=0)
    assert coverage.min() > 0.92
    ideal = stats.t.ppf(0.975, seeds - 1) * figures.std(axis=0)
    assert (np.mean(high - figures, axis=0) < 1.7 * ideal).all()  # and not by being needlessly wide
