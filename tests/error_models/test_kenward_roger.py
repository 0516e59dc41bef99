"""Standard errors, tests and intervals that allow for estimated weights and correlations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm
from benchmarks import coverage

PLANTS = fm.datasets.load("PlantGrowth")


def table(seed=0, size=24):
    random = np.random.default_rng(seed)
    t, x = np.cumsum(random.integers(1, 3, size)), np.tile([1.0, 3, 6, 10], size // 4)
    y = 4 * np.exp(0.2 * x) + 0.2 * x**0.7 * random.normal(size=size)
    return pd.DataFrame({"t": t, "x": x, "y": y, "g": random.permutation(list("abc") * 8)})


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_two_groups_give_welchs_t_test(method):
    data = PLANTS.iloc[3:20]
    fit = fm.gls("weight ~ group", data, weights=fm.var_ident("group"), method=method)
    welch = stats.ttest_ind(data["weight"][7:], data["weight"][:7], equal_var=False)
    assert_allclose(fit.tidy().iloc[1, 3:].tolist(), [welch.statistic, welch.pvalue], rtol=1e-5)
    assert_allclose(fit.confint().iloc[1], welch.confidence_interval(), rtol=1e-5)


def test_several_groups_give_welchs_analysis_of_variance():
    fit = fm.lm("weight ~ group", PLANTS, weights=fm.var_ident("group"))
    # R's oneway.test(weight ~ group, PlantGrowth)
    assert_allclose(fm.anova(fit).iloc[0][["F", "p_value"]].tolist(), [5.180972, 0.01739282], 1e-5)


def test_a_new_row_has_the_degrees_of_freedom_of_its_own_group():
    fit = fm.lm("weight ~ group", PLANTS.iloc[6:], weights=fm.var_ident("group"))
    alone = fm.lm("weight ~ 1", PLANTS.iloc[6:10])
    new = {"group": ["ctrl"]}
    assert_allclose(fit.predict(new, "prediction"), alone.predict(new, "prediction"), rtol=1e-5)


@pytest.mark.parametrize("correlated", [False, True])
def test_agrees_with_kenward_and_rogers_matrices(correlated):
    data = table().sample(frac=1, random_state=0)
    correlation = fm.cor_ar1("t") if correlated else None
    fit = fm.gls("y ~ I(x^2)", data, weights=fm.var_power("x"), correlation=correlation)
    x, lags = data["x"].to_numpy(), np.abs(np.subtract.outer(*[data["t"].to_numpy()] * 2))

    def covariance(sigma, power, phi=0.0):
        return sigma**2 * np.outer(x**power, x**power) * phi**lags

    theta = np.array([fit.sigma, *fit.variance.coef, *(fit.correlation.coef if correlated else [])])
    nudges = 1e-6 * np.eye(len(theta))
    slopes = np.array([covariance(*theta + h) - covariance(*theta - h) for h in nudges]) / 2e-6
    precision, design = np.linalg.inv(covariance(*theta)), np.column_stack([x**0, x**2])
    plug_in = np.linalg.inv(design.T @ precision @ design)
    solver = plug_in @ design.T @ precision
    projection = precision - precision @ design @ solver
    noise = np.linalg.inv(np.einsum("jab,kba->jk", projection @ slopes, projection @ slopes) / 2)
    excess = np.einsum("jk,jab,kcb->ac", noise, solver @ slopes @ projection, solver @ slopes)
    assert_allclose(fit.vcov, plug_in + 2 * excess, rtol=1e-6)
    changes = np.einsum("jaa->aj", solver @ slopes @ solver.T)
    df = 2 * plug_in.diagonal() ** 2 / np.einsum("aj,jk,ak->a", changes, noise, changes)
    assert_allclose(fit.confint()["upper"] - fit.coef, stats.t.ppf(0.975, df) * fit.stderr, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": fm.var_ident("g")},
        {"weights": fm.var_replicates("x")},
        {"weights": fm.var_model("~ x")},
        {"weights": fm.var_power()},
        {"correlation": fm.cor_ar1("t")},
        {"weights": fm.var_ident("g"), "correlation": fm.cor_ar1("t")},
    ],
    ids=str,
)
@pytest.mark.parametrize(("function", "formula"), [(fm.gls, "y ~ I(x^2)"), (fm.nls, "y ~ a*b^x")])
def test_order_and_units_change_nothing(function, formula, options):
    data = table(1)
    other = data.sample(frac=1, random_state=1).assign(y=lambda rows: rows["y"] * 1e6)
    other["g"] = pd.Categorical(other["g"], list("cab"))
    fit, again = (function(formula, each, **options) for each in (data, other))
    assert (fit.stderr > fit.with_vcov("plug-in").stderr).all()
    assert_allclose(
        again.confint().div(again.coef, axis=0), fit.confint().div(fit.coef, axis=0), 1e-4
    )
    new = data.iloc[:4]
    assert_allclose(again.predict(new, "prediction") / 1e6, fit.predict(new, "prediction"), 1e-4)
    assert "allow for the estimated" in fit.summary()


def test_aliased_and_bounded_coefficients_leave_the_others_alone():
    data, weights = table(), fm.var_ident("g")
    plain = fm.lm("y ~ I(x^2)", data, weights=weights)
    aliased = fm.lm("y ~ I(x^2) + I(2*x^2)", data, weights=weights)
    assert_allclose(aliased.confint()[:2], plain.confint(), rtol=1e-5)
    bounded = fm.nls("y ~ a*b^x + c", data, weights=weights, bounds={"c": (3, None)})
    assert bounded.confint().notna().all(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "case", [coverage.groups(4, 5, [1, 2, 3, 4]), coverage.series(20, 0.6)], ids=lambda c: c.label
)
def test_intervals_cover_where_the_plug_in_does_not(case):
    _, slope, plug_in, _ = coverage.coverage(case, coverage.MODELS[1], 250)
    assert plug_in < 88 < 91 < slope < 98.5
