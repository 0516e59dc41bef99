"""Levenberg-Marquardt on arrays: the compiled loop and the Python driver, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from formulamodels.autodiff.tape import compile_model
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import parse_expression
from formulamodels.nonlinear.kernels.layout import Settings
from formulamodels.nonlinear.residuals import Residuals
from formulamodels.nonlinear.tape_residuals import TapeResiduals

PROGRAM = compile_model(expand(parse_expression("a + b*exp(-k*x)")), ["a", "b", "k"])
SETTINGS = [Settings(200), Settings(200, varpro=True), Settings(200, halving=True)]


@pytest.mark.parametrize("minimise", [TapeResiduals.minimise, Residuals.minimise])
@pytest.mark.parametrize("settings", SETTINGS)
def test_weighted_and_bounded_fits_agree_with_scipy(minimise, settings):
    assert PROGRAM.parameters == ("a", "b", "k")
    on_a_bound = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        size = random.choice([12, 300, 700])
        x, sqrt_weights = random.uniform(0, 6, size), random.uniform(0.5, 2, size)
        truth = random.uniform([1, 4, 0.4], [2, 8, 1.2])
        y = random.normal(truth[0] + truth[1] * np.exp(-truth[2] * x), 0.05 / sqrt_weights)
        bounds = truth * random.uniform([[0.7], [1.1]], [[1.05], [1.5]], (2, 3))
        start = bounds.mean(axis=0)

        def residuals(p, x=x, y=y, sqrt_weights=sqrt_weights):
            return sqrt_weights * (y - p[0] - p[1] * np.exp(-p[2] * x))

        tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
        best = optimize.least_squares(residuals, start, "3-point", bounds, "dogbox", **tight)
        objective = TapeResiduals(np.array([x, y, sqrt_weights]), bounds, tape=PROGRAM.tape)
        result = minimise(objective, start, settings)
        assert result.converged, seed
        assert_allclose(result.point, best.x, rtol=1e-6, err_msg=f"seed {seed}")
        is_free = best.active_mask == 0
        slopes, factor = best.jac[:, is_free], result.cov_factor[is_free]
        assert_allclose(factor @ factor.T, np.linalg.inv(slopes.T @ slopes), rtol=1e-5)
        on_a_bound += not is_free.all()
    assert 2 <= on_a_bound <= 10
