import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import line


@pytest.fixture(scope="module")
def fit():
    cars = fm.datasets.load("mtcars").rename(columns={"hp": "horse power"})
    cars["g"] = np.where(cars.am == 1, "B-2 (x=1)", "A")
    return fm.lm("mpg ~ wt*g + I(wt^2) + log(wt) + `horse power`*I(qsec > 18)", cars)


def test_every_name_works_bare_or_in_backticks(fit):
    for name, t, p in fit.tidy()[["term", "statistic", "p_value"]].to_numpy():
        for text in (name, f"{name} = 0", f"0 == 2*`{name.replace('`', '')}`"):
            assert_allclose([fit.test(text).statistic, fit.test(text).p_value], [t**2, p])


def test_a_name_wins_over_arithmetic_unless_backticks_say_otherwise(fit):
    table = fit.derive("I( wt ^ 2 )", "I(`wt`^2)")
    assert_allclose(table["estimate"], [fit.coef["I(wt^2)"], fit.coef["wt"] ** 2])


def test_parameters_by_group():
    fit = fm.nls("rate ~ Vm[state]*conc/(K + conc)", fm.datasets.load("Puromycin"))
    difference, stderr = fit.derive("Vm[treated] - `Vm[untreated]`").iloc[0, :2]
    assert_allclose(difference, fit.coef["Vm[treated]"] - fit.coef["Vm[untreated]"])
    assert_allclose(fit.test("Vm[treated] = Vm[untreated]").statistic, (difference / stderr) ** 2)


def test_a_chain_is_several_equations(fit):
    assert_allclose(fit.test("wt = log(wt) = 0").statistic, fit.test("wt", "log(wt)").statistic)


def test_a_nonlinear_equation():
    fit = fm.lm("y ~ x", line())
    slope, stderr = fit.coef["x"], fit.stderr["x"]
    assert_allclose(
        fit.test("log(x) = 0.7").statistic, ((np.log(slope) - 0.7) * slope / stderr) ** 2
    )
    row = fit.derive("ifelse(x > 0, abs(-x)^2, sqrt(-x))", level=0.9).iloc[0]
    assert_allclose(row[:2], [slope**2, 2 * slope * stderr])
    assert_allclose(fit.derive("x", level=0.9).iloc[0, 2:], fit.confint(0.9).loc["x"])


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ((), "one or more strings"),
        ((["x = 0"],), "one or more strings"),
        (("xx = 0",), "Did you mean `x`"),
        (("x:gb = 0",), "`x:gb` is not a coefficient"),
        (("x > 0",), "not `>`"),
        (("x = 0", "2*x = 1"), "contradicts"),
        (("1 = 1",), "restricts nothing"),
        (("I(2*x) = 0",), "no standard error"),
        (("log(-x) = 0",), "undefined"),
        (("mean(x) = 0",), "Only coefficients"),
        (("x =",), "should come here"),
    ],
)
def test_refusals(equations, message):
    with pytest.raises(fm.Error, match=message):
        fm.lm("y ~ x + I(2*x)", line()).test(*equations)


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("I(wt**2)", "I(wt^2)"),
        ("I(hp^.5)", "I(hp^0.5)"),
        ("I(wt>3)", "I(wt > 3)TRUE"),
        ("(wt>3.0)", "wt > 3TRUE"),
        ("log(wt**2+1.0)", "log(wt^2 + 1)"),
        ("hp:wt", "wt:hp"),
        ("I(hp**2):wt", "wt:I(hp^2)"),
        ("factor(am,levels=c(1,0))", "factor(am, levels = c(1, 0))0"),
        ("Q('qsec')", "qsec"),
    ],
)
def test_a_term_spelt_as_in_the_formula_is_that_term(term, name):
    fit = fm.lm(f"mpg ~ wt + hp + {term}", fm.datasets.load("mtcars"))
    assert_allclose(fit.test(f"{term} = 0").statistic, (fit.coef / fit.stderr)[name] ** 2)
    assert_allclose(fit.derive(f"2*{term}").estimate, 2 * fit.coef[name])


@pytest.mark.parametrize("text", ["I(wt**3)", "1 + I(wt)", "log(I(2*wt))"])
def test_an_i_that_matches_no_term(fit, text):
    with pytest.raises(fm.FormulaError, match=r"`I\(.*is not a coefficient"):
        fit.test(text)


def test_a_term_of_several_columns_is_tested_whole():
    fit = fm.lm("y ~ x + g", line())
    assert_allclose(fit.test("g = 0").statistic, fm.anova(fit).F["g"])
