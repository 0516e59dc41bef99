import math
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm
from formulamodels.linear.model import linear_problem
from formulamodels.problem import ErrorModel
from tests.support import line


def random_table(size, levels=20, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(3, 1, (size, 3)), columns=["x", "z", "y"])
    g = pd.Categorical(rng.integers(levels, size=size))
    return data.assign(g=g, w=rng.integers(4, size=size) / 2, y=data.y + data.x + g.codes % 3)


@pytest.mark.parametrize("origin", [1.7e9, 1.7e12])
@pytest.mark.parametrize("repeats", [1, 5000])
def test_timestamps(origin, repeats):
    data = pd.concat([line()] * repeats)
    fit, plain = fm.lm("y ~ x", data.assign(x=origin + 60 * data.x)), fm.lm("y ~ x", data)
    assert_allclose(fit.coef["x"], 2.02 / 60, rtol=1e-11)
    assert_allclose(fit.stderr["x"], plain.stderr["x"] / 60, rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x*g", "y ~ 0 + g + x"])
def test_timestamps_by_group(formula):
    data = random_table(200, 3).round(2)
    shifted = fm.lm(formula, data.assign(x=1.7e9 + (100 * data.x).round()))
    assert_allclose(100 * shifted.coef["x"], fm.lm(formula, data).coef["x"], rtol=1e-8)


def test_a_column_that_differs_from_others_by_their_rounding_is_aliased():
    data = random_table(50)
    data = data.assign(start=1.7e9 + data.x, end=1.7e9 + data.x + data.z)
    assert fm.lm("y ~ start + end + z", data).coef.isna().tolist() == [False, False, False, True]


def test_aliased_column():
    fit = fm.lm("y ~ x + I(2*x)", line())
    assert_allclose(fit.coef, [-0.02, 2.02, np.nan])
    assert "Aliased with earlier columns: I(2 * x)" in fit.summary()
    assert_allclose(fit.predict({"x": [1e6]}), 2019999.98)


def test_an_empty_cell_is_not_predicted():
    data = fm.datasets.load("warpbreaks")
    fit = fm.lm("breaks ~ wool*tension", data, subset='wool == "A" | tension != "H"')
    with pytest.warns(fm.FitWarning, match="woolB:tensionH"):
        predicted = fit.predict(data)
    assert predicted.isna().equals(fit.fitted.isna())
    with pytest.raises(fm.FitError, match="type 3"):
        fm.anova(fit, type=3)


def test_more_columns_than_rows():
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(8, 30))).add_prefix("x")
    fit = fm.lm("x0 ~ .", data)
    assert fit.coef.notna().tolist() == [True] * 8 + [False] * 22
    assert_allclose(fit.predict(data), data.x0)
    assert fit.stderr.isna().all()
    assert "No standard errors" in fit.summary()


@pytest.mark.parametrize("formula", ["y ~ 0", "y ~ 1", "y ~ 0 + offset(x)", "y ~ 0 + I(0*x)"])
def test_models_with_no_terms(formula):
    fit = fm.lm(formula, line())
    assert_allclose(fit.rss, (fit.residuals**2).sum())
    assert fit.r2 == 0
    assert "F-statistic" not in fit.summary()
    assert_allclose(fm.anova(fit)["sum_sq"], [fit.rss])
    assert len(fit.augment()) == len(fit.predict(line(), "prediction")) == 6


def test_r2_leaves_out_the_offset():
    assert_allclose(fm.lm("y ~ x + offset(x^2)", line()).r2, fm.lm("y - x^2 ~ x", line()).r2)


def test_summaries_are_frozen():
    assert_allclose(fm.lm("y ~ I(x - mean(x))", line()).predict({"x": [6]}), 12.1)


def test_a_quadratic_surface():
    data = {
        "x1": [1, 2, 3] * 3,
        "x2": np.repeat([1, 2, 4], 3),
        "y": [3, 6, 11, 5, 9, 15, 9, 15, 24],
    }
    fit = fm.lm("y ~ poly(x1, x2, 2)", data)
    assert fit.coef.index[1] == "poly(x1, x2, 2)1.0"
    assert_allclose(fit.predict({"x1": [2], "x2": [2]}), 8.888889, atol=1e-6)
    x1, x2 = sympy.symbols("x1 x2")
    terms = fit.equation().rhs.as_coefficients_dict()
    assert_allclose([float(terms[x1]), float(terms[x1 * x2])], [-1.916667, 1.178571], atol=1e-6)
    assert "orthogonal" in fit.summary()
    assert "raw" in fit.update(". ~ poly(x1, x2, 2, raw = T)").summary()


def test_equation_with_factors_and_an_offset():
    fit = fm.lm("log(y) ~ g*x + offset(x/2)", line())
    value = fit.equation().rhs.subs({"gb": 1, "gc": 0, "x": 3})
    assert_allclose(float(value), fit.predict({"g": ["b"], "x": [3]}))
    assert str(fit.equation().lhs) == "log(y)"


def test_new_rows():
    fit = fm.lm("y ~ g", line())
    assert_allclose(fit.predict({"g": ["c", None]}), [11.15, np.nan])
    assert fit.predict(line().head(0), "prediction").shape == (0, 3)
    with pytest.raises(fm.DataError, match="`g` has the level 'd'"):
        fit.predict({"g": ["d"]})
    with pytest.raises(fm.DataError, match="no column `g`"):
        fit.predict({"x": [1]})
    with pytest.raises(fm.DataError, match=r"`factor\(x\)` has the level '7'"):
        fm.lm("y ~ factor(x)", line()).predict({"x": [7]})
    with pytest.raises(fm.DataError, match=r"`log\(x\)`.*row 1"):
        fm.lm("y ~ log(x)", line()).predict({"x": [1, -1]})


def test_known_sd_is_not_rescaled():
    sd = np.array([0.5, 0.4, 0.2, 0.2, 0.1, 0.1])
    fit = fm.lm("y ~ x", line(), sd=sd)
    x = np.vander(line().x, 2, increasing=True) / sd[:, None]
    assert_allclose(fit.vcov, np.linalg.inv(x.T @ x))
    test = fit.test("x = 2")
    assert test.df == 1
    assert_allclose(test.p_value, 2 * stats.norm.sf(abs(fit.coef.x - 2) / fit.stderr.x))
    assert_allclose(fit.lack_of_fit().p_value, stats.chi2.sf(fit.rss, 4))
    assert "z value" in fit.summary()


def test_augment_keeps_any_index_and_replaces_its_own_columns():
    data = line(x=[1, np.nan, 3, 4, 5, 6]).set_axis([3, 3, 1, 1, 0, 9])
    rows = fm.lm("y ~ x", data).augment()
    assert rows.iloc[:, :3].equals(data)
    assert_allclose(rows[".fitted"] + rows[".resid"], data.y.where(data.x.notna()))
    assert fm.lm("y ~ x", rows).augment().equals(rows)


def test_update():
    fit = fm.lm("y ~ x + g", line(), contrasts={"g": "sum"}, weights="x")
    assert fit.update(". ~ . - g").coef.equals(fm.wls("y ~ x", line(), "x").coef)
    assert list(fit.update(". ~ . - x").coef.index) == ["(Intercept)", "g1", "g2"]


def test_results_are_immutable_and_picklable():
    data = fm.datasets.load("mtcars")
    fit = fm.lm("mpg ~ ns(wt, 2) + poly(hp, 2) + factor(cyl)", data).with_vcov("HC1")
    expected, new = fit.predict(data, "confidence"), data.copy()
    data.loc[:, "wt"] = 0.0
    assert pickle.loads(pickle.dumps(fit)).predict(new, "confidence").equals(expected)
    assert_allclose(fit.fitted, expected["fit"])


@pytest.mark.parametrize(
    "formula",
    ["y ~ x", "y ~ x*z + g", "y ~ 0 + g + x", "y ~ x + g + I(2*x)", "y ~ g + offset(z) + x:z"],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_many_rows_agree_with_a_plain_solve(formula, weights):
    data = random_table(70_000, levels=13)
    fit = fm.lm(formula, data, weights=weights)
    root = np.sqrt(data.w.to_numpy()) if weights else np.ones(len(data))
    x = fm.model_matrix(formula, data).loc[:, fit.coef.notna()].to_numpy()
    y = (data.y - data.z * ("offset" in formula)).to_numpy()
    q, r = np.linalg.qr(x * root[:, None])
    coef = np.linalg.solve(r, q.T @ (y * root))
    assert_allclose(fit.coef.dropna(), coef, rtol=1e-9, atol=1e-11)
    assert_allclose(fit.residuals, y - x @ coef, atol=1e-10)
    assert_allclose(fit.rss, np.sum((root * (y - x @ coef)) ** 2), rtol=1e-11)
    assert_allclose(fit.stderr.dropna(), fit.sigma * np.linalg.norm(np.linalg.inv(r), axis=1), 1e-9)


def test_the_design_matrix_is_never_whole():
    data = random_table(300_000, levels=25)
    tracemalloc.start()
    fit = fm.lm("y ~ x*g", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(data) * len(fit.coef) / 3


class Differences(ErrorModel):
    is_independent = False

    def whiten(self, make, size, width):
        yield np.diff(make(slice(None)), axis=0, prepend=0)


@pytest.mark.parametrize("size", [50, 5000])
def test_solve_honours_a_whitening(size):
    data = random_table(size, 13)
    problem = replace(linear_problem("y ~ x + g", data), errors=Differences())
    rows = np.diff(fm.model_matrix("~ x + g", data).assign(y=data.y), axis=0, prepend=0)
    assert_allclose(problem.solve().coef, np.linalg.lstsq(rows[:, :-1], rows[:, -1], None)[0])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 99), st.integers(-120, 120), st.integers(-30, 30), st.sampled_from([30, 9000])
)
def test_units_and_row_order_do_not_matter(seed, x_power, y_power, size):
    data = random_table(size, 3, seed)
    other = data.assign(x=data.x * 10.0**x_power, y=data.y * 10.0**y_power).iloc[::-1]
    first, second = (fm.wls("y ~ x*g + z", table, "w + 1").tidy() for table in (data, other))
    assert_allclose(first["statistic"], second["statistic"], rtol=1e-8)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_whole_weights_are_repeated_rows_and_sums_of_squares_add_up(seed):
    data = random_table(60, 3, seed)
    fit = fm.wls("y ~ x*g", data, "2*w")
    repeated = fm.lm("y ~ x*g", data.loc[data.index.repeat(2 * data.w)])
    assert_allclose(fit.coef, repeated.coef)
    assert_allclose(fm.anova(fit)["sum_sq"].sum(), fit.update(". ~ 1").rss)
    assert math.isclose(fit.augment()[".hat"].sum(), 6)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_the_last_term_of_a_robust_anova_is_its_wald_test(kind):
    fit = fm.lm("y ~ x*g", random_table(40, 3)).with_vcov("HC2")
    assert_allclose(fm.anova(fit, type=kind)["F"]["x:g"], fit.test("x:g1", "x:g2").statistic)


def test_anova_refuses_what_it_cannot_compare():
    data = line(x=[1, 2, np.nan, 4, 5, 6])
    fit = fm.lm("y ~ x", data)
    with pytest.raises(fm.DataError, match="different rows"):
        fm.anova(fm.lm("y ~ 1", data), fit)
    with pytest.raises(fm.DataError, match="different responses"):
        fm.anova(fit.update("log(y) ~ ."), fit)
    with pytest.raises(fm.DataError, match="different weights"):
        fm.anova(fit.update(weights="x"), fit)
    with pytest.raises(fm.FitError, match="sandwich"):
        fm.anova(fit, fit.with_vcov())
    for arguments, options in [((), {}), ((fit, 2), {}), ((fit,), {"type": 4})]:
        with pytest.raises(fm.FormulaError):
            fm.anova(*arguments, **options)


def test_a_linear_fit_loads_nothing_heavy():
    program = (
        "import sys, formulamodels as fm;"
        "fit = fm.lm('len ~ supp*poly(dose, 2)', fm.datasets.load('ToothGrowth'));"
        "str(fit.summary()), fit.test('suppVC = 0'), fm.anova(fit, type=3);"
        "print({'numba', 'sympy', 'matplotlib', 'scipy.stats'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("degree", [2, 5, 8])
def test_the_equation_of_a_polynomial_in_years_keeps_its_digits(degree):
    years = np.arange(1990, 2021)
    fit = fm.lm(f"y ~ poly(x, {degree})", {"x": years, "y": np.sin(years / 4)})
    assert float(fit.equation().rhs.subs("x", 2005)) == pytest.approx(fit.fitted[15], abs=1e-9)


def test_a_refit_keeps_the_sandwich():
    cars = fm.datasets.load("mtcars")
    refit = fm.lm("mpg ~ wt", cars).with_vcov("HC3").update(". ~ . + hp")
    assert_allclose(refit.stderr, fm.lm("mpg ~ wt + hp", cars).with_vcov("HC3").stderr)


@pytest.mark.parametrize("term", ["(1 | g)", "(1 + x | g)"])
def test_random_effects_are_refused_by_name(term):
    with pytest.raises(fm.FormulaError, match="no random effects"):
        fm.lm(f"y ~ x + {term}", line())


def test_a_model_with_no_coefficient_has_no_bootstrap_interval():
    assert fm.lm("y ~ 0 + offset(2*x)", line()).confint(method="bootstrap").shape == (0, 2)


def test_type_2_with_an_empty_cell_does_not_depend_on_the_coding():
    cars, formula = fm.datasets.load("mtcars"), "mpg ~ 0 + factor(cyl)*factor(gear)"
    coded = fm.lm(formula, cars, contrasts={"gear": "sum"})
    assert_allclose(fm.anova(coded, type=2), fm.anova(fm.lm(formula, cars), type=2))
