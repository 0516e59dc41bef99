"""`components` of fits that have a design."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm

CARS = fm.datasets.load("mtcars")
FORMULA = "mpg ~ poly(wt, 2) + factor(cyl) + hp + offset(qsec/10)"
LABELS = ["(Intercept)", "poly(wt, 2)", "factor(cyl)", "hp", "(Offset)"]


@pytest.mark.parametrize("fitter", [fm.lm, fm.gls, fm.ridge, fm.lasso])
def test_terms_add_up_to_the_prediction(fitter):
    fit, new = fitter(FORMULA, CARS), CARS[::3].assign(hp=[np.nan] + [100] * 10)
    assert list(fit.components()) == LABELS
    assert_allclose(fit.components()["hp"], fit.coef["hp"] * CARS.hp)
    assert_allclose(fit.components().sum(axis=1), fit.fitted)
    assert_allclose(fit.components(new).sum(axis=1, skipna=False), fit.predict(new))


def test_a_link_groups_and_partitions():
    gamma = fm.glm(FORMULA, CARS, "gamma", link="log")
    assert_allclose(np.exp(gamma.components().sum(axis=1)), gamma.fitted)
    mixed = fm.lme("Reaction ~ Days + (Days | Subject)", fm.datasets.load("sleepstudy"))
    assert_allclose(mixed.components().sum(axis=1), mixed.predict(population=True))
    assert_allclose(mixed.components({"Days": [2]}), [mixed.coef * [1, 2]])
    lazy = fm.lm("mpg ~ 0 + wt + hp", dd.from_pandas(CARS, 3)).components().compute()
    assert_allclose(lazy.loc[CARS.index], fm.lm("mpg ~ 0 + wt + hp", CARS).components())
