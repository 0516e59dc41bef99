"""The distributions that we work out ourselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from formulamodels.inference.multiple_comparisons import range_tail
from formulamodels.inference.residual_tests import _chance_negative


@pytest.mark.parametrize("df", [1, 2.5, 12, 3000, np.inf])
@pytest.mark.parametrize("means", [3, 20, 500])
def test_the_studentised_range(means, df):
    q = np.array([0.5, 3, 5.5, 8])
    expected = stats.studentized_range.sf(q, means, df)
    assert_allclose(range_tail(q, means, np.full(4, df)), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("df", [1, 7, 200, np.inf])
def test_the_range_of_two_is_students_t_far_into_the_tail(df):
    t = np.array([0, 0.1, 2, 9, 25])
    tails = range_tail(np.sqrt(2) * t, 2, np.full(5, df))
    assert_allclose(tails, 2 * stats.t.sf(t, df), rtol=1e-7)


@pytest.mark.parametrize(("first", "second"), [(1, 1), (1, 4), (30, 2), (40, 55)])
@pytest.mark.parametrize("ratio", [1e-3, 0.2, 1, 3, 100])
def test_a_quadratic_form_with_two_values_is_f(first, second, ratio):
    values = np.r_[np.full(first, 1 / first), np.full(second, -ratio / second)]
    assert_allclose(_chance_negative(values), stats.f.cdf(ratio, first, second), rtol=1e-8)
