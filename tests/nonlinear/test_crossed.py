"""Parameters by crossed groups, with no start, against SciPy from the true values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import formulamodels as fm

MODELS = {
    "V[g]*x/(K[h] + x)": (lambda x, V, K: V * x / (K + x), (0.3, 4)),
    "V[g]*exp(-K[h]*x)": (lambda x, V, K: V * np.exp(-K * x), (0.1, 2)),
    "V[g]*exp(-(x - K[h])^2)": (lambda x, V, K: V * np.exp(-((x - K) ** 2)), (2, 8)),
}


@pytest.mark.parametrize(("rows", "columns", "replicates"), [(30, 20, 1), (4, 3, 10)])
@pytest.mark.parametrize("right", MODELS)
def test_agrees_with_scipy(right, rows, columns, replicates):
    (function, extent), random = MODELS[right], np.random.default_rng(0)
    g, h = np.indices((rows, columns)).reshape(2, -1).repeat(replicates, axis=1)
    x = random.uniform(0.1, 10, len(g))

    def mean(x, *point):
        return function(x, np.take(point, g), np.take(point, rows + h))

    truth = [*random.uniform(5, 15, rows), *random.uniform(*extent, columns)]
    y = mean(x, *truth) + 0.2 * random.standard_normal(len(x))
    fit = fm.nls(f"y ~ {right}", {"g": g, "h": h, "x": x, "y": y})
    coef, covariance = optimize.curve_fit(mean, x, y, truth, ftol=1e-14)
    assert_allclose(fit.coef, coef, rtol=1e-5)
    assert_allclose(fit.stderr, np.sqrt(np.diag(covariance)), rtol=1e-4)
