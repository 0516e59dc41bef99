"""Curves for counts, proportions and positive amounts."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import formulamodels as fm
from tests.support import reference, shared

R = reference("families")
DATA = pd.DataFrame(R["data"])
INVERSES = {"logit": "plogis({})", "probit": "pnorm({})", "log": "exp({})", "inverse": "1/({})"}
AS_CURVES = [r for r in R["fits"] if r["link"] in INVERSES and "offset" not in r["formula"]]
PEAK = "y ~ b + A*exp(-(x - m)^2/(2*s^2))"


def as_curve(r, data=DATA):
    mean = INVERSES[r["link"]].format("a + b*x + c*(g == 'b') + d*(g == 'c')")
    formula = f"{r['formula'].partition('~')[0]} ~ {mean}"
    return fm.nls(formula, data, family=r["family"], weights=r["weights"])


def peak(seed, background, height=6):
    x = np.arange(60.0)
    mean = background + height * np.exp(-((x - 28) ** 2) / 50)
    return pd.DataFrame({"x": x, "y": np.random.default_rng(seed).poisson(mean)})


def test_finney():
    data = shared("fields/finney71.csv")
    fit = fm.nls("affected/total ~ LL.2(dose, b, e)", data, weights="total", family="binomial")
    assert_allclose([fit.coef["e"], fit.stderr["e"], fit.loglik], [4.8289, 0.2496, -10.3222], 1e-4)
    assert fit.nobs == 6
    assert_allclose(
        fit.effective_dose(50, method="profile").iloc[0, 2:], fit.confint().loc["e"], 1e-5
    )
    assert fit.influence()["hat"].sum() == pytest.approx(2)


@pytest.mark.parametrize("r", AS_CURVES, ids=lambda r: f"{r['family']}-{r['link']}")
def test_a_link_written_out_gives_glm(r):
    fit = as_curve(r)
    ours = {"coef": fit.coef, "stderr": fit.stderr, "deviance": fit.deviance}
    ours |= {"dispersion": fit.dispersion, "hc3": fit.with_vcov("HC3").stderr}
    ours |= {} if r["aic"] is None else {"aic": fit.aic}
    for name, values in ours.items():
        assert_allclose(values, r[name], rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("r", reference("drc"), ids=lambda r: r["name"])
def test_agrees_with_drc(r):
    fit = fm.nls(r["formula"], r["data"], family=r["family"])
    assert fit.loglik >= r["loglik"] - 1e-9
    errors = (fit.coef[list(r["coef"])] - list(r["coef"].values())) / fit.stderr
    assert_allclose(errors, 0, atol=0.02)  # drc stops early


@pytest.mark.parametrize("background", [0, 0.2, 2])
def test_weak_peaks_reach_the_greatest_likelihood(background):
    for seed in range(12):
        data = peak(seed, background)
        fit = fm.nls(PEAK, data, family="poisson")

        x, y = data.to_numpy().T

        def misfit(p, x=x, y=y):
            mean = p[0] + p[1] * np.exp(-((x - p[2]) ** 2) / (2 * p[3] ** 2))
            return np.sum(mean - y * np.log(mean))

        start, bounds = [background + 0.01, 6, 28, 5], [(1e-12, None), *[(1, None)] * 3]
        best = optimize.minimize(misfit, start, bounds=bounds, tol=1e-13)
        assert misfit(fit.coef.to_numpy()) < best.fun + 1e-6
        assert_allclose(fit.loglik, stats.poisson.logpmf(data["y"], fit.fitted).sum())
        assert (fit.predict(interval="confidence")["lower"] >= 0).all()


def test_an_asymptote_stops_at_the_edge():
    data = {"dose": [0, 1, 2, 4, 8, 16], "alive": [20, 19, 14, 9, 3, 1]}
    formula = "cbind(alive, 20 - alive) ~ LL.3(dose, b, d, e)"
    fit = fm.nls(formula, data, family="binomial")
    held = fm.nls(formula, data, family="binomial", fixed={"d": 1})
    assert_allclose(held.update(". ~ LL.2(dose, b, e)").coef, held.coef)
    assert "d is at its upper bound" in fit.summary()
    assert_allclose(fit.tidy().iloc[[0, 2], 1:3], held.tidy().iloc[:, 1:3], rtol=1e-6)
    assert 0.8 < fit.confint().loc["d", "lower"] < fit.confint().loc["d", "upper"] == 1


def test_profiles_and_tests_use_the_deviance():
    data = peak(0, 1)
    fit = fm.nls(PEAK, data, family="poisson")
    for name, ends in fit.confint().iterrows():
        for end in ends:
            table = fm.anova(fit.update(fixed={name: end}), fit)
            assert_allclose(table["p_value"].iloc[1], 0.05, rtol=1e-5)
    again = pickle.loads(pickle.dumps(fit))
    assert_allclose(again.bootstrap(200).std(), fit.stderr, rtol=0.25)
    assert_allclose(fit.deviance_residuals @ fit.deviance_residuals, fit.deviance)


@pytest.mark.parametrize("r", [AS_CURVES[0], AS_CURVES[-3]], ids=lambda r: r["family"])
@pytest.mark.parametrize("sample", [20, 1000])
def test_dask_gives_the_same(r, sample, monkeypatch):
    monkeypatch.setattr("formulamodels.nonlinear.partitioned.SAMPLE_ROWS", sample)
    fit, whole = as_curve(r, dd.from_pandas(DATA, npartitions=2)), as_curve(r)
    assert_allclose(fit.tidy().iloc[:, 1:3], whole.tidy().iloc[:, 1:3], rtol=1e-6)
    assert_allclose(fit.glance(), whole.glance(), rtol=1e-6)
    assert_allclose(fit.with_vcov("HC1").stderr, whole.with_vcov("HC1").stderr, rtol=1e-6)


def test_groups_fitted_together_or_apart():
    data = pd.concat([peak(seed, 1).assign(g=seed) for seed in range(3)], ignore_index=True)
    apart = fm.nls_by(PEAK, data, "g", family="poisson")
    together = fm.nls("y ~ b[g] + A[g]*exp(-(x - m[g])^2/(2*s[g]^2))", data, family="poisson")
    assert_allclose(apart.coef.T.to_numpy().ravel(), together.coef, rtol=1e-6)
    assert_allclose(apart.stderr.T.to_numpy().ravel(), together.stderr, rtol=1e-6)
    assert_allclose(apart.glance()["aic"].sum(), together.aic)
    assert_allclose(apart.tidy()["p_value"][:4], apart[0].tidy()["p_value"])


@pytest.mark.parametrize("dead", [[0, 0, 0, 5, 5, 5], [0, 0, 2, 5, 5, 5]])
def test_separation(dead):
    data = {"dose": [1, 2, 4, 8, 16, 32], "dead": dead}
    with pytest.raises(fm.ConvergenceError, match=r"separation.*`b`") as refusal:
        fm.nls("cbind(dead, 5 - dead) ~ LL.2(dose, b, e)", data, family="binomial")
    assert refusal.value.fit.deviance < 1e-4


def test_a_step_by_least_squares_is_not_one_by_likelihood():
    data = {"dose": [1, 2, 4, 8, 16, 32], "dead": [1, 0, 0, 5, 5, 5]}
    fit = fm.nls("cbind(dead, 5 - dead) ~ LL.2(dose, b, e)", data, family="binomial")
    line = fm.glm("cbind(dead, 5 - dead) ~ log(dose)", data, "binomial")
    assert_allclose([fit.deviance, -fit.coef["b"]], [line.deviance, line.coef["log(dose)"]])


@pytest.mark.parametrize("curve", ["LL.2(x, b, e)", "LL.3(x, b, d, e)", "LL.4(x, b, c, d, e)"])
def test_a_curve_that_starts_itself_ends_where_the_search_does(curve):
    random, x = np.random.default_rng(0), np.geomspace(0.1, 100, 8)
    for _ in range(12):
        fall = 1 / (1 + (x / random.uniform(1, 10)) ** random.choice([-2, -0.8, 1, 3]))
        mean = {"2": fall, "3": 0.8 * fall, "4": 0.2 + 0.6 * fall}[curve[3]]
        data = {"x": x * 1e-9, "y": random.binomial(200, mean)}
        fit = fm.nls(f"cbind(y, 200 - y) ~ {curve}", data, family="binomial")
        assert_allclose(fit.coef, fit.update(search=True).coef, rtol=1e-5)


def test_refusals():
    data = {"x": np.arange(1.0, 9), "y": [0, 0, 0, 0, 2, 9, 14, 25]}
    with pytest.raises(fm.ConvergenceError, match=r"must be above 0.*row 0") as refusal:
        fm.nls("y ~ a + b*x", data, family="poisson")
    assert refusal.value.fit.fitted[0] == pytest.approx(0, abs=1e-6)
    with pytest.raises(fm.ConvergenceError, match=r"mean is 0 in row 4.*impossible"):
        fm.nls("y ~ a*(x - 5)^2", data, family="poisson")
    with pytest.raises(fm.IdentifiabilityError):
        fm.nls("y ~ a*b*exp(k*x)", data, family="poisson")
    for option in {"sd": 1}, {"loss": "huber"}, {"correlation": fm.cor_ar1()}:
        with pytest.raises(fm.ArgumentError, match=f"`{next(iter(option))}`"):
            fm.nls("y ~ a*exp(k*x)", data, family="poisson", **option)
    fit = fm.nls("y ~ a*exp(k*x)", data, family="poisson")
    with pytest.raises(fm.ArgumentError, match="parametric"):
        fit.bootstrap(kind="wild")
