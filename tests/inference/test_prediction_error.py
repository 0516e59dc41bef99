"""Cross-validation, against refits without each fold."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line

CARS = fm.datasets.load("mtcars").assign(fold=np.arange(32) % 4, row=np.arange(32))


@pytest.mark.parametrize("folds", ["fold", "row"])
@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        (fm.lm, "log(mpg) ~ wt*factor(am) + offset(qsec/20)", {"weights": "1/hp"}),
        (fm.lm, "mpg ~ wt + I(2*wt)", {}),
        (fm.lm, "mpg ~ wt", {"loss": "huber"}),
        (fm.nls, "mpg ~ a[am]*wt^b", {"weights": "hp"}),
        (fm.nls, "mpg ~ a*wt^b", {}),
        (fm.ridge, "mpg ~ wt + hp", {}),
    ],
)
def test_it_equals_refitting(function, formula, options, folds):
    total = 0
    for _, held in CARS.groupby(folds):
        refit = function(formula, CARS.drop(held.index), **options)
        response = np.log(held.mpg) if "log" in formula else held.mpg
        total += (squares := np.sum((response - refit.predict(held)) ** 2))
        assert_allclose(refit.test_error(held), squares / len(held))
    error = function(formula, CARS, **options).cv_error("loo" if folds == "row" else folds)
    assert_allclose(error, total / 32, rtol=1e-5)


def test_random_folds_depend_on_the_seed_alone():
    fit = fm.lm("mpg ~ wt", CARS)
    assert fit.cv_error(5) == fit.cv_error(5) != fit.cv_error(5, seed=1)
    assert_allclose(fit.cv_error(32), fit.cv_error("loo"))


def test_rows_that_do_not_count():
    weighted, chosen = fm.lm("mpg ~ wt", CARS, weights="am"), fm.lm("mpg ~ wt", CARS[CARS.am == 1])
    for folds in (3, "loo"):
        assert_allclose(weighted.cv_error(folds), chosen.cv_error(folds))
    gappy = CARS.assign(mpg=CARS.mpg.where(CARS.am == 1))
    assert_allclose(chosen.test_error(gappy), chosen.rss / chosen.nobs)
    assert_allclose(chosen.test_error(dd.from_pandas(gappy, 3)), chosen.rss / chosen.nobs)


@pytest.mark.parametrize("folds", ["loo", "fold"])
def test_a_level_that_one_fold_has_alone(folds):
    with pytest.raises(fm.FitError, match="without row"):
        fm.lm("mpg ~ factor(carb)", CARS).cv_error(folds)


@pytest.mark.parametrize("folds", [1, 7, 2.5, None, "absent", [1, 2]])
def test_bad_folds(folds):
    with pytest.raises(fm.Error, match=r"folds|absent"):
        fm.lm("y ~ x", line()).cv_error(folds)
