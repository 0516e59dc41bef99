"""Generalised linear models."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import formulamodels as fm
from tests.support import reference

R = reference("families")
DATA, TABLES = pd.DataFrame(R["data"]), R["tables"]


def fitted(case, data=DATA):
    return fm.glm(case["formula"], data, case["family"], link=case["link"], weights=case["weights"])


@pytest.mark.parametrize(
    "r", R["fits"], ids=lambda r: f"{r['family']}-{r['link']}-{r['formula'][:3]}"
)
def test_agrees_with_r(r):
    fit = fitted(r)
    rows, band = fit.influence()[:3], fit.predict(DATA[:2], se=True)
    ours = {name: getattr(fit, name) for name in ("coef", "stderr", "deviance", "dispersion")}
    ours |= {name: rows[name] for name in ("hat", "std_resid", "cooksd")}
    ours |= {
        "null_deviance": fit.null_deviance,
        "p_value": fit.tidy()["p_value"],
        "deviance_residuals": fit.deviance_residuals[:3],
        "pearson_residuals": fit.pearson_residuals[:3],
        "hc3": fit.with_vcov("HC3").stderr,
        "predicted": band.to_numpy().T.ravel(),
        "without": fit.deviance + fm.anova(fit, type=2)["deviance"],
    }
    if r["aic"] is not None:
        ours["aic"] = fit.aic
    for name, values in ours.items():
        assert_allclose(values, r[name], rtol=1e-5 if name == "p_value" else 1e-7, err_msg=name)


def test_analyses_of_deviance():
    fit = fm.glm("count ~ x*g", DATA, "poisson")
    for kind in 1, 2, 3:
        assert_allclose(fm.anova(fit, type=kind)["p_value"], TABLES[f"type{kind}"], rtol=1e-7)
    quasi = fit.update(family="quasipoisson")
    assert_allclose(fm.anova(quasi)["p_value"], TABLES["quasi"], rtol=1e-6)
    ratio = fm.anova(quasi.update(". ~ x"), quasi, test="LR")
    assert_allclose(ratio["p_value"].iloc[1], TABLES["quasi_lr"], rtol=1e-6)
    assert_allclose(fm.anova(fit.update(". ~ x + g"), fit)["p_value"].iloc[1], TABLES["type1"][2])
    assert_allclose(fit.update(". ~ x + g").vif(), TABLES["vif"], rtol=1e-6)
    bare = fm.glm("yes ~ 0 + x + offset(log(n))", DATA, "poisson")
    assert_allclose(bare.null_deviance, TABLES["no_intercept"])


def test_profile_intervals():
    fit = fm.glm("count ~ x*g", DATA, "poisson")
    ends = fit.confint()
    assert_allclose(ends, TABLES["confint"], atol=2e-4)  # R interpolates
    for end in ends.loc["x"]:
        held = fm.glm(
            f"count ~ g + I(x*(g == 'b')) + I(x*(g == 'c')) + offset({end}*x)", DATA, "poisson"
        )
        assert_allclose(held.deviance - fit.deviance, stats.chi2.ppf(0.95, 1), rtol=1e-6)
    table = fit.profile(0.95).query("term == 'x'")
    assert_allclose(table["value"].iloc[[0, -1]], ends.loc["x"], rtol=1e-5)


def test_effective_doses_and_bands():
    girls = fm.datasets.load("menarche")
    fit = fm.glm("cbind(Menarche, Total - Menarche) ~ I(Age - 13)", girls, "binomial")
    curve = fm.nls(
        "Menarche/Total ~ plogis(b*(Age - e))", girls, weights="Total", family="binomial"
    )
    ratio = fit.derive("13 - (Intercept)/I(Age - 13)", method="profile")
    assert_allclose(ratio.iloc[0, 2:], curve.confint().loc["e"], rtol=1e-7)
    assert_allclose(fit.effective_dose(50).iloc[0, :2], [13.00662, 0.038666], rtol=1e-4)  # dose.p's
    new = {"Age": [0, 13, 20]}
    band, linear = fit.predict(new, "confidence"), np.array([[1, -13], [1, 0], [1, 7]])
    reach = 1.959964 * np.sqrt(np.diag(linear @ fit.vcov.to_numpy() @ linear.T))
    assert_allclose(band["lower"], special.expit(linear @ fit.coef - reach), rtol=1e-6)
    assert_allclose(curve.predict(new, "confidence"), band, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("count ~ x", "poisson"), ("amount ~ x", "gamma"), ("cbind(yes, n - yes) ~ x", "binomial")],
)
def test_simulated_responses_have_the_fitted_spread(formula, family):
    fit = fm.glm(formula, DATA, family)
    assert_allclose(fit.bootstrap(300).std(), fit.stderr, rtol=0.15)
    band, problem = fit.predict(DATA, "prediction"), fit._rows.held
    means = np.tile(fit.fitted, (200, 1))
    draws = problem.errors.simulate(np.random.default_rng(0), means, fit.dispersion)
    inside = (band["lower"].to_numpy() <= draws) & (draws <= band["upper"].to_numpy())
    assert 0.94 < inside.mean() < 0.99
    assert (band["lower"] >= 0).all()


@pytest.mark.parametrize("r", [R["fits"][i] for i in (0, 5, 19, 26, -1)], ids=lambda r: r["family"])
def test_dask_gives_the_same(r):
    fit, whole = fitted(r, dd.from_pandas(DATA, npartitions=3)), fitted(r)
    assert_allclose(fit.tidy().iloc[:, 1:], whole.tidy().iloc[:, 1:], rtol=1e-6)
    assert_allclose(fit.glance(), whole.glance(), rtol=1e-7)
    assert_allclose(fit.with_vcov("HC1").stderr, whole.with_vcov("HC1").stderr, rtol=1e-6)
    assert_allclose(fit.deviance_residuals.compute(), whole.deviance_residuals, atol=1e-7)


@pytest.mark.parametrize(("rows", "levels"), [(6000, 3), (3000, 40), (120_000, 3)])
def test_large_tables_solve_the_score_equations(rows, levels):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"t": 1.7e9 + 1e3 * random.random(rows), "g": np.arange(rows) % levels})
    data["w"], data["e"] = random.integers(3, size=rows), random.random(rows)
    data["y"] = random.poisson(np.exp((data["t"] - 1.7e9) / 1e3 + data["g"] / levels + data["e"]))
    fit = fm.glm("y ~ t + factor(g) + offset(e)", data, "poisson", weights="w")
    design = fm.model_matrix("~ I(t - 1.7e9) + factor(g)", data).to_numpy()
    covariance = np.linalg.inv(design.T @ (design * (data["w"] * fit.fitted).to_numpy()[:, None]))
    errors = np.sqrt(covariance.diagonal())
    assert_allclose(covariance @ (design.T @ (data["w"] * fit.residuals)) / errors, 0, atol=1e-6)
    assert_allclose(fit.stderr[1:], errors[1:], rtol=1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_names_its_terms(link):
    complete = DATA.assign(event=DATA["x"] > 0.5)
    with pytest.raises(fm.ConvergenceError, match="separation by `x`:"):
        fm.glm("event ~ g + n + x", complete, "binomial", link=link)
    partial = DATA.assign(event=DATA["event"] | (DATA["g"] == "b"))
    with pytest.raises(fm.ConvergenceError, match=r"separation by `g`.* `gb` would") as refusal:
        fm.glm("event ~ x + g", partial, "binomial", link=link)
    others = fm.glm("event ~ x + g", partial, "binomial", link=link, subset="g != 'b'")
    assert_allclose(refusal.value.fit.coef["x"], others.coef["x"], rtol=1e-5)


def test_separation_is_found_where_a_linear_program_finds_it():
    from scipy.optimize import linprog

    random, verdicts = np.random.default_rng(0), []
    for _ in range(80):
        x = random.integers(-3, 4, size=(12, 2))
        y = random.random(12) < special.expit(x[:, 0])
        margins = np.column_stack([np.ones(12), x]) * (2 * y - 1)[:, None]
        verdicts.append(
            linprog(-margins.sum(axis=0), -margins, np.zeros(12), bounds=(-1, 1)).fun < -1e-9
        )
        data = {"y": y, "u": x[:, 0], "v": x[:, 1]}
        if verdicts[-1]:
            with pytest.raises(fm.ConvergenceError, match=r"separation|Every response"):
                fm.glm("y ~ u + v", data, "binomial")
        else:
            assert_allclose(fm.glm("y ~ u + v", data, "binomial").residuals @ x, 0, atol=1e-9)
    assert 20 < sum(verdicts) < 60


@pytest.mark.parametrize(
    ("formula", "family", "options", "error", "message"),
    [
        ("I(count - 5) ~ x", "poisson", {}, fm.DataError, "cannot be negative"),
        ("amount ~ x", "poisson", {}, fm.DataError, "whole numbers.*quasipoisson"),
        ("yes/n ~ x", "binomial", {}, fm.DataError, "number of trials is not given"),
        ("yes ~ x", "binomial", {}, fm.DataError, "between 0 and 1"),
        ("cbind(yes, 3 - yes) ~ x", "binomial", {}, fm.DataError, "no count is negative"),
        ("yes/n ~ x", "binomial", {"weights": "n + 1"}, fm.DataError, "successes.*not whole"),
        ("event ~ x", "gamma", {}, fm.DataError, "must be positive"),
        ("cbind(yes, n) ~ x", "poisson", {}, fm.ArgumentError, "binomial"),
        ("count ~ x", "poisson", {"link": "logit"}, fm.ArgumentError, "'sqrt'"),
        ("count ~ x", "poison", {}, fm.ArgumentError, "'poisson'"),
        ("count ~ x", "poisson", {"weights": fm.var_power()}, fm.ArgumentError, "variance model"),
        ("I(count*(g != 'b')) ~ x + g", "poisson", {}, fm.ConvergenceError, "by `g`.*all 0,"),
        ("I(0*count) ~ x", "poisson", {}, fm.ConvergenceError, "Every response"),
        ("I(n*(x > 0.6)) ~ x", "poisson", {"link": "identity"}, fm.ConvergenceError, "leaves that"),
        ("I(x > 0.6) ~ x", "binomial", {"link": "log"}, fm.ConvergenceError, "between 0 and 1"),
    ],
)
def test_refusals_name_the_cause(formula, family, options, error, message):
    with pytest.raises(error, match=message):
        fm.glm(formula, DATA, family, **options)


def test_the_summary_points_out_overdispersion():
    breaks = fm.datasets.load("warpbreaks")
    fit = pickle.loads(pickle.dumps(fm.glm("breaks ~ wool + tension", breaks, "poisson")))
    assert "Overdispersion: the variance is 4.26 times" in fit.summary()
    assert "Overdispersion" not in fit.update(family="quasipoisson").summary()
    assert "Overdispersion" not in fm.glm("event ~ x", DATA, "binomial").summary()


def test_rows_with_no_trials_missing_values_and_aliased_columns_change_nothing():
    more = pd.concat(
        [DATA, DATA[:2].assign(yes=0, n=0), DATA[:2].assign(x=np.nan)], ignore_index=True
    )
    fit = fm.glm("cbind(yes, n - yes) ~ x + I(2*x)", more, "binomial")
    clean = fm.glm("cbind(yes, n - yes) ~ x", DATA, "binomial")
    assert_allclose(fit.glance(), clean.glance())
    assert_allclose(fit.confint(), [*clean.confint().to_numpy(), [np.nan] * 2], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("family", ["gamma", "quasipoisson"])
def test_units_do_not_matter(family, unit):
    fits = [fm.glm(f"I(amount*{u}) ~ x", DATA, family, link="log") for u in (1, unit)]
    assert_allclose(fits[0].tidy().iloc[1, 1:3].tolist(), fits[1].tidy().iloc[1, 1:3].tolist())


def test_comparisons():
    logit, probit = (fitted(R["fits"][i]) for i in (0, 3))
    assert_allclose(fm.compare(logit, probit)["aic"], [R["fits"][i]["aic"] for i in (0, 3)])
    counts = fm.glm("count ~ x", DATA, "poisson")
    with pytest.raises(fm.FitError, match="density"):
        fm.compare(counts, fm.lm("count ~ x", DATA))
    with pytest.raises(fm.DataError, match="different families"):
        fm.anova(counts, fm.lm("count ~ x + g", DATA))
    with pytest.raises(fm.DataError, match="different weights"):
        fm.anova(counts, counts.update(". ~ . + g", weights="n"))
    with pytest.raises(fm.FitError, match="no likelihood"):
        _ = counts.update(family="quasipoisson").aic


def test_the_second_of_two_labels_is_the_success():
    data = DATA.assign(event=np.where(DATA["event"], "it's on", "Idle")).drop(columns="count")
    fit = fm.glm("event ~ (x + g)", data, "binomial")
    assert_allclose(fit.coef, R["fits"][1]["coef"], rtol=1e-7)
    assert_allclose(fit.update(". ~ x + g", data=data[::-1]).coef, fit.coef)
    with pytest.raises(fm.DataError, match="holds labels"):
        fm.glm("g ~ x", data, "binomial")
    assert fm.glm("g ~ x", data, "binomial", subset="g != 'a'").nobs == 40


def test_inverse_prediction_and_selection_know_cbind():
    fit = fm.glm("cbind(yes, n - yes) ~ x + g", DATA, "binomial", contrasts={"g": "sum"})
    line = fit.update(". ~ x")
    found = line.inverse_predict(0.5, weights=10**12).iloc[0, :2]
    assert_allclose(found.tolist(), line.derive("-(Intercept)/x").iloc[0, :2], rtol=1e-6)
    with pytest.raises(fm.DataError, match="number of trials"):
        line.inverse_predict(0.5)
    assert_allclose(fit.drop1()["p_value"], fm.anova(fit, type=2)["p_value"])
    with pytest.raises(fm.DataError, match="at each setting"):
        fm.glm("event ~ x", DATA, "binomial").lack_of_fit()
