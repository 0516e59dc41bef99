"""Leverage, against the hat matrix itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line


@pytest.mark.parametrize("more", ["", " + I(2*Time)", " + 0"])
def test_leverage_with_a_factor_of_many_levels(more):
    chicks, formula = fm.datasets.load("ChickWeight"), f"weight ~ Time + factor(Chick){more}"
    matrix = fm.model_matrix(formula, chicks).to_numpy()
    hat = np.diag(matrix @ np.linalg.pinv(matrix, 1e-10))
    assert_allclose(fm.lm(formula, chicks).augment()[".hat"], hat)


@pytest.mark.parametrize("rows", [8, 32])
def test_the_leverage_of_ridge(rows):
    cars = fm.datasets.load("mtcars").select_dtypes("number").head(rows)
    weights = (cars.wt / cars.wt.mean()).to_numpy()
    matrix = fm.model_matrix("mpg ~ .", cars).to_numpy() * np.sqrt(weights)[:, None]
    penalty = 3 * np.diag(np.arange(matrix.shape[1]) > 0)
    hat = np.diag(matrix @ np.linalg.solve(matrix.T @ matrix + penalty, matrix.T))
    fit = fm.ridge("mpg ~ .", cars, 3, standardize=False, weights="wt")
    assert_allclose(fit.augment()[".hat"], hat)


def test_a_lasso_has_residuals_and_no_leverage():
    fit = fm.lasso("mpg ~ wt + hp", fm.datasets.load("mtcars"), 0.5)
    assert_allclose(fit.augment()[".std_resid"], fit.residuals / fit.sigma)
    assert fit.augment()[[".hat", ".cooksd"]].isna().all(axis=None)


def test_a_parameter_on_its_bound_counts_in_no_distance():
    bounded = fm.nls("y ~ b*x + c", line(), bounds={"c": (0, None)}).augment()
    plain = fm.lm("y ~ 0 + x", line()).augment()
    assert_allclose(bounded[".cooksd"], plain[".cooksd"] * 4 / 5)  # sigma has 4 df, and not 5
