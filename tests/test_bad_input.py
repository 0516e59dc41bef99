"""Limits, misspelt options, and what random formulas on awkward tables once broke."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import formulamodels as fm
from tests.support import line

WIDE = {name: np.arange(3.0) for name in ["y", *(f"v{j}" for j in range(40))]}
NAMED_ROWS = {"y": np.arange(12_000.0), "g": [f"id{j}" for j in range(12_000)]}


@pytest.mark.parametrize(
    ("function", "right", "data", "message"),
    [
        (fm.nls, "a*9^9^9^9", line(), "infinite"),
        (fm.lm, "(" * 50_000 + "x" + ")" * 50_000, line(), "100 deep"),
        (fm.lm, "x+" * 240_000 + "x", line(), "200,000 parts"),
        (fm.nls, "a*x+" * 20_000 + "b", line(), "50,000 characters"),
        (fm.ridge, f"({'+'.join(list(WIDE)[1:])})^30", WIDE, "100,000 terms"),
        (fm.lm, "poly(x, 1e8)", line(), "1 to 100"),
        (fm.lm, "g", NAMED_ROWS, "12,000 levels"),
        (fm.nls, "a[g]", NAMED_ROWS, "12,000 parameters"),
    ],
    ids=range(8),
)
def test_limits(function, right, data, message):
    with pytest.raises(fm.Error, match=message):
        function(f"y ~ {right}", data)


@pytest.mark.parametrize(
    ("function", "more"),
    [
        *((each, []) for each in (fm.gls, fm.ridge, fm.lasso, fm.elastic_net, fm.select_degree)),
        (fm.nls_by, ["g"]),
        (fm.wls, ["x"]),
        (fm.bridge, [1.5]),
    ],
)
def test_a_misspelt_option_is_named(function, more):
    with pytest.raises(fm.FormulaError, match=f"`subst` .* `{function.__name__}`.* mean `subset`"):
        function("y ~ x", line(), *more, subst="x > 1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.lm("y ~ x", line(y=1e200 * line().y)), "response` overflow"),
        (lambda: fm.lm("y ~ x", line(), sd="1e300*x"), "`sd` must be"),
        (lambda: fm.nls("y ~ a*x", line(x=2)).inverse_predict(5), "just one value"),
        (lambda: fm.lm("y ~ x + g", line()).inverse_predict(5, "x", at=["g"]), "`at` is a dict"),
        (lambda: fm.nls("y ~ a*x", line(), bounds={1: (0, 1)}), "no parameter"),
        (lambda: fm.nls("y ~ a[G]*x", line()), "Did you mean `g`"),
        (lambda: fm.nls('y ~ a*x + d*(G == "a")', line()), "Did you mean `g`"),
        (lambda: fm.linearize("y ~ min(x, log(a - a))", ["x"]), "No transformation"),
        (lambda: fm.jacobian("y ~ a*((x < 1)/(x > 0) < 2)", ["a"]), "can be undefined"),
        (lambda: fm.ridge("y ~ x", line()).predict(level=0.9), "no intervals"),
    ],
)
def test_the_cause_is_named(call, message):
    with pytest.raises(fm.Error, match=message):
        call()


def test_groups_whose_search_has_few_candidates():
    data = line(on=[1, 0, 1, 1, 1, 1])
    with pytest.warns(fm.FitWarning, match="1 of 6 groups"):
        fits = fm.nls_by("y ~ a*on", data, "x")
    assert fits.coef["a"].dropna().tolist() == pytest.approx(data.y.drop(1).tolist())


def test_new_rows_may_hold_numbers_as_categories():
    assert fm.lm("y ~ x", line()).predict({"x": pd.Categorical([2.5])})[0] == pytest.approx(5.03)


def test_awkward_equations_are_typeset():
    assert "$$" in fm.nls("y ~ a*ifelse(x < 3, 1, x)^b", line())._repr_html_()
    assert "$$" in fm.nls("y ~ a + b*x", line(), bounds={"a": (0, None)})._repr_html_()


def calls(parts):
    functions = st.sampled_from(["exp", "log", "sqrt", "abs", "mean", "I", "scale", "factor", ""])
    return st.builds("{}({})".format, functions, parts)


NAMES = st.sampled_from(["x", "x", "z", "g", "a", "a[g]", "0", "2", "1e300", "poly(x, 2)"])
RIGHTS = st.recursive(
    NAMES,
    lambda parts: (
        calls(parts) | st.builds("{}{}{}".format, parts, st.sampled_from("++**-/^:<"), parts)
    ),
    max_leaves=4,
)
COLUMNS = st.sampled_from([np.arange(6.0), np.ones(6), 1e150 * line().x, [1, 1, 2, 2, None, 3]])


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.sampled_from([fm.nls, fm.lm, fm.ridge, fm.lasso]), RIGHTS, COLUMNS, st.integers(1, 6))
def test_any_formula_is_refused_or_gives_a_fit_whose_members_work(function, right, z, rows):
    data = line(z=z).tail(rows)
    try:
        fit = function(f"y ~ a*{right}" if function is fm.nls else f"y ~ {right}", data)
    except fm.Error:
        return
    assert right in str(fit.summary())
    assert fit.augment()[".fitted"].count() == fit.glance()["nobs"].item()
    assert np.isfinite(fit.rss)


def test_a_short_name_that_is_nearly_an_unused_column():
    data = {"X": [3, 1, 4, 1, 5], "z": [1, 2, 4, 8, 16], "y": [1.0, 1.7, 2.4, 3.1, 3.5]}
    with pytest.warns(fm.FitWarning, match="`x` is read as a parameter.* column `X`"):
        fm.nls("y ~ a*z/(x + z)", data)


def test_extremes_that_fuzzing_found_are_fitted():
    assert fm.nls("y ~ a*x", line(), bounds={"a": (0, 1)}, loss="bisquare").coef["a"] == 1
    assert np.isfinite(fm.ridge("y ~ poly(x, 5)", line(), lam=1e300).stderr).all()
    tiny, plain = (fm.nls(f"y ~ {unit}*a*x^b", line()).confint() for unit in (1e200, 1))
    np.testing.assert_allclose(tiny.loc["a"] * 1e200, plain.loc["a"], rtol=1e-6)
