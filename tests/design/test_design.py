import contextlib
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.uniform(1, 2, (60, 3)), columns=["x", "z", "y"]).assign(
    a=np.tile(["p", "q"], 30), b=np.repeat(["u", "v", "w"], 20), flag=RNG.random(60) < 0.5
)


def names(formula, data=DATA, **options):
    return list(fm.model_matrix(formula, data, **options).columns)


@pytest.mark.parametrize(
    "right",
    [
        "x^2",
        "log(x)^2",
        "x*x",
        "x:x",
        "1/x",
        "2*x",
        "x/2",
        "x^0.5",
        "x^-1",
        "x^z",
        "x*z*x",
        "(x - 1)^2",
        "x - z",
        "-x",
        "x + 2",
        "x/x",
    ],
)
def test_arithmetic_among_terms_is_refused(right):
    with pytest.raises(fm.FormulaError, match=r"I\("):
        fm.lm(f"y ~ {right}", DATA)


def test_harmless_repeats_are_allowed():
    assert names("~ a^2 + a*a") == ["(Intercept)", "aq"]
    assert names("y ~ . - y - a - b - flag") == names("~ x + z + x")
    assert names("~ (x + z)^1e9") == names("~ x*z")
    with pytest.warns(fm.FitWarning, match="response"):
        assert names("y ~ y + x") == ["(Intercept)", "x"]


def test_levels():
    assert names("~ x:flag + flag") == ["(Intercept)", "flagTRUE", "x:flagFALSE", "x:flagTRUE"]
    assert names("~ 0 + g", line(g=list("bAcbAc"))) == ["gA", "gb", "gc"]
    ordered = pd.Categorical(list("ababcc"), list("zcba"), ordered=True)
    assert names("~ g", line(g=ordered)) == ["(Intercept)", "gb", "ga"]
    assert names("~ factor(g)", line(g=[0, 1] * 3))[1] == "factor(g)1"
    assert names("~ factor(g)", line(g=[False, True] * 3))[1] == "factor(g)TRUE"
    assert names("~ factor(x)", line(), contrasts={"x": "poly"})[-1] == "factor(x)^5"


def test_names_that_collide_are_told_apart():
    assert names("~ g + gb", line(gb=1.0)) == ["(Intercept)", "gb", "gc", "gb.1"]


def test_a_numeric_interaction_is_no_margin():
    assert names("~ x:z + x:a") == ["(Intercept)", "x:z", "x:ap", "x:aq"]


def test_a_removed_column_is_not_read():
    assert fm.lm("y ~ . - g - when", line(g=None, when=pd.Timestamp("2020"))).nobs == 6


def test_the_matrix_has_the_index_of_complete_rows():
    data = line(x=[1, np.nan, 3, 4, 5, 6]).set_axis(list("uvwxyz"))
    assert list(fm.model_matrix("~ x", data, subset="y < 12").index) == list("uwxy")


@pytest.mark.parametrize("degree", [1, 5, 15])
def test_poly_is_orthonormal_far_from_zero(degree):
    basis = fm.model_matrix(f"~ 0 + poly(I(x + 1e6), {degree})", DATA).to_numpy()
    assert_allclose(basis.T @ basis, np.eye(degree), atol=1e-11)
    assert_allclose(basis.sum(axis=0), 0, atol=1e-11)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("poly(x, 1e8)", "from 1 to 100"),
        ("poly(x, 1.5)", "whole number"),
        ("poly(x, z, y, 100)", "100,000 columns"),
        ("poly(x, 60)", "different values"),
        ("poly(x, 2, TRUE)", "Write poly"),
        ("poly(x, 2, rwa = TRUE)", "`rwa` is not an argument"),
        ("poly(a, 2)", "holds labels"),
        ("bs(x, df = 1e9)", "whole number"),
        ("ns(x, knots = 7)", "strictly between"),
        ("ns()", "needs a column"),
        ('relevel(b, "vv")', "Did you mean `v`"),
        ('factor(b, levels = c("u", "v"))', "does not list the level 'w'"),
        ("C(b, wrong)", "codings"),
        ('"x"', "backticks"),
        (". - zz", "no column `zz`"),
        ("x - offset(z)", r"offset\(-x\)"),
    ],
)
def test_refusals(right, message):
    with pytest.raises((fm.FormulaError, fm.DataError), match=message):
        fm.lm(f"y ~ {right}", DATA)


@pytest.mark.parametrize("contrasts", [{"x": "sum"}, {"a": "wrong"}, "sum", {"a": {"b": 1}}])
def test_contrasts_are_never_ignored(contrasts):
    with pytest.raises(fm.FormulaError, match="contrasts"):
        fm.lm("y ~ x + a", DATA, contrasts=contrasts)


def test_limits():
    wide = pd.DataFrame(np.ones((3, 40))).add_prefix("x")
    for right in [".^30", "*".join(wide.columns[1:])]:
        with pytest.raises(fm.FormulaError, match="more than"):
            fm.lm(f"x0 ~ {right}", wide)
    rows = np.arange(20_000)
    tall = {"y": rows, "id": [f"s{i}" for i in rows], "a": rows % 200, "b": rows // 100}
    for right, message in [
        ("id", "20,000 levels"),
        ("factor(y)", "20,000 levels"),
        ("factor(a)*factor(b)", "40,000 columns"),
        ("factor(a)*factor(b)*poly(y, 3)", "more than 100,000 columns"),
    ]:
        with pytest.raises(fm.DataError, match=message):
            fm.lm(f"y ~ {right}", tall)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sets(st.sampled_from("abxz"), min_size=1), min_size=1, max_size=4), st.booleans()
)
def test_the_coding_spans_every_cell_of_every_term(terms, intercept):
    labels = [":".join(sorted(term)) for term in terms]
    coded = fm.model_matrix(f"~ {int(intercept)} + {' + '.join(labels)}", DATA).to_numpy()
    cells = [fm.model_matrix(f"~ 0 + {label}", DATA) for label in labels]
    assert np.linalg.matrix_rank(np.hstack([coded, *cells])) == np.linalg.matrix_rank(coded)


LEAVES = ["x", "z", "a", "b", "flag", ".", "0", "1", "2", "y", "TRUE", '"u"', "pi", "c(1.2, 1.5)"]
CALLS = ["I", "log", "poly", "bs", "ns", "factor", "C", "relevel", "scale", "offset", "mean", ""]
OPERATORS = ["+", "-", "*", ":", "/", "^", "%in%", ">", "=="]
SIDES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.tuples(inner, st.sampled_from(OPERATORS), inner).map(" ".join)
        | st.tuples(st.sampled_from(CALLS), st.lists(inner, min_size=1, max_size=2)).map(
            lambda call: f"{call[0]}({', '.join(call[1])})"
        )
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
@settings(max_examples=300, derandomize=True, deadline=None)
@given(SIDES)
def test_any_formula_is_refused_or_predicts_its_own_rows(right):
    fit = None
    with contextlib.suppress(fm.Error):
        fit = fm.lm(f"y ~ {right}", DATA)
    if fit is not None:
        assert_allclose(fit.predict(DATA.tail(2)), fit.fitted.tail(2), rtol=1e-7, atol=1e-9)
        assert_allclose((fit.residuals**2).sum(), fit.rss, rtol=1e-6, atol=1e-9)
        assert fit.formula in fit.summary()


@pytest.mark.parametrize(
    "right",
    [". ", "0 + .", ". - c", "d + . + a:b", ". + I(a - e.mean())", "(. - g - e)^2", ". + .:a"],
)
def test_a_dot_is_its_columns_written_out(right):
    """A run of numeric columns must give the terms that its columns would give one by one."""
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(80, 7)), columns=["a", "b", "c", "d", "y", "e", "f f"])
    table.insert(2, "g", np.resize(["p", "q", "r"], 80))
    in_full = re.sub(r"(?<!e)\.", "(a + b + g + c + d + e + `f f`)", right)
    fit, expected = fm.lm(f"y ~ {right}", table), fm.lm(f"y ~ {in_full}", table)
    pd.testing.assert_series_equal(fit.coef, expected.coef)
    assert fit._design.terms == expected._design.terms


def test_a_wide_fit_makes_no_term_for_each_column():
    table = pd.DataFrame(np.random.default_rng(2).normal(size=(20, 300))).add_prefix("x")
    design = fm.ridge("x0 ~ .", table)._model.design
    assert len(design.pieces) == 1
    assert "terms" not in vars(design)
    assert [term.label for term in design.terms] == list(table.columns[1:])


def test_a_repeated_name_can_be_taken_out_of_the_dot():
    values = np.random.default_rng(3).normal(size=(20, 5))
    table = pd.DataFrame(values, columns=["a", "id", "b", "id", "y"])
    assert list(fm.lm("y ~ . - id", table).coef.index) == ["(Intercept)", "a", "b"]
