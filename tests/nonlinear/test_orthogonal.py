"""Errors in the predictors, against closed forms and SciPy's fit of all the shifts at once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import formulamodels as fm
from tests.support import shared

# Each model's function of the predictors and parameters, and its true parameters.
MODELS = {
    "a*exp(-k*x) + c": (lambda x, z, a, k, c: a * np.exp(-k * x) + c, {"a": 9, "k": 0.6, "c": 1}),
    "V*x/(K + x)": (lambda x, z, V, K: V * x / (K + x), {"V": 8, "K": 1.5}),
    "h*exp(-((x - m)/s)^2)": (
        lambda x, z, h, m, s: h * np.exp(-(((x - m) / s) ** 2)),
        {"h": 5, "m": 3, "s": 1.2},
    ),
    "a*x^b*z^c": (lambda x, z, a, b, c: a * x**b * z**c, {"a": 2, "b": 0.7, "c": -0.4}),
    "a*sin(w*x) + b*log(z)": (
        lambda x, z, a, w, b: a * np.sin(w * x) + b * np.log(z),
        {"a": 2, "w": 1.3, "b": 1},
    ),
}
DECAY = "y ~ a*exp(-k*x) + c"
KNOWN = {"sd": "sy", "sd_x": {"x": "sx"}}


def table(right="a*exp(-k*x) + c", rows=30, seed=0):
    function, truth = MODELS[right]
    random = np.random.default_rng(seed)
    x, z = random.uniform(0.6, 6, (2, rows))
    sx, sz, sy = random.uniform(0.04, 0.12, (3, rows))
    dx, dz, dy = random.standard_normal((3, rows)) * [sx, sz, sy]
    y = function(x, z, **truth) + dy
    return pd.DataFrame({"x": x + dx, "z": z + dz, "y": y, "sx": sx, "sz": sz, "sy": sy})


def jointly(function, data, start):
    """Estimates, standard errors, chi-square and the true x, with a shift for each cell."""
    count = len(start)

    def residuals(point):
        dx, dz = point[count:].reshape(2, -1)
        errors = data.y - function(data.x + dx, data.z + dz, *point[:count])
        return np.concatenate([errors / data.sy, dx / data.sx, dz / data.sz])

    first = np.append(start, np.zeros(2 * len(data)))
    best = optimize.least_squares(residuals, first, method="lm", xtol=1e-14, ftol=1e-14)
    stderr = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))[:count]
    return best.x[:count], stderr, 2 * best.cost, data.x + best.x[count : count + len(data)]


@pytest.mark.parametrize("right", MODELS)
def test_agrees_with_scipy_from_no_start(right):
    data, (function, truth) = table(right, 20), MODELS[right]
    sd_x = {name: f"s{name}" for name in "xz"[: 1 + ("z" in right)]}
    fit = fm.nls(f"y ~ {right}", data, sd="sy", sd_x=sd_x)
    coef, stderr, chi_square, x = jointly(function, data, [*truth.values()])
    assert_allclose(fit.coef[[*truth]], coef, rtol=1e-6)
    assert_allclose(fit.stderr[[*truth]], stderr, rtol=1e-5)
    assert_allclose(fit.rss, chi_square, rtol=1e-10)
    assert_allclose(fit.adjusted.x, x, atol=1e-6)


@pytest.mark.parametrize("rows", [15, 5_000, 40_000])
def test_deming_regression_has_its_closed_form(rows):
    data, ratio = table(rows=rows), 3.0
    (xx, xy), (_, yy) = np.cov(data.x, data.y)
    slope = (yy - ratio * xx + np.hypot(yy - ratio * xx, 2 * np.sqrt(ratio) * xy)) / (2 * xy)
    fit = fm.nls("y ~ a + b*x", data, weights_x={"x": ratio})
    assert_allclose(fit.coef, [data.y.mean() - slope * data.x.mean(), slope], rtol=1e-7)
    assert_allclose(fit.rss, (fit.residuals**2).sum() / (1 + slope**2 / ratio), rtol=1e-7)
    scaled = fm.nls("y ~ a + b*x", data, weights=7, weights_x={"x": 7 * ratio})
    assert_allclose(scaled.stderr, fit.stderr, rtol=1e-6)


def test_pearson_and_york():
    fit = fm.nls("y ~ a + b*x", shared("fields/pearson_york.csv"), **KNOWN)
    assert_allclose([*fit.coef, *fit.stderr], [5.47991, -0.480533, 0.294971, 0.057985], rtol=1e-5)
    assert_allclose(fit.rss, 11.86635, rtol=1e-6)


@pytest.mark.parametrize("start", [{"I0": 1, "b": 13e-6, "g": 50e-6}, None])
def test_a_curve_that_swings_between_the_rows_does_not_win(start):
    formula = "u = pi*b*sin(th)/647.1e-9; I ~ I0*(sin(u)/u*cos(pi*g*sin(th)/647.1e-9))^2"
    fit = fm.nls(formula, shared("fields/double_slit.csv"), start, sd="sy", sd_x={"th": 0.002})
    assert_allclose([fit.coef.b, fit.coef.g, fit.rss], [1.25314e-5, 4.92191e-5, 7.21999], rtol=1e-5)


def test_exact_predictors_give_the_ordinary_fit():
    data = table()
    fit, ordinary = fm.nls(DECAY, data, sd="sy", sd_x={"x": 0}), fm.nls(DECAY, data, sd="sy")
    assert_allclose(fit.confint(), ordinary.confint(), rtol=1e-6)
    assert_allclose(fit.augment(), ordinary.augment(), rtol=1e-5, atol=1e-7)
    assert_allclose(fit.with_vcov("HC3").stderr, ordinary.with_vcov("HC3").stderr, rtol=1e-6)


def test_bounds_fixed_values_and_profiles():
    data, function = table(), MODELS["a*exp(-k*x) + c"][0]
    bounded = fm.nls(DECAY, data, bounds={"c": (1.2, None)}, **KNOWN)
    coef, *_ = jointly(lambda x, z, a, k: function(x, z, a, k, 1.2), data, [9, 0.6])
    assert_allclose(bounded.coef, [*coef, 1.2], rtol=1e-6)
    fit = fm.nls(DECAY, data, **KNOWN)
    for end in fit.confint().loc["k"]:
        rise = fit.update(fixed={"k": end}).rss - fit.rss
        assert_allclose(rise, stats.chi2.ppf(0.95, 1), rtol=1e-6)


def test_groups_and_submodels():
    data = pd.concat([table(seed=seed).assign(g=f"g{seed}") for seed in range(3)])
    data = data.sample(frac=1, random_state=0, ignore_index=True)
    each = [fm.nls(DECAY, rows, **KNOWN) for _, rows in data.groupby("g")]
    together = fm.nls("y ~ a[g]*exp(-k[g]*x) + c[g]", data, **KNOWN)
    assert_allclose(together.coef, np.ravel([fit.coef for fit in each], "F"), rtol=1e-6)
    assert_allclose(together.adjusted, pd.concat([f.adjusted for f in each]).sort_index(), 1e-6)
    assert_allclose(fm.nls_by(DECAY, data, "g", **KNOWN).coef, [f.coef for f in each], rtol=1e-6)
    modelled = fm.nls(DECAY, data, submodels=dict.fromkeys("akc", "~ 0 + g"), **KNOWN)
    assert_allclose(modelled.coef, together.coef, rtol=1e-6)


def test_every_way_to_give_the_sizes_and_their_gaps():
    data = table()
    expected = fm.nls(DECAY, data.drop(index=[3, 4]), **KNOWN)
    data.loc[3, "sx"] = np.nan
    for size in ["sx", "sqrt(sx^2)", data.sx[::-1], data.sx.to_numpy()]:
        fit = fm.nls(DECAY, data, sd="sy", sd_x={"x": size}, subset=data.index != 4)
        assert_allclose(fit.coef, expected.coef, rtol=1e-7)
        assert "1 observation deleted" in str(fit.summary())


def test_the_members_of_the_fit():
    fit = fm.nls(DECAY, table(rows=60), **KNOWN)
    a, k, c = fit.coef
    assert_allclose(fit.predict({"x": [2.0]}), a * np.exp(-2 * k) + c)
    assert_allclose(fit.bootstrap(300).std(), fit.stderr, rtol=0.35)
    rows = fit.augment()
    assert_allclose((rows[".std_resid"] ** 2 * (1 - rows[".hat"])).sum(), fit.rss)
    assert_allclose(pickle.loads(pickle.dumps(fit)).confint(), fit.confint())
    for call in [fit.lack_of_fit, lambda: fit.bootstrap(kind="wild")]:
        with pytest.raises(fm.FitError, match="predictors"):
            call()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (DECAY, {"sd_x": {"x": 0.1}}, "goes with `sd`"),
        (DECAY, {"sd": 1, "weights_x": {"x": 1}}, "goes with `sd`"),
        (DECAY, {"sd": 1, "sd_x": 0.1}, "dict by predictor"),
        (DECAY, {"sd": 1, "sd_x": {"z": 0.1}}, "predictors are `x`"),
        (DECAY, {"sd": 1, "sd_x": {"x": -1}}, "zero or positive"),
        (DECAY, {"weights_x": {"x": 0}}, "must be positive"),
        (DECAY, {"weights_x": {"x": 1}, "loss": "huber"}, "`loss`"),
        (DECAY, {"weights_x": {"x": 1}, "weights": fm.var_power()}, "variance model"),
        ("y/x ~ a + b*x", {"weights_x": {"x": 1}}, "left side"),
        ("y ~ a + b*floor(x)", {"weights_x": {"x": 1}}, "needs a slope"),
        ("y ~ a*x; z ~ b*x", {"weights_x": {"x": 1}}, "one real response"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(fm.Error, match=message):
        fm.nls(formula, table(), **options)
