"""Summaries, printed tables and hints."""

import numpy as np
import pytest

import formulamodels as fm
from tests.support import line

X = np.arange(1.0, 11)


@pytest.mark.parametrize("slope", [0, 1e-4])
@pytest.mark.parametrize(("function", "formula"), [(fm.lm, "y ~ x"), (fm.nls, "y ~ a + b*x")])
def test_digits_reach_the_standard_errors(function, formula, slope):
    x = X / slope if slope else X
    fit = function(formula, {"x": x * 1e6, "y": 5_922_522_026 + 150 * np.sin(X)})
    for text in (repr(fit), str(fit.summary())):
        numbers = [float(word) for word in text.split() if word.startswith(("5922", "5.922"))]
        assert abs(numbers[0] - fit.coef.iloc[0]) < fit.stderr.iloc[0] / 10


@pytest.mark.parametrize(
    ("function", "formula", "x", "y"),
    [
        (fm.lm, "y ~ x", X, 3 * X),
        (fm.lm, "y ~ x + I(x > 1000000.45)", 1e6 + X / 10, 0.3 * X),
        (fm.nls, "y ~ a + b*exp(-k*x)", X, 3 * np.exp(-X / 3)),
    ],
)
def test_an_exact_fit_has_no_tests(function, formula, x, y):
    fit = function(formula, {"x": x, "y": y})
    assert "The fit is exact" in fit.summary()
    assert "Pr(" not in fit.summary()
    assert fit.tidy().p_value.isna().all()
    assert "Pr(" in fit.update(sd=0.1).summary()
    assert "Pr(" in fit.update(data={"x": x, "y": y + 1e-6 * np.sin(X)}).summary()


def test_tables_say_what_was_tested_and_show_no_nan():
    small, large = fm.lm("y ~ x", line()), fm.lm("y ~ x + g", line())
    for table, words in [
        (fm.anova(large, type=2), "Type 2"),
        (fm.anova(large.with_vcov("HC1")), "HC1"),
        (fm.anova(small, large).round(2), "F test"),
        (fm.anova(small, large, test="LR"), "Likelihood ratio"),
        (large.drop1(), "aic"),
    ]:
        for text in (repr(table), table._repr_html_()):
            assert words in text
            assert "nan" not in text.lower()


def test_names_stay_text():
    fit = fm.lm("y ~ `<b>a_1 & 5%`", line().rename(columns={"x": "<b>a_1 & 5%"}))
    assert "<b>" not in fm.anova(fit)._repr_html_() + fm.table(fit).to_html()
    assert r"a\_1 \& 5\%" in fm.table(my_fit=fit).to_latex()
    assert r"my\_fit" in fm.table(my_fit=fit).to_latex()


@pytest.mark.parametrize(
    "make",
    [
        lambda: fm.lm("y ~ x", line()),
        lambda: fm.nls("y ~ a*x", line()),
        lambda: fm.ridge("y ~ x", line(), 1),
        lambda: fm.nls_by("y ~ a*x", line(), "g"),
        lambda: fm.lme("distance ~ age + (1 | Subject)", fm.datasets.load("Orthodont")),
    ],
)
def test_the_names_of_statsmodels_give_ours(make):
    fit = make()
    ours = {
        "fit": "coef",
        "params": "coef",
        "bse": "stderr",
        "pvalues": "tidy",
        "conf_int": "confint",
    }
    for theirs, name in ours.items():
        with pytest.raises(AttributeError, match=name):
            getattr(fit, theirs)
    assert not hasattr(fit, "anything_else")


@pytest.mark.parametrize("new", [[0.1], np.ones(2), 3.0, line().x])
def test_bare_numbers_for_new_rows(new):
    with pytest.raises(fm.DataError, match=r'predict\({"x": values}\)'):
        fm.lm("y ~ x", line()).predict(new)
