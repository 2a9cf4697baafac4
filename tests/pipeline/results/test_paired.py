import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.synthetic_store import synthetic_plan
from pipeline.report.tables import paired
from pipeline.results.grids import Grid
from pipeline.results.paired import differences, holm
from tests.results import HOSTILE, halrp, results


def grid(name, final):
    orders, seeds, _ = final.shape
    labels = {"benchmark": "b", "model": "m", "method": name, "recipe": "r", "seeding": "position", "fraction": 1.0}
    labels["scenario"] = "task"
    trials = [{"acc": acc} for acc in final.mean(axis=2).flat]
    return Grid(labels, list("ABCDE"[:orders]), list(range(seeds)), trials, final)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_closed_testing_with_bonferroni(p):
    subsets = [[i for i in range(len(p)) if bits >> i & 1] for bits in range(1, 2 ** len(p))]
    worst = [max(len(each) * min(p[j] for j in each) for each in subsets if i in each) for i in range(len(p))]
    np.testing.assert_allclose(holm(np.array([*p, np.nan])), [*np.minimum(worst, 1), np.nan])


@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize("metric", ["acc", "mopd", "aopd"])
def test_equal_methods_are_seldom_told_apart_and_all_intervals_cover_together(metric, seeds):
    """A seed's data moves all methods and orders together, so its five orders are not five observations."""
    random, repeats, alarms, misses = np.random.default_rng(0), 600, 0, 0
    for _ in range(repeats):
        truth = 0.6 + 0.02 * random.normal(size=(seeds, 10)) + 0.01 * random.normal(size=(4, 1, seeds, 1))
        truth = truth + 0.01 * random.normal(size=(5, 1, 10))
        found = differences(map(grid, "abcd", random.binomial(1000, truth) / 10), metric)
        alarms += any(each.p_holm <= 0.05 for each in found)
        misses += any(each.low > 0 or each.high < 0 for each in found)
    assert len(found) == 6 and max(alarms, misses) <= stats.binom.ppf(0.995, repeats, 0.05)


@given(st.integers(0, 10_000), st.integers(2, 6), st.integers(2, 6))
def test_an_interval_leaves_out_zero_exactly_where_p_is_below_five_percent(seed, methods, seeds):
    random = np.random.default_rng(seed)
    for _ in range(20):
        finals = random.normal(70, 1, (methods, 1, seeds, 1)) + random.normal(0, 3, (methods, 1, 1, 1))
        found = differences(map(grid, "abcdef", finals), "acc")
        for each, row in zip(found, paired(found, "acc", with_setting=False).rows, strict=True):
            assert (each.p_holm < 0.05) == (each.low > 0 or each.high < 0)
            low, high = map(
                float, row[3].text.replace("−", "-").replace(", ", " ").replace(",", "").strip("[]").split()
            )
            assert (float(row[4].text) < 0.05) == (low > 0 or high < 0)


def test_real_differences_are_found():
    random = np.random.default_rng(0)
    plain = random.normal(70, 1, (5, 5, 10))
    uneven = random.normal(72, 1, (5, 5, 10)) + random.normal(0, 3, (5, 1, 10))
    for metric in ("acc", "mopd", "aopd"):
        (found,) = differences([grid("uneven", uneven), grid("plain", plain)], metric)
        assert found.low > 0 and found.p_holm < 0.01


def test_a_tie_between_two_seeds_proves_nothing():
    (found,) = differences([grid("a", np.full((1, 2, 3), 71.0)), grid("b", np.full((1, 2, 3), 70.0))], "acc")
    assert (found.value, found.p) == (1, 0.5) and np.isnan(found.low)


def test_compare_gives_scipys_paired_test_on_what_both_methods_have(tmp_path):
    plans = synthetic_plan(["halrp", HOSTILE], 3, 4, [1.0]), synthetic_plan(["stl"], 2, 5, [1.0])
    trials = pd.concat(results(tmp_path / str(i), plan)["trials"].to_pandas() for i, plan in enumerate(plans))
    output = halrp("compare", tmp_path / "0", tmp_path / "1", "--baseline", "STL", "--out", tmp_path / "new/d.csv")
    shared = trials[(trials.order < "C") & (trials.seed < 4)].groupby(["method", "seed"]).acc.mean()
    test, written = stats.ttest_rel(shared["halrp"], shared["stl"]), pd.read_csv(tmp_path / "new/d.csv")
    found = written.loc[0, ["low", "high", "p", "n_orders", "n_seeds"]].tolist()
    assert found == pytest.approx([*test.confidence_interval(0.975), test.pvalue, 2, 4])
    assert written.method[1].startswith("'=1+1") and "for 2 tests" in output and "\x07" not in output


def test_recipes_are_told_apart_by_name(tmp_path):
    for recipe in ("paper", "fast"):
        results(tmp_path / recipe, synthetic_plan(1, 1, 1, [1.0], recipe=recipe))
    output = halrp("compare", tmp_path / "paper", tmp_path / "fast")
    assert "halrp/paper" in output and "halrp/fast" in output and "needs two seeds" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "opd"], "Did you mean"),
        (["--baseline", "st"], "Did you mean 'stl'"),
        (["--out", "d.xlsx"], "must end in"),
        (["--metric", "AOPD"], "two orders in common"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, options, message):
    results(tmp_path, synthetic_plan(2, 1, 2, [1.0]))
    assert message in halrp("compare", tmp_path, *options, status=2)
