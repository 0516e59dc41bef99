"""Variance models and correlated errors."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import formulamodels as fm
from formulamodels.error_models import covariance
from formulamodels.error_models.irls import irls
from formulamodels.linear.model import linear_problem
from formulamodels.problem import ErrorModel, Progress
from tests.support import line, reference, shared

R = reference("variance")
load = fm.datasets.load
WAVES = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time)"
CASES = {
    "plain": ("dist ~ speed", "cars", None, None),
    "power": ("dist ~ speed", "cars", fm.var_power("speed"), None),
    "power_fitted": ("mpg ~ wt + hp", "mtcars", fm.var_power(), None),
    "power_held": ("Volume ~ Girth", "trees", fm.var_power(power=0.5), None),
    "exp": ("dist ~ speed", "cars", fm.var_exp("speed"), None),
    "exp_fitted": ("Volume ~ Girth + Height", "trees", fm.var_exp(), None),
    "const_power": ("weight ~ Time", "ChickWeight", fm.var_const_power("Time"), None),
    "ident": ("len ~ log(dose) + supp", "ToothGrowth", fm.var_ident("supp"), None),
    "ident_many": ("weight ~ Time", "ChickWeight", fm.var_ident("Diet"), None),
    "ar1": ("level ~ year", "LakeHuron", None, fm.cor_ar1()),
    "ar1_groups": (WAVES, "Ovary", None, fm.cor_ar1(by="Mare")),
    "ar1_gaps": ("log(Ozone) ~ Temp", "airquality", None, fm.cor_ar1()),
    "ar1_continuous": (WAVES, "Ovary", None, fm.cor_ar1("Time", "Mare")),
    "ar1_power": (WAVES, "Ovary", fm.var_power(), fm.cor_ar1(by="Mare")),
    "ar1_weights": ("level ~ year", "LakeHuron", "1/(year - 1800)", fm.cor_ar1()),
}
MODELS = [
    fm.var_model("~ x"),
    fm.var_model("~ .fitted"),
    fm.var_replicates("x"),
    fm.var_ident("g"),
    fm.var_power(),
    fm.var_const_power("x"),
    fm.var_exp(),
]


def growth(seed=0, each=12):
    random, x = np.random.default_rng(seed), np.tile(np.arange(1.0, 9), each)
    y = 3 * np.exp(0.3 * x) + (0.3 + 0.04 * x**2) * random.normal(size=len(x))
    return pd.DataFrame({"x": x, "y": y, "g": np.where(x > 4, "high", "low")})


def ar1_matrix(phi, times):
    return phi ** np.abs(np.subtract.outer(times, times))


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_nlme(name, method):
    formula, data, weights, correlation = CASES[name]
    fit = fm.gls(formula, load(data), weights=weights, correlation=correlation, method=method)
    fit, r = fit.with_vcov("plug-in"), R["gls"][name][method]
    assert_allclose(fit.coef, r["coef"], rtol=1e-4)
    assert_allclose(fit.stderr, r["stderr"], rtol=1e-4)
    assert_allclose(fit.sigma, r["sigma"], rtol=1e-4)
    assert_allclose([fit.loglik, fit.aic, fit.bic], r["criteria"], rtol=1e-6)
    assert_allclose(fm.anova(fit)["F"][:-1], r["F"], rtol=1e-4)
    if r["variance"]:
        own = fit.variance.coef
        assert_allclose(own[own != 1], r["variance"], rtol=1e-4)
    if r["phi"]:
        assert_allclose(fit.correlation.coef["phi"], r["phi"], rtol=1e-4)


def test_lm_estimates_by_reml():
    fit = fm.lm("dist ~ speed", load("cars"), weights=fm.var_power("speed"))
    assert_allclose([fit.loglik, fit.aic, fit.bic], R["gls"]["power"]["REML"]["criteria"], 1e-8)


@pytest.mark.parametrize("correlated", [False, True])
def test_nls_maximises_the_likelihood(correlated):
    data = growth()
    x, y, times = data["x"].to_numpy(), data["y"].to_numpy(), np.arange(len(data))

    def misfit(theta):
        a, k, log_sigma, power, phi = theta
        sd = np.exp(log_sigma) * x**power
        cov = np.outer(sd, sd) * ar1_matrix(np.tanh(phi) * correlated, times)
        factor = np.linalg.cholesky(cov)
        errors = np.linalg.solve(factor, y - a * np.exp(k * x))
        return np.log(factor.diagonal()).sum() - stats.norm.logpdf(errors).sum()

    best = optimize.minimize(misfit, [3, 0.3, -1, 1, 0], jac="3-point", options={"gtol": 1e-6})
    correlation = fm.cor_ar1() if correlated else None
    fit = fm.nls("y ~ a*exp(k*x)", data, weights=fm.var_power("x"), correlation=correlation)
    assert_allclose([*fit.coef, *fit.variance.coef], best.x[[0, 1, 3]], rtol=1e-5)
    assert_allclose(fit.aic, 2 * best.fun + 2 * (4 + correlated), rtol=1e-9)
    assert fit.confint().equals(fit.confint(method="wald"))


@pytest.mark.parametrize("weights", MODELS[2:], ids=str)
def test_nls_and_gls_agree_on_a_linear_model(weights):
    options = {"weights": weights, "correlation": fm.cor_ar1(by="g")}
    linear = fm.gls("y ~ I(x^2)", growth(), method="ML", **options)
    fit = fm.nls("y ~ a + b*x^2", growth(), **options)
    assert_allclose(fit.tidy().iloc[:, 1:3], linear.tidy().iloc[:, 1:3], rtol=1e-5)
    assert_allclose([fit.aic, fit.r2], [linear.aic, linear.r2], rtol=1e-6)


@pytest.mark.parametrize("weights", MODELS, ids=str)
@pytest.mark.parametrize(("function", "formula"), [(fm.lm, "y ~ I(x^2)"), (fm.nls, "y ~ a*b^x")])
def test_members_reflect_the_estimated_weights(function, formula, weights):
    data = growth()
    fit = pickle.loads(pickle.dumps(function(formula, data, weights=weights)))
    frozen, fit = function(formula, data, weights=fit.weights), fit.with_vcov("plug-in")
    assert_allclose(fit.tidy().iloc[:, 1:3], frozen.tidy().iloc[:, 1:3], rtol=1e-7)
    new = data.iloc[[7, 2]].drop(columns="y")
    expected = frozen.predict(new, "prediction", weights=fit.weights.iloc[[7, 2]])
    assert_allclose(fit.predict(new, "prediction"), expected, rtol=1e-5)
    assert "Variance: SD" in fit.summary()
    assert_allclose(fit.update(data=data[::-1]).coef, fit.coef, rtol=1e-5)
    scaled = fit.update(data=data.assign(y=data["y"] * 1e9))
    assert_allclose(scaled.fitted, fit.fitted * 1e9, rtol=1e-5)


def test_inverse_prediction_uses_the_variance_at_the_estimate():
    fit = fm.nls("y ~ a*exp(k*x)", growth(), weights=fm.var_power())
    weight = 20.0 ** (-2 * fit.variance.coef["power"])
    assert_allclose(
        fit.inverse_predict(20.0)["std_error"],
        fit.inverse_predict(20.0, weights=weight)["std_error"],
    )


@pytest.mark.parametrize(
    "weights", [fm.var_power(), fm.var_model("~ x"), fm.var_ident("g")], ids=str
)
def test_the_bootstrap_estimates_the_weights_again(weights):
    data = growth()
    fit = fm.lm("y ~ I(x^2)", data, weights=weights)
    rows = np.random.default_rng(5).integers(len(data), size=len(data))
    assert_allclose(
        fit.bootstrap(1, "case", 5).iloc[0], fit.update(data=data.iloc[rows]).coef, 1e-5
    )
    assert_allclose(fit.bootstrap(100).std(), fit.stderr, rtol=0.35)


def test_a_variance_column_counts_towards_missing_rows_and_is_needed_for_prediction():
    data = growth().assign(
        z=lambda d: d["x"].where(d.index != 3), y=lambda d: d["y"].where(d.index != 5)
    )
    fit = fm.lm("y ~ x", data, weights=fm.var_power("z"), subset="x < 8")
    assert_allclose(fit.coef, fit.update(data=data.dropna()).coef)
    assert "2 observations deleted" in fit.summary()
    with pytest.raises(fm.DataError, match="`z`"):
        fit.predict({"x": [1.0]}, "prediction")


def test_an_exponential_of_large_values_does_not_overflow():
    data = growth().assign(year=lambda d: d["x"] + 5000)
    fits = [fm.lm("y ~ x", data, weights=fm.var_exp(v)) for v in ("x", "year")]
    assert_allclose(*(fit.predict(data, "prediction") for fit in fits), rtol=1e-6)
    assert_allclose(*(fit.aic for fit in fits))


def test_many_rows_give_the_optimum_too():
    data = growth(each=12_000)
    fit = fm.gls("y ~ exp(0.3*x)", data, weights=fm.var_power("x"), method="ML")
    power = fit.variance.coef["power"]
    below, above = (fit.update(weights=fm.var_power("x", power + h)).loglik for h in (-1e-4, 1e-4))
    assert abs(above - below) < 0.1 * (2 * fit.loglik - above - below)


@pytest.mark.parametrize("seed", range(5))
def test_ar1_equals_its_matrix_in_any_order_and_with_gaps(seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"t": np.tile(np.arange(60), 3), "g": np.repeat([1, 2, 3], 60)})
    within = np.kron(np.eye(3), ar1_matrix([0.7, -0.6][seed % 2], np.arange(60)))
    data["y"] = 0.1 * data["t"] + np.linalg.cholesky(within) @ random.normal(size=180)
    data = data.sample(150 - 20 * seed, random_state=seed)
    fit = fm.gls("y ~ t", data, correlation=fm.cor_ar1("t", "g")).with_vcov("plug-in")
    times, groups = data["t"].to_numpy(), data["g"].to_numpy()
    logliks = []
    for nudge in (-1e-3, 1e-3, 0):
        cov = ar1_matrix(fit.correlation.coef["phi"] + nudge, times) * (groups == groups[:, None])
        logliks.append((known := fm.gls("y ~ t", data, cov=cov)).loglik)
    assert_allclose([*fit.coef, *fit.stderr, fit.loglik], [*known.coef, *known.stderr, logliks[2]])
    assert max(logliks) == logliks[2]
    assert np.sign(fit.correlation.coef["phi"]) == [1, -1][seed % 2]


def test_the_unit_of_time_does_not_change_the_fit():
    fits = [
        fm.gls("level ~ year", load("LakeHuron"), correlation=fm.cor_ar1(time))
        for time in ("year", "year*86400", "year/8")
    ]
    assert_allclose([fit.loglik for fit in fits], fits[0].loglik, rtol=1e-10)
    assert_allclose(fits[2].correlation.coef, fits[0].correlation.coef ** 8, rtol=1e-5)


@pytest.mark.parametrize("argument", ["cov", "precision"])
def test_a_known_matrix_loses_rows_as_a_covariance(argument):
    data, sds = line(x=[1, 2, np.nan, 4, 5, 6]), np.arange(1.0, 7)
    cov, kept = ar1_matrix(0.6, np.arange(6)) * np.outer(sds, sds), [0, 1, 3, 4, 5]
    matrix = pd.DataFrame(cov if argument == "cov" else np.linalg.inv(cov)).iloc[::-1, ::-1]
    fit = fm.gls("y ~ x", data, method="ML", **{argument: matrix})
    design, y = np.column_stack([np.ones(5), data["x"][kept]]), data["y"][kept].to_numpy()
    inverse = np.linalg.inv(own := cov[np.ix_(kept, kept)])
    unscaled = np.linalg.inv(design.T @ inverse @ design)
    coef = unscaled @ design.T @ inverse @ y
    rss = (y - design @ coef) @ inverse @ (y - design @ coef)
    assert_allclose(fit.coef, coef)
    assert_allclose(fit.vcov, unscaled * rss / 3)
    assert_allclose(fit.loglik, stats.multivariate_normal(design @ coef, own * rss / 5).logpdf(y))
    with pytest.raises(fm.DataError, match="own variance"):
        fit.predict({"x": [1]}, "prediction")


def test_a_constant_diagonal_gives_new_rows_their_variance():
    fit, plain = fm.gls("y ~ x", line(), cov=9 * np.eye(6)), fm.lm("y ~ x", line())
    assert_allclose(fit.predict({"x": [9]}, "prediction"), plain.predict({"x": [9]}, "prediction"))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cov": np.eye(5)}, fm.DataError, "6 rows"),
        ({"cov": np.triu(np.ones((6, 6)))}, fm.DataError, "not symmetric"),
        ({"precision": np.ones((6, 6))}, fm.DataError, "positive definite"),
        ({"cov": np.eye(6) * np.nan}, fm.DataError, "missing"),
        ({"cov": np.eye(6), "weights": "x"}, fm.FormulaError, "leave out `weights`"),
        ({"correlation": np.eye(6)}, fm.FormulaError, "cor_ar1"),
        ({"correlation": fm.cor_ar1("x > 3")}, fm.DataError, "repeats in rows"),
        ({"correlation": fm.cor_ar1(by="x")}, fm.DataError, "No two rows"),
        ({"correlation": fm.cor_ar1(by="gg")}, fm.DataError, "Did you mean `g`"),
        ({"correlation": fm.cor_ar1(), "weights": "x - 1"}, fm.DataError, "zero weight"),
        ({"weights": fm.var_power("x - 3")}, fm.DataError, "zero in row 2"),
        ({"weights": fm.var_exp("0*x")}, fm.DataError, "same in every row"),
        ({"weights": fm.var_ident("x")}, fm.DataError, "undefined in rows 0"),
        ({"weights": fm.var_power(), "sd": "x"}, fm.FormulaError, "not both"),
        ({"weights": fm.var_power(), "subset": "x < 4"}, fm.DataError, "too few residuals"),
        ({"method": "reml"}, fm.FormulaError, "'REML'"),
        ({"wieghts": "x"}, fm.FormulaError, "Did you mean `weights`"),
        ({"loss": "huber", "cov": np.eye(6)}, fm.FormulaError, "leave out `loss`"),
        ({"loss": "huber", "method": "ML"}, fm.FormulaError, "leave out `method`"),
        ({"loss": "huber", "correlation": fm.cor_ar1()}, fm.FormulaError, "independent errors"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        fm.gls("y ~ x", line(), **options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "options",
    [
        {"weights": fm.var_model("~ x")},
        {"weights": fm.var_const_power()},
        {"weights": fm.var_const_power("x", 1)},
        {"weights": fm.var_power(), "correlation": fm.cor_ar1("x")},
    ],
)
def test_few_rows_and_limits_still_give_a_fit(options, seed):
    random = np.random.default_rng(seed)
    x = np.sort(random.uniform(0.5, 10, 30))
    y = 1 + 3 * x + 0.1 * (1 + 3 * x) ** (seed % 2) * random.normal(size=30)
    fit = fm.gls("y ~ x", {"x": x, "y": y}, **options)
    assert abs(fit.coef["x"] - 3) < 4 * fit.stderr["x"] < 1


def test_a_group_with_no_spread_is_named():
    data = {"g": list("aaabbbccc"), "y": [1, 2, 4, 5, 5, 5, 3, 9, 4]}
    with pytest.raises(fm.DataError, match="zero in rows 3, 4 and 5"):
        fm.lm("y ~ g", data, weights=fm.var_ident("g"))


def test_replicates_are_weighted_by_their_variances():
    data = growth(each=3)
    fit = fm.lm("y ~ x", data, weights=fm.var_replicates("x"))
    assert_allclose(fit.weights, 1 / data.groupby("x")["y"].transform("var"))
    assert fit.predict({"x": [1.5]}, "prediction", weights=[1.0]).notna().all(axis=None)
    with pytest.raises(fm.DataError, match="Only those have replicates"):
        fit.predict({"x": [1.5]}, "prediction")


def test_textbook_examples():
    firms, coins = shared("textbook/supervisors.csv"), shared("textbook/jevons_coins.csv")
    fit = fm.lm("supervisors ~ workers", firms, weights="1/workers^2")
    assert_allclose(fit.coef, [3.803296, 0.120990], atol=1e-6)
    ends = fit.predict({"workers": [1500]}, "prediction").iloc[0, 1:]
    assert_allclose(ends, [112.444, 258.133], atol=1e-3)
    assert_allclose(fit.update(weights=fm.var_model("~ workers")).coef, [2.21827, 0.123874], 5e-6)
    assert_allclose(fm.wls("Weight ~ Age", coins, "n").coef, [7.998224, -0.024693], atol=1e-6)
    assert_allclose(fm.wls("Weight ~ Age", coins, "n/SD^2").coef, [7.996522, -0.023756], atol=1e-6)
    with pytest.raises(fm.DataError, match=r"one trial at 4, .*no spread at 7.*var_power"):
        fm.lm(
            "Distance ~ Speed", shared("textbook/stopping.csv"), weights=fm.var_replicates("Speed")
        )
    fit = fm.lm(
        "Distance ~ Speed", shared("textbook/stopping.csv"), weights=fm.var_model("~ Speed")
    )
    assert (fit.weights > 0).all()


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_likelihood_ratio(method):
    full = fm.gls("dist ~ speed", load("cars"), weights=fm.var_power("speed"), method=method)
    for reduced in full.update(weights=None), fm.lm("dist ~ speed", load("cars")):
        for fits in (reduced, full), (full, reduced):
            table = fm.anova(*fits, test="LR")
            assert_allclose(table[["LR", "p_value"]].iloc[1], R["ratio"][method], rtol=1e-6)


def test_comparisons_that_do_not_hold_are_refused():
    fit = fm.gls("breaks ~ wool", load("warpbreaks"), weights=fm.var_ident("tension"))
    for other in (
        fit.update(". ~ 1"),
        fit.update(contrasts={"wool": "sum"}),
        fit.update(method="ML"),
    ):
        with pytest.raises(fm.FitError, match="REML"):
            fm.anova(other, fit, test="LR")
    series = fit.update(weights=None, correlation=fm.cor_ar1())
    for full in fit, series:
        with pytest.raises(fm.DataError, match='test="LR"'):
            fm.anova(full.update(". ~ 1"), full)


def test_compare_refits_by_ml():
    fit = fm.lm("dist ~ speed", load("cars"), weights=fm.var_power("speed"))
    table = fm.compare(fit, fit.update(weights=None))
    expected = [R["gls"][name]["ML"]["criteria"] for name in ("power", "plain")]
    assert_allclose(table[["loglik", "aic", "bic"]], expected, rtol=1e-8)
    assert_allclose(
        table["weight"].iloc[1], 1 / (1 + np.exp((expected[1][1] - expected[0][1]) / 2)), 1e-6
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("v", ["x", None])
def test_a_constant_that_falls_to_zero_does_not_hold_back_the_power(v, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(1, 10, 100)
    data = {"x": x, "y": 2 + 3 * x + 0.02 * x**2 * random.normal(size=100)}
    fit = fm.gls("y ~ x", data, weights=fm.var_const_power(v), method="ML")
    data["v"] = x if v else fit.fitted
    const, power = fit.variance.coef
    for c, p in (const, power - 0.01), (const, power + 0.01), (0, power), (2 * const + 0.01, power):
        assert fm.lm("y ~ x", data, weights=f"1/({c:.20f} + v^{p})^2").loglik < fit.loglik + 1e-6


def test_long_identifiers_keep_their_series_apart():
    data = load("Ovary").assign(id=lambda d: 2**60 + pd.factorize(d["Mare"])[0])
    fit = fm.gls(WAVES, data, correlation=fm.cor_ar1(by="id"))
    assert_allclose(fit.correlation.coef["phi"], R["gls"]["ar1_groups"]["REML"]["phi"], rtol=1e-4)


def test_a_covariate_near_overflow_gives_the_same_fit():
    data = growth()
    fits = [fm.lm("y ~ x", data, weights=fm.var_exp(v)) for v in ("x", "x*1e150", "x*1e-150")]
    assert_allclose([fit.loglik for fit in fits], fits[0].loglik)


def dense_loglik(data, phi):
    cov = ar1_matrix(phi, data["t"].to_numpy())
    return fm.gls("y ~ t", data, cov=cov).loglik


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gaps", [[1, 2, 2, 2, 4], [2, 3]], ids=str)
def test_a_negative_phi_is_found_across_even_gaps(gaps, seed):
    random = np.random.default_rng(seed)
    times = random.choice(gaps, 80).cumsum()
    errors = np.linalg.cholesky(ar1_matrix(-0.8, times)) @ random.normal(size=80)
    data = pd.DataFrame({"t": times, "y": 0.1 * times + errors})
    fit = fm.gls("y ~ t", data, correlation=fm.cor_ar1("t"))
    assert_allclose(fit.loglik, dense_loglik(data, fit.correlation.coef["phi"]))
    assert fit.loglik >= max(dense_loglik(data, phi) for phi in np.linspace(-0.95, 0.95, 20))


@pytest.mark.parametrize("time", [None, "t/2", "t*86400"])
def test_a_random_walk_gives_the_fit_of_its_differences(time):
    steps = 0.3 + np.random.default_rng(11).normal(size=30)
    data = {"t": np.arange(30.0), "y": steps.cumsum()}
    fit = fm.gls("y ~ t", data, correlation=fm.cor_ar1(time))
    assert_allclose(fit.coef["t"], steps[1:].mean(), rtol=1e-5)
    # The likelihood is flat so near the limit, and the search stops about 2e-5 short of it.
    assert_allclose(fit.stderr["t"], stats.sem(steps[1:]), rtol=1e-3)
    assert "phi is at its limit" in fit.summary()


def test_a_series_that_alternates():
    t = np.arange(30.0)
    y = 2 * t + (-1) ** t + 1e-5 * np.random.default_rng(1).normal(size=30)
    fit = fm.gls("y ~ t", {"t": t, "y": y}, correlation=fm.cor_ar1())
    assert_allclose([fit.coef["t"], fit.correlation.coef["phi"]], [2, -1], rtol=1e-5)


@pytest.mark.parametrize("seed", [0, 7, 17, 40])
@pytest.mark.parametrize("v", ["x", None])
def test_a_constant_variance_leaves_const_and_power_open(v, seed):
    x = np.tile(np.arange(1.0, 11), 4)
    data = {"x": x, "y": 10 * x / (3 + x) + 0.3 * np.random.default_rng(seed).normal(size=40)}
    fit = fm.lm("y ~ x + I(x^2)", data, weights=fm.var_const_power(v))
    assert fit.loglik >= fm.gls("y ~ x + I(x^2)", data).loglik


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("weights", [fm.var_model("~ x"), fm.var_power()], ids=str)
def test_the_coefficients_are_those_of_the_estimated_covariance(weights, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(0.3, 10, 30)
    data = {"x": x, "y": 2 + 3 * x + 0.3 * x * random.normal(size=30)}
    fit = fm.gls("y ~ x", data, weights=weights, correlation=fm.cor_ar1()).with_vcov("plug-in")
    sds = fit.weights.to_numpy() ** -0.5
    cov = np.outer(sds, sds) * ar1_matrix(fit.correlation.coef["phi"], np.arange(30))
    known = fm.gls("y ~ x", data, cov=cov)
    assert_allclose(fit.tidy().iloc[:, 1:3], known.tidy().iloc[:, 1:3], rtol=1e-10)
    assert_allclose(fm.anova(fit), fm.anova(known), rtol=1e-9)


def test_weights_that_never_settle_are_given_up():
    rounds = []

    class Swinging(ErrorModel):
        def update(self, problem, solution):
            rounds.append(solution)
            return problem.with_weights(np.arange(1.0, 7) ** (-1) ** len(rounds)), Progress.MOVING

    problem = replace(linear_problem("y ~ x", line()), errors=Swinging())
    with pytest.raises(fm.ConvergenceError, match="did not settle"):
        irls(problem, problem.solve())
    assert len(rounds) < 100


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_many_levels_give_the_fit_of_newtons_method(method, monkeypatch):
    options = {"weights": fm.var_ident("Chick"), "method": method, "subset": "Chick != 18"}
    fit = fm.gls("log(weight) ~ poly(Time, 2)", load("ChickWeight"), **options)
    monkeypatch.setattr(covariance, "_MANY_LEVELS", 100)
    assert_allclose(fit.variance.coef, fit.update().variance.coef, rtol=1e-4)


def test_a_flat_likelihood_is_followed_to_its_peak():
    cars = fm.datasets.load("mtcars")
    fit = fm.lm("mpg ~ wt", cars, weights=fm.var_power("wt"), subset=np.arange(32) % 4 != 3)
    assert_allclose([*fit.coef, *fit.variance.coef], [34.084946, -4.524418, -0.308434], 2e-5)  # gls
