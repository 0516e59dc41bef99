"""Linear fits against R and NIST."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import digits, reference, shared

R = reference("linear")


def fit_case(case):
    options = {key: case[key] for key in ("weights", "subset", "contrasts") if key in case}
    return fm.lm(case["formula"], fm.datasets.load(case["data"]), **options)


def agree(actual, expected):
    expected = np.array(expected, float)
    floor = 1e-13 * np.nanmax(np.abs(expected))
    assert_allclose(np.asarray(actual, float).ravel("F"), expected, rtol=1e-9, atol=floor)


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: case["formula"])
def test_fit_agrees_with_r(case):
    fit = fit_case(case)
    assert list(fit.coef.index) == case["names"]
    agree(fit.coef, case["coef"])
    agree(fit.stderr, case["stderr"])
    agree([fit.sigma, fit.df_resid, fit.aic, fit.bic], case["statistics"])
    new = fm.datasets.load(case["data"]).iloc[case["rows"]]
    agree(fit.predict(new, "confidence"), case["predicted"])
    assert all(name in fit.summary() for name in case["names"])
    if len(case["r2"]) == 3 and "offset" not in case["formula"]:
        agree([fit.r2, fit.adj_r2, fit.glance()["statistic"][0]], case["r2"])


@pytest.mark.parametrize("case", R["anovas"], ids=lambda case: case["formula"])
def test_anova_agrees_with_r_and_car(case):
    for kind, expected in enumerate(case["tables"], start=1):
        table = fm.anova(fit_case(case), type=kind)
        assert list(table.index) == expected["terms"]
        assert list(table.columns) == ["df", "sum_sq", "mean_sq", "F", "p_value"]
        tested = table["df"] > 0
        agree(table["df"], expected["df"])
        for column in ("sum_sq", "F", "p_value"):
            agree(table[column][tested], np.array(expected[column], float)[tested])


@pytest.fixture(scope="module")
def cars():
    return fm.datasets.load("mtcars")


@pytest.fixture(scope="module")
def fit(cars):
    return fm.wls("mpg ~ wt + hp + factor(cyl)", cars, "1/disp")


def test_influence_intervals_and_inflation(fit, cars):
    for name in ("hat", "std_resid", "cooksd"):
        agree(fit.augment()[f".{name}"], R["members"][name])
    agree(fit.confint(0.9), R["members"]["confint"])
    agree(fit.vif(), R["members"]["vif"])
    agree(fit.predict(cars.head(3), "prediction"), R["members"]["prediction"])


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_sandwich(fit, kind):
    agree(fit.with_vcov(kind).vcov, R["members"][kind])
    assert kind in fit.with_vcov(kind).summary()
    assert kind not in fit.summary()


def test_wald_tests(fit, cars):
    for key, tested in [("test", fit), ("robust_test", fit.with_vcov("HC3"))]:
        test = tested.test("wt = -3", "factor(cyl)6 = factor(cyl)8")
        agree([test.statistic, test.p_value], R["members"][key])
        assert test.df == (2, 27)
    agree(fit.with_vcov("HC3").glance()["statistic"], R["members"]["robust_overall"])
    crossed = fm.lm("mpg ~ factor(am)*wt", cars).with_vcov("HC3")
    agree(fm.anova(crossed, type=2)["F"], R["members"]["robust_anova"])


def test_delta_method(fit):
    table = fit.derive("wt/hp", "exp(wt/10)*sqrt((Intercept)) + pnorm(factor(cyl)6)^2")
    agree(table.iloc[0, :2], R["members"]["ratio"])
    agree(table.iloc[1, :2], R["members"]["curved"])


def test_curvature_and_lack_of_fit(cars):
    table = fm.lm("mpg ~ wt + log(hp) + factor(cyl)", cars).curvature()
    assert table["power"].to_dict() == {"wt": 2, "hp": 2}
    agree(table[["statistic", "p_value"]], R["members"]["curvature"])
    cubic = fm.wls("mpg ~ poly(hp, 2)", cars, "wt").curvature()
    agree(cubic, [3, *R["members"]["cubic"]])
    test = fm.wls("dist ~ speed", fm.datasets.load("cars"), "1/speed").lack_of_fit()
    agree([test.statistic, test.p_value], R["members"]["lack_of_fit"])


def test_nested_fits(cars):
    fits = [fm.lm(f"mpg ~ {right}", cars) for right in ("1", "wt", "wt + log(hp) + factor(cyl)")]
    agree(fm.anova(*fits), R["members"]["nested"])


def test_bases_extrapolate_as_in_r(cars):
    fits = [fm.lm(f"mpg ~ {term}", cars) for term in ("ns(wt, 4)", "bs(wt, 5)", "poly(wt, 4)")]
    points = [0.5, 3, 7]
    agree(np.concatenate([fit.predict({"wt": points}) for fit in fits]), R["members"]["beyond"])
    curves = [fit.equation().rhs for fit in fits]
    agree([curve.subs("wt", x) for curve in curves for x in points], R["members"]["beyond"])


def test_the_same_members_serve_a_nonlinear_fit():
    data = fm.datasets.load("Puromycin")
    fit = fm.nls("rate ~ Vm*conc/(K + conc)", data, subset='state == "treated"')
    found = {
        "derive": fit.derive("Vm/K").iloc[0, :2],
        "HC0": fit.with_vcov("HC0").vcov,
        "hat": fit.augment()[".hat"].dropna(),
        "cooksd": fit.augment()[".cooksd"].dropna(),
        "curvature": fit.curvature().iloc[0, 1:],
        "lack_of_fit": fit.lack_of_fit().statistic,
    }
    for name, values in found.items():
        # R's iteration stops at about seven digits.
        assert_allclose(np.ravel(values), R["nonlinear"][name], rtol=1e-6, err_msg=name)
    means = fm.lm("rate ~ factor(conc)", data, subset='state == "treated"')
    assert_allclose(fm.anova(fit, means)["F"].iloc[1], found["lack_of_fit"])


def test_nist_certified_values():
    least = []
    for name, problem in shared("nist/linear.json").items():
        fit = fm.lm(problem["formula"], shared(f"nist/linear/{name}.csv"))
        least.append(digits(fit.coef, problem["certified"]).min())
        assert digits(fit.r2, problem["r_squared"]) > 7, name
        if problem["sigma"]:
            assert digits(fit.stderr, problem["certified_se"]).min() > 7, name
    assert len(least) == 11
    assert min(least) >= 7
    assert np.mean(least) >= 12


@pytest.mark.parametrize(
    ("table", "formula", "weights", "coef"),
    [
        ("bacteria", "log(N_t) ~ t", None, [5.973160, -0.218425]),
        ("animals", "log(brain) ~ log(body)", None, [2.554898, 0.495995]),
        ("supervisors", "supervisors ~ workers", "1/workers^2", [3.803296, 0.120990]),
        ("supervisors", "supervisors/workers ~ I(1/workers)", None, [0.120990, 3.803296]),
        ("jevons_coins", "Weight ~ Age", "n", [7.998224, -0.024693]),
        ("jevons_coins", "Weight ~ Age", "n/SD^2", [7.996522, -0.023756]),
    ],
)
def test_textbook_examples(table, formula, weights, coef):
    fit = fm.lm(formula, shared(f"textbook/{table}.csv"), weights=weights)
    assert_allclose(fit.coef, coef, rtol=0, atol=6e-7)


def test_weighted_prediction_interval_of_the_supervisors():
    fit = fm.wls("supervisors ~ workers", shared("textbook/supervisors.csv"), "1/workers^2")
    ends = fit.predict({"workers": [1500]}, "prediction").iloc[0, 1:]
    assert_allclose(ends, [112.444, 258.133], rtol=0, atol=6e-4)
