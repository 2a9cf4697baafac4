import numpy as np
import pytest

from halrp import metrics


def test_acc_and_bwt_on_a_matrix_worked_by_hand():
    matrix = [[90, np.nan, np.nan], [80, 70, np.nan], [75, 73, 62]]
    assert metrics.acc(matrix) == pytest.approx(70)  # (75 + 73 + 62) / 3
    assert metrics.bwt(matrix) == pytest.approx(4)  # (15 - 3 + 0) / 3


def test_opd_averages_over_seeds_before_taking_the_range():
    final = [[[60, 80], [70, 80]], [[70, 74], [60, 76]], [[62, 79], [62, 79]]]  # means: 65 80, 65 75, 62 79
    assert metrics.opd(final).tolist() == [3, 5]


def test_the_seed_is_the_unit_of_the_standard_error():
    assert metrics.standard_error([[1, 5], [3, 7]]) == pytest.approx(2)  # of the seeds' means, 2 and 6


def test_one_order_has_no_opd_and_one_seed_no_error():
    assert np.isnan(metrics.opd([[[60, 80], [70, 80]]])).all()
    assert np.isnan(metrics.standard_error([[1], [3]]))
