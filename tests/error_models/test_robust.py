"""Huber's and the bisquare loss."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import formulamodels as fm
from formulamodels.error_models import m_estimation as robust
from tests.support import line, reference

R = reference("variance")["rlm"]
FORMULAS = {
    "stackloss": "stack.loss ~ .",
    "cars": "dist ~ speed",
    "warpbreaks": "breaks ~ wool + tension",
}
LOSSES = ["huber", "bisquare"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", FORMULAS)
def test_agrees_with_rlm(name, loss):
    fit, r = fm.lm(FORMULAS[name], fm.datasets.load(name), loss=loss), R[name][loss]
    assert_allclose([*fit.coef, *fit.stderr, fit.sigma], r["coef"] + r["stderr"] + r["sigma"], 1e-4)


def test_weights_are_inverse_variances():
    fit = fm.lm("dist ~ speed", fm.datasets.load("cars"), weights="1/speed", loss="huber")
    assert_allclose([*fit.coef, *fit.stderr], R["weighted"], rtol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_nls_agrees_on_a_linear_model(loss):
    fit, r = fm.nls("dist ~ a + b*speed", fm.datasets.load("cars"), loss=loss), R["cars"][loss]
    assert_allclose([*fit.coef, *fit.stderr, fit.sigma], r["coef"] + r["stderr"] + r["sigma"], 1e-4)
    assert fit.confint().equals(fit.confint(method="wald"))


@pytest.mark.parametrize("seed", range(4))
def test_bisquare_survives_a_third_of_the_rows_at_high_leverage(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3, 150 * 4**seed))
    y = 1 + x.sum(axis=0) + 0.1 * random.normal(size=x.shape[1])
    x[0, ::3] += 10
    fit = fm.lm("y ~ a + b + c", {"y": y, **dict(zip("abc", x, strict=True))}, loss="bisquare")
    assert_allclose(fit.coef, 1, atol=0.05)
    assert (fit.weights[::3] == 0).all()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("start", [None, {"h": 8, "m": 4.5, "s": 1.5}])
@pytest.mark.parametrize("seed", range(3))
def test_outliers_do_not_capture_a_peak(seed, start, loss):
    random, x = np.random.default_rng(seed), np.linspace(0, 10, 60)
    y = 10 * np.exp(-((x - 4) ** 2) / 2) + 0.1 * random.normal(size=60)
    y[random.choice(np.arange(40, 60), 3, replace=False)] += 100
    fit = fm.nls("y ~ h*exp(-(x - m)^2/(2*s^2))", {"x": x, "y": y}, start, loss=loss)
    assert_allclose(fit.coef, [10, 4, 1], rtol=0.02)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("outlier", [50.0, 1e12])
def test_an_exact_line_with_one_outlier(loss, outlier):
    x = np.arange(20.0)
    fit = fm.lm("y ~ x", {"x": x, "y": np.where(x == 7, outlier, 2 * x)}, loss=loss)
    assert_allclose(fit.coef, [0, 2], atol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
def test_members(loss):
    data = fm.datasets.load("warpbreaks")
    fit = pickle.loads(pickle.dumps(fm.lm("breaks ~ wool + tension", data, loss=loss)))
    for kind in 2, 3:
        table = fm.anova(fit, type=kind)
        assert_allclose(table["F"]["tension"], fit.test("tensionM", "tensionH").statistic)
    assert_allclose(fit.rss, (fit.residuals**2).sum())
    widths = [
        fit.predict(data[:1], kind).diff(axis=1)["lower"] for kind in ("confidence", "prediction")
    ]
    reach = (fit.confint()["upper"] - fit.coef) / fit.stderr
    assert_allclose(np.sqrt(widths[1] ** 2 - widths[0] ** 2), reach.iloc[0] * fit.sigma)
    assert f"Robust loss: {loss}" in fit.summary()
    assert fit.glance()["aic"].isna().all()
    for refused in (
        lambda: fit.aic,
        lambda: fit.r2,
        fit.with_vcov,
        lambda: fm.compare(fit),
        lambda: fm.anova(fit, fit),
    ):
        with pytest.raises(fm.FitError, match="robust loss"):
            refused()


@pytest.mark.parametrize("loss", LOSSES)
def test_the_bootstrap_is_robust_too(loss):
    random, x = np.random.default_rng(0), np.linspace(0, 5, 60)
    data = pd.DataFrame(
        {"x": x, "y": 2 * x + random.normal(size=60) + 200 * (np.arange(60) % 15 == 3)}
    )
    fit = fm.lm("y ~ x", data, loss=loss)
    for kind in "residual", "case":
        draws = fit.bootstrap(40, kind)
        assert_allclose(draws.std(), fit.stderr, rtol=0.5)
        assert (abs(draws.mean() - fit.coef) < fit.stderr).all()


def test_refusals():
    with pytest.raises(fm.FormulaError, match="'huber'"):
        fm.lm("y ~ x", line(), loss="cauchy")
    with pytest.raises(fm.FormulaError, match="variance model"):
        fm.lm("y ~ x", line(), loss="huber", weights=fm.var_power())
    with pytest.raises(fm.DataError, match="more rows"):
        fm.lm("y ~ x", line()[:2], loss="huber")


@pytest.mark.parametrize("loss", LOSSES)
def test_gls_takes_a_loss(loss):
    fit, r = fm.gls("dist ~ speed", fm.datasets.load("cars"), loss=loss), R["cars"][loss]
    assert_allclose([*fit.coef, *fit.stderr, fit.sigma], r["coef"] + r["stderr"] + r["sigma"], 1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_rows_of_zero_weight_and_aliased_columns_change_nothing(loss):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=900), random.integers(3, size=900)
    data = pd.DataFrame({"x": x, "z": 2 * x, "y": x + random.standard_t(2, 900), "w": weights})
    fit = fm.lm("y ~ x + z + offset(x)", data, weights="w", loss=loss)
    clean = fm.lm("I(y - x) ~ x", data[weights > 0], weights="w", loss=loss)
    assert_allclose(fit.tidy().iloc[:2, 1:3], clean.tidy().iloc[:, 1:3], rtol=1e-6)


def test_a_level_that_is_fixed_is_not_estimated():
    data, options = fm.datasets.load("ToothGrowth"), {"loss": "bisquare"}
    fit = fm.nls("len ~ a[supp] + b*dose", data, fixed={"a[OJ]": 9}, **options)
    linear = fm.lm(
        "I(len - 9*(supp == 'OJ')) ~ 0 + as.numeric(supp == 'VC') + dose", data, **options
    )
    assert_allclose(fit.tidy().iloc[:, 1:3], linear.tidy().iloc[:, 1:3], rtol=1e-5)


def test_a_fit_that_runs_off_is_given_up_soon(monkeypatch):
    calls, estimate = [], robust.m_estimate
    monkeypatch.setattr(robust, "m_estimate", lambda *given: calls.append(1) or estimate(*given))
    x = np.arange(12.0)
    y = np.append(2 * x[:-1] + np.resize([0.1, -0.1], 11), 22)  # a line, which has no rate
    with pytest.raises(fm.ConvergenceError) as refusal:
        fm.nls("y ~ a - b*exp(-c^2*x)", {"x": x, "y": y + 0.01 * x**2}, loss="bisquare")
    assert np.isfinite(refusal.value.fit.rss)
    assert len(calls) < 400


def test_no_level_of_many_sits_on_its_outliers():
    random = np.random.default_rng(0)
    x, levels = random.normal(size=1200), np.arange(1200) % 110
    y = x + levels + 0.1 * random.normal(size=1200) + 20 * (random.random(1200) < 0.05)
    fit = fm.lm("y ~ 0 + factor(g) + x", {"x": x, "g": levels, "y": y}, loss="bisquare")
    assert_allclose(fit.coef, [*range(110), 1], atol=0.2)


@pytest.mark.parametrize(("k", "scale"), [(1, 10), (0.3, 2), (2.5, 8)])
def test_huber_with_a_known_scale_agrees_with_scipy(k, scale):
    cars = fm.datasets.load("cars")
    x, y = cars["speed"].to_numpy(), cars["dist"].to_numpy()
    tight = {"loss": "huber", "f_scale": k * scale, "xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    for fitter, formula, residuals in [
        (fm.lm, "dist ~ speed", lambda p: p[0] + p[1] * x - y),
        (fm.nls, "dist ~ a*speed^b", lambda p: p[0] * x ** p[1] - y),
    ]:
        fit = fitter(formula, cars, loss=fm.huber(k, scale))
        assert_allclose(fit.coef, least_squares(residuals, [1, 1], max_nfev=9999, **tight).x, 1e-5)
        assert fit.sigma == scale
        assert f"k = {k}, at the given scale" in fit.update().summary()


def test_huber_with_another_constant():
    data = fm.datasets.load("stackloss")
    fit = fm.lm("stack.loss ~ .", data, loss=fm.huber(0.8))
    assert_allclose([*fit.coef, *fit.stderr, fit.sigma], R["k"], rtol=1e-4)
    default = fm.lm("stack.loss ~ .", data, loss=fm.huber())
    assert default.coef.equals(default.update(loss="huber").coef)
    for wrong in [0], [np.inf], ["1"], [1, -1]:
        with pytest.raises(fm.ArgumentError, match="positive number"):
            fm.huber(*wrong)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_curve_with_many_levels(loss):
    random, levels = np.random.default_rng(1), np.arange(1500) % 75
    x, heights = random.uniform(0.2, 5, 1500), random.normal(100, 10, 75)
    y = heights[levels] * x / (1 + x) + random.normal(size=1500) + 30 * (random.random(1500) < 0.05)
    fit = fm.nls("y ~ V[g]*x/(K + x)", {"x": x, "y": y, "g": levels}, loss=loss)
    assert (abs(fit.coef - [*heights, 1]) < 4.5 * fit.stderr).all()
    assert fit.sigma < 1.3


def test_many_levels_beside_a_column_of_timestamps():
    random, levels = np.random.default_rng(0), np.arange(800) % 80
    t = random.uniform(0, 100, 800).round()
    data = {"t": t, "g": levels, "y": t + levels + random.standard_t(2, 800)}
    near, far = (fm.lm(f"y ~ I(t + {at}) + factor(g)", data, loss="huber") for at in (0, 1.7e9))
    assert_allclose(far.coef.iloc[1:], near.coef.iloc[1:], atol=1e-4)
