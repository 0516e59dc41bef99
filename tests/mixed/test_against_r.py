"""Agreement with R's nlme, lme4 and pbkrtest, from no start values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm
from tests.mixed.cases import NONLINEAR, R, nonlinear, table

WAVES = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (1 | Mare)"
RATS = "weight ~ Time*Diet + (Time | Rat)"
WITHIN = {
    "ident": ("Orthodont", "distance ~ age*Sex + (age | Subject)", fm.var_ident("Sex"), None),
    "power": ("BodyWeight", RATS, fm.var_power(), None),
    "exp": ("sleepstudy", "Reaction ~ Days + (Days | Subject)", fm.var_exp("Days"), None),
    "ar1": ("Ovary", WAVES, None, fm.cor_ar1()),
    "car1": ("BodyWeight", RATS, None, fm.cor_ar1("Time/2")),
    "ar1_exp": ("Ovary", WAVES, fm.var_exp("Time"), fm.cor_ar1()),
}


@pytest.mark.parametrize("name", [name for name in NONLINEAR if name != "theoph_reml"])
def test_nlme_agrees_with_r(name):
    fit, expected = nonlinear(name), R["nlme"][name]
    names = expected["names"]
    assert_allclose((fit.coef[names] - expected["coef"]) / expected["stderr"], 0, atol=2e-3)
    assert fit.loglik == pytest.approx(expected["loglik"][0], abs=2e-3)
    assert fit.aic == pytest.approx(expected["aic"][0], abs=4e-3)
    assert fit.sigma == pytest.approx(expected["sigma"][0], rel=2e-3)
    # R cannot reach an SD of zero, and stops just short of it.
    for (effect, sd), theirs in zip(fit.random.sd.items(), expected["sd"], strict=True):
        assert sd == pytest.approx(theirs, rel=2e-3, abs=0 if sd else 1e-3 * fit.stderr[effect])
    assert_allclose(fit.with_vcov("plug-in").stderr[names], expected["printed_stderr"], rtol=2e-3)
    assert_allclose(fit.fitted.dropna()[:12], expected["fitted"], rtol=1e-3, atol=1e-4)


def test_r_stops_short_of_the_restricted_optimum():
    """With method="REML", R's nlme rescales sigma, and keeps the other estimates of ML."""
    by_ml, by_reml = R["nlme"]["theoph"], R["nlme"]["theoph_reml"]
    assert_allclose(*(np.divide(each["sd"], each["sigma"]) for each in (by_ml, by_reml)))
    fit = nonlinear("theoph_reml")
    assert 0.01 < fit.loglik - by_reml["loglik"][0] < 0.1
    assert_allclose((fit.coef - by_reml["coef"]) / by_reml["stderr"], 0, atol=0.05)


def test_r_stops_at_a_power_of_zero_from_a_rough_start():
    worse = R["nlme"]["theoph_rough_power"]
    assert worse["variance"][1] < 1e-9
    assert nonlinear("theoph_free_power").loglik > worse["loglik"][0] + 20


@pytest.mark.parametrize("name", ["theoph", "indometh", "orange_two", "soybean_power", "dnase"])
def test_rough_starts_reach_the_same_fit(name):
    best, random = nonlinear(name), np.random.default_rng(1)
    for factors in 3 ** random.uniform(-1, 1, (4, len(best.coef))):
        fit = nonlinear(name, (best.coef * factors).to_dict())
        assert fit.loglik == pytest.approx(best.loglik, abs=1e-3)


def test_a_start_that_leads_to_a_curve_of_zero_is_passed_over():
    start = {"A1": 78.73, "lrc1": -6.03, "A2": 19.29, "lrc2": -5.19}
    expected = R["nlme"]["cefamandole"]["loglik"][0]
    assert nonlinear("cefamandole", start).loglik == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("name", R["lmer"])
def test_lme_agrees_with_lmer(name, method):
    case = R["lmer"][name]
    fit = fm.lme(case["formula"], table(case["table"]), method=method, weights=case["weights"])
    actual = {
        "coef": fit.coef,
        "stderr": fit.with_vcov("plug-in").stderr,
        "sd": fit.random.sd,
        "sigma": fit.sigma,
        "loglik": fit.loglik,
        "aic": fit.aic,
        "fitted": fit.fitted[:12],
        "effects": fit.random.effects.iloc[0],
    }
    for member, values in actual.items():
        assert_allclose(values, case[method][member], rtol=2e-5, atol=1e-9, err_msg=member)
    if fit.random.sd.all():
        assert_allclose(fit.random.corr.to_numpy().ravel(), case[method]["corr"], atol=2e-5)
    assert fit.random.is_singular == (name in ("zero_variance", "unit_correlation"))


@pytest.mark.parametrize("name", [name for name, case in R["lmer"].items() if "adjusted" in case])
def test_intervals_are_kenward_and_rogers(name):
    case = R["lmer"][name]
    fit, expected = fm.lme(case["formula"], table(case["table"])), case["adjusted"]
    assert_allclose(fit.stderr, expected["stderr"], rtol=2e-5)
    reach = stats.t.ppf(0.975, expected["df"]) * expected["stderr"]
    assert_allclose(fit.confint()["upper"] - fit.coef, reach, rtol=2e-5)


def test_a_term_is_tested_as_pbkrtest_does():
    fit = fm.lme("log(weight) ~ Time + factor(Diet) + (Time | Chick)", table("ChickWeight"))
    row, expected = fm.anova(fit).loc["factor(Diet)"], R["diet_test"]
    assert row["df"] == expected["ndf"]
    assert row["F"] == pytest.approx(expected["Fstat"], rel=2e-3)
    assert row["den_df"] == pytest.approx(expected["ddf"], rel=0.01)


@pytest.mark.parametrize("name", WITHIN)
def test_errors_within_groups_agree_with_lme(name):
    data, formula, weights, correlation = WITHIN[name]
    fit, expected = (
        fm.lme(formula, table(data), weights=weights, correlation=correlation),
        R["lme"][name],
    )
    assert fit.loglik == pytest.approx(expected["loglik"][0], abs=1e-4)
    assert_allclose(fit.coef, expected["coef"], rtol=1e-4)
    assert_allclose(fit.random.sd, expected["sd"], rtol=1e-3)
    assert_allclose(fit.with_vcov("plug-in").stderr, expected["stderr"], rtol=1e-3)
    assert fit.bic == pytest.approx(expected["bic"][0], abs=1e-3)
    if correlation:
        assert fit.correlation.coef["phi"] == pytest.approx(expected["phi"][0], rel=1e-3)
    if name == "ident":  # R sorts the rows by group, so its first level is another
        sds = fit.sigma * fit.variance.coef[["Female", "Male"]]
        assert_allclose(sds, np.multiply(expected["sigma"], [1, *expected["variance"]]), rtol=2e-3)
        return
    assert fit.sigma == pytest.approx(expected["sigma"][0], rel=2e-3)
    if weights:
        assert_allclose(fit.variance.coef, expected["variance"], rtol=1e-3)
