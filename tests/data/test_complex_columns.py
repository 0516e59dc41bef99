"""A complex column in the expressions that must come out real."""

import numpy as np
import pandas as pd
import pytest

import formulamodels as fm


@pytest.fixture
def table():
    x, re, im, y = np.random.default_rng(0).normal(size=(4, 20))
    return pd.DataFrame({"x": x, "y": y, "z": re + 1j * im, "size": np.hypot(re, im)})


@pytest.mark.parametrize(("option", "text"), [("weights", "1/{}^2"), ("subset", "{} > 1")])
def test_the_modulus_in_an_option(table, option, text):
    fit = fm.lm("y ~ x", table, **{option: text.format("Mod(z)")})
    expected = fm.lm("y ~ x", table, **{option: text.format("size")})
    np.testing.assert_allclose(fit.coef, expected.coef)


@pytest.mark.parametrize("formula", ["y ~ x + {}", "{} ~ x", "y ~ poly({}, 2)"])
def test_the_modulus_in_a_linear_formula(table, formula):
    fit, expected = fm.lm(formula.format("Mod(z)"), table), fm.lm(formula.format("size"), table)
    np.testing.assert_allclose(fit.coef, expected.coef)
    np.testing.assert_allclose(fit.predict(table[["x", "z"]]), expected.fitted)
