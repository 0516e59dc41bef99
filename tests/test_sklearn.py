"""The estimators, in scikit-learn's own machinery."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import formulamodels as fm
from formulamodels.sklearn import FormulaRegressor, FormulaTransformer

CARS = fm.datasets.load("mtcars")
X, Y = CARS[["wt", "hp", "cyl"]], CARS["mpg"]
FOLDS = KFold(4, shuffle=True, random_state=0)


@parametrize_with_checks([FormulaRegressor("y ~ ."), FormulaTransformer("~ .")])
def test_the_checks_of_scikit_learn(estimator, check):
    with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
        check(estimator)


@pytest.mark.parametrize(
    ("formula", "fitter"),
    [("mpg ~ wt + hp", fm.lm), ("~ . - cyl", fm.gls), ("~ a + b*wt + c*hp", fm.nls)],
)
def test_cross_validation_scores(formula, fitter):
    expected = cross_val_score(LinearRegression(), X[["wt", "hp"]], Y, cv=FOLDS)
    assert_allclose(cross_val_score(FormulaRegressor(formula, fitter), X, Y, cv=FOLDS), expected)


def test_a_grid_search_with_two_jobs():
    grid = {"formula": ["~ wt", "~ log(wt) + log(hp)"], "options": [{"lam": 0.01}, {"lam": 10}]}
    search = GridSearchCV(FormulaRegressor("~ 1", fm.ridge), grid, cv=FOLDS, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"formula": "~ log(wt) + log(hp)", "options": {"lam": 0.01}}
    expected = fm.ridge("mpg ~ log(wt) + log(hp)", CARS, 0.01)
    assert_allclose(search.best_estimator_.result_.coef, expected.coef)


def test_pipelines_freeze_their_bases():
    terms = "bs(wt, df = 4) + center(hp) + factor(cyl)"
    expected = fm.lm(f"mpg ~ {terms}", CARS[:24]).predict(CARS[24:])
    for last in LinearRegression(), FormulaRegressor("~ ."):
        steps = make_pipeline(FormulaTransformer(f"mpg ~ {terms}"), StandardScaler(), last)
        with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
            assert_allclose(steps.fit(X[:24], Y[:24]).predict(X[24:]), expected)
    assert steps[:-1].get_feature_names_out()[-1] == "factor(cyl)8"


def test_predictions_are_on_the_scale_of_y():
    model = FormulaRegressor("log(mpg) ~ wt").fit(
        pl.DataFrame(X.to_dict("list")), Y.to_numpy(), X.hp
    )
    assert_allclose(model.predict(X), np.exp(fm.lm("log(mpg) ~ wt", CARS, weights="hp").fitted))


def test_rows_with_missing_values_keep_their_place():
    gappy = X.assign(wt=X.wt.where(X.cyl != 6))
    design = FormulaTransformer("~ wt + hp").fit_transform(gappy)
    assert design.index.equals(X.index)
    assert design.isna().all(axis=1).equals(X.cyl == 6)
    predicted = FormulaRegressor("~ wt").fit(gappy, Y).predict(gappy)
    assert np.isnan(predicted).tolist() == (X.cyl == 6).tolist()


@pytest.mark.parametrize("argument", ["fitter", "options"])
def test_an_argument_of_the_wrong_kind_is_named(argument):
    with pytest.raises(fm.ArgumentError, match=argument):
        FormulaRegressor("~ wt", **{argument: "nls"}).fit(X, Y)
