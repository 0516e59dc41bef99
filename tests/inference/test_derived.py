"""`derive`, `effective_dose` and `profile`, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm
from tests.support import line, shared

PUROMYCIN = fm.datasets.load("Puromycin")


@pytest.fixture(scope="module")
def by_state():
    return fm.nls("rate ~ Vm[state]*conc/(K[state] + conc)", PUROMYCIN)


def test_rows_are_named_and_levels_vary_together(by_state):
    table, coef = by_state.derive("Vm[state]/K[state]", ED90="9*K[state]"), by_state.coef
    assert list(table.index) == [
        "Vm[treated]/K[treated]",
        "Vm[untreated]/K[untreated]",
        "ED90[treated]",
        "ED90[untreated]",
    ]
    assert_allclose(table.estimate, [*(coef.iloc[:2] / coef.iloc[2:].to_numpy()), *9 * coef[2:]])


@pytest.mark.parametrize("half_life", ["log(2)/k", lambda k: np.log(2) / k])
def test_own_functions(half_life):
    functions = {"half_life(k)": half_life}
    fit = fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"), functions=functions)
    assert_allclose(fit.derive("half_life(k)"), fit.derive("log(2)/k"), rtol=1e-7)


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_intervals_follow_a_monotone_function(by_state, method):
    ends = by_state.derive("log(K[treated])", method=method).iloc[0, 2:]
    assert_allclose(np.exp(ends), by_state.confint(method=method).loc["K[treated]"], rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_the_profile_of_a_ratio_is_fiellers(seed):
    x = np.linspace(0, 1, 8)
    fit = fm.lm("y ~ x", {"x": x, "y": 1 + x + 0.35 * np.random.default_rng(seed).normal(size=8)})
    form = np.outer(fit.coef, fit.coef) - stats.t.ppf(0.975, 6) ** 2 * fit.vcov.to_numpy()
    roots = np.sort(np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]]))
    ends = fit.derive("(Intercept)/x", method="profile").iloc[0, 2:]
    assert_allclose(ends, roots if form[1, 1] > 0 else [-np.inf, np.inf], rtol=1e-7)


def test_a_profile_stops_at_the_edge_of_a_domain():
    fit = fm.lm("y ~ x", line(y=[1, 3, 1, 4, 2, 3]))
    table, upper = fit.derive("log(x)", method="profile"), fit.confint().upper["x"]
    assert_allclose(table.iloc[0, 2:], [-np.inf, np.log(upper)])


def test_linear_profiles_are_refits_with_a_coefficient_held():
    fit = fm.lm("y ~ x + g", line())
    row = fit.profile().query("term == 'x'").iloc[2]
    held = fm.lm(f"y ~ g + offset({row.value!r}*x)".replace("np.float64", ""), line())
    assert_allclose(row[held.coef.index].astype(float), held.coef)
    assert_allclose(-row.tau, np.sqrt(held.rss - fit.rss) / fit.sigma)
    assert len(fit.profile().plot().figure.axes) == 4


def test_ryegrass():
    fit = fm.nls("rootl ~ LL.4(conc, b, c, d, e)", shared("fields/ryegrass.csv"))
    table = fit.effective_dose([10, 50, 90], "conc", method="profile")
    assert_allclose(table.estimate, [1.4637, 3.0580, 6.3886], atol=5e-5)
    assert_allclose(table.loc["ED90", ["lower", "upper"]], [5.03, 8.80], atol=5e-3)


DOSES = np.r_[0, np.geomspace(0.1, 30, 11)].repeat(2)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
@pytest.mark.parametrize(
    ("right", "truth", "ed90"),
    [
        ("c + (d - c)/(1 + (x/e)^b)", {"b": 2, "c": 1, "d": 9}, "e*9^(1/b)"),
        ("d*x^b/(e^b + x^b)", {"b": 0.4, "d": 9}, "e*9^(1/b)"),
        ("d*x^b/(e^b + x^b)", {"b": 6, "d": 9}, "e*9^(1/b)"),
        ("c + (d - c)*exp(-(x/e)^b)", {"b": 1.5, "c": 1, "d": 9}, "e*log(10)^(1/b)"),
        ("d*(1 - exp(-x/e))", {"d": -4}, "e*log(10)"),
        ("d/(1 + exp(b - x/e))", {"b": 3, "d": 5}, "e*(b + log(9 + 10*exp(-b)))"),
    ],
)
def test_effective_doses_equal_their_closed_forms(right, truth, ed90, unit):
    truth, x = truth | {"e": 2 * unit}, DOSES * unit
    y = pd.eval(right.replace("^", "**"), local_dict=truth | {"x": x})
    y = y + 0.05 * np.random.default_rng(0).normal(size=len(x))
    fit = fm.nls(f"y ~ {right}", {"x": x, "y": y}, truth)
    assert_allclose(fit.effective_dose(90), fit.derive(ed90), rtol=1e-7)


def test_a_log_dose_starts_at_minus_infinity():
    data = {"X": np.arange(-9.0, -3), "Y": [99, 93, 68, 22, 6, 1]}
    fit = fm.nls("Y ~ low + (top - low)/(1 + 10^((m - X)*h))", data)
    assert_allclose(fit.effective_dose(50), fit.derive("m"), rtol=1e-7)


@pytest.mark.parametrize("method", ["delta", "profile", "bootstrap"])
def test_effective_doses_by_level(by_state, method):
    table = by_state.effective_dose(90, method=method)
    assert_allclose(table, by_state.derive("9*K[state]", method=method), rtol=1e-5)
    assert list(table.index) == ["ED90[treated]", "ED90[untreated]"]
    assert_allclose(
        by_state.effective_dose(90, at={"state": "untreated"}), by_state.derive("9*K[untreated]")
    )


@pytest.mark.parametrize(
    "formula", ["y ~ a + b*x", "y ~ a*x^b", "y ~ a*exp(b*x)", "y ~ a*x*exp(-b*x)"]
)
def test_a_curve_that_goes_to_no_other_level(formula):
    with pytest.raises(fm.FitError, match="no effective dose"):
        fm.nls(formula, line(y=[2, 3.3, 4, 4.4, 4.6, 4.5])).effective_dose(50)


@pytest.mark.parametrize("percent", [0, 100, [], "50", [[50]], np.nan])
def test_bad_percentages(by_state, percent):
    with pytest.raises(fm.ArgumentError, match="between 0 and 100"):
        by_state.effective_dose(percent)


def test_a_misspelt_option_is_not_taken_for_a_row(by_state):
    with pytest.raises(fm.ArgumentError, match="`levle` is not an option"):
        by_state.derive("K[state]", levle=0.9)


@pytest.mark.parametrize("scale", ["log({})", "sqrt({})", "1/({})", "boxcox({}, 0.3)"])
@pytest.mark.parametrize("floor", [0, 1])
def test_the_percentage_is_of_the_response_itself(scale, floor):
    y = (floor + 8 / (1 + (DOSES / 2) ** 2)) * np.exp(0.05 * np.sin(np.arange(len(DOSES))))
    right = "c + " * floor + "d/(1 + (x/e)^b)"
    start = {"b": 2, "d": 8, "e": 2} | ({"c": 1} if floor else {})
    fit = fm.nls(f"{scale.format('y')} ~ {scale.format(right)}", {"x": DOSES, "y": y}, start)
    assert_allclose(fit.effective_dose(90), fit.derive("e*9^(1/b)"), rtol=1e-6)
