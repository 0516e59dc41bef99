"""A pickled fit holds only what it used, and takes `data=` for the rest."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm

SECRET = 987654.321
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.arange(1.0, 31), "z": RANDOM.normal(size=30), "g": list("abc") * 10})
DATA = DATA.assign(y=3 * DATA.x**0.5 + RANDOM.normal(size=30), name="top secret", salary=SECRET)
DATA.loc[4, ["x", "y", "z"]] = SECRET, np.nan, SECRET
FITS = {
    "lm": lambda: fm.lm("y ~ x", DATA),
    "clustered": lambda: fm.lm("y ~ x", DATA).with_vcov("HC1", cluster="g"),
    "weighted": lambda: fm.lm("y ~ x", DATA, weights=DATA.x),
    "gls": lambda: fm.gls("y ~ x", DATA, correlation=fm.cor_ar1()),
    "step": lambda: fm.step(fm.lm("y ~ x + z", DATA)),
    "degree": lambda: fm.select_degree("y ~ x", DATA).fit,
    "nls": lambda: fm.nls("y ~ a*x^b", DATA),
    "ridge": lambda: fm.ridge("y ~ x + z", DATA),
}


@pytest.mark.parametrize("kind", FITS)
def test_unused_columns_and_rows_stay_behind(kind):
    fit = FITS[kind]()
    fit.summary()
    stored = pickle.dumps(fit)
    assert b"secret" not in stored
    assert np.float64(SECRET).tobytes() not in stored
    loaded = pickle.loads(stored)
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.update().coef, fit.coef)
    pd.testing.assert_frame_equal(loaded.augment(data=DATA), fit.augment())
    pd.testing.assert_frame_equal(loaded.augment(data=DATA[::-1]), fit.augment()[::-1])


def test_what_needs_more_of_the_table_asks_for_it():
    loaded = pickle.loads(pickle.dumps(fm.lm("y ~ x", DATA, subset="x > 9")))
    for arguments in [{"formula": ". ~ . + z"}, {"subset": None}]:
        with pytest.raises(fm.DataError, match="data="):
            loaded.update(**arguments)
    assert loaded.update(subset=None, data=DATA).nobs == 29
    for other in (DATA[:20], DATA.assign(y=DATA.y + 1)):
        with pytest.raises(fm.DataError, match="the table that was fitted"):
            loaded.augment(other)


def test_weights_of_rows_that_come_back_must_be_given_again():
    loaded = pickle.loads(pickle.dumps(fm.lm("y ~ x", DATA, subset="x > 9", weights=DATA.x)))
    with pytest.raises(fm.DataError, match="`weights=` again"):
        loaded.update(subset=None, data=DATA)


def test_a_clustered_fit_keeps_its_clusters():
    fit = FITS["clustered"]()
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.update().stderr, fit.stderr)
    assert_allclose(copy.bootstrap(20), fit.bootstrap(20))


def test_a_removed_column_does_not_become_a_parameter():
    cars = fm.datasets.load("mtcars")
    fit = pickle.loads(pickle.dumps(fm.nls("mpg ~ a*wt", cars)))
    with pytest.raises(fm.FormulaError, match="`hp` is not one of them"):
        fit.update("mpg ~ a*wt + hp")
    assert list(fit.update("mpg ~ a*wt + b").coef.index) == ["a", "b"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a*x^b", {"sd": tuple(DATA.x), "sd_x": {"x": DATA.x.to_numpy()}}),
        ("y ~ a*x^b", {"weights_x": {"x": DATA.x}}),
        ("y ~ a*x^b; z ~ c*x", {"weights": {"y": DATA.x.to_numpy(), "z": "1/x"}}),
    ],
)
def test_arrays_inside_options_leave_unused_rows_behind(formula, options):
    fit = fm.nls(formula, DATA, subset="x < 100", **options)
    stored = pickle.dumps(fit)
    assert np.float64(SECRET).tobytes() not in stored
    assert np.array(SECRET, ">f8").tobytes() not in stored  # as a Python float is pickled
    assert_allclose(pickle.loads(stored).update().coef, fit.coef, rtol=1e-5)
