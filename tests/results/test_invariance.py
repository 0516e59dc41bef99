"""No result depends on the units of the columns, or on the order of the rows or the levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm

FITS = {
    "lm": lambda data: fm.lm("y ~ x + I(x^2) + g", data, weights="w"),
    "clustered": lambda data: fm.lm("y ~ x + I(x^2) + g", data).with_vcov("HC2", cluster="site"),
    "variance": lambda data: fm.lm("y ~ x + I(x^2) + g", data, weights=fm.var_power("x")),
    "robust": lambda data: fm.lm("y ~ x + I(x^2) + g", data, loss="huber"),
    "nls": lambda data: fm.nls("y ~ V[g]*x/(K + x)", data),
}


def table(seed):
    random, size = np.random.default_rng(seed), 45
    x, g = np.tile([0.5, 1, 2, 3, 4], 9), np.repeat(list("abc"), 15)
    y = (8 + (g == "b")) * x / (4 + x) + 0.15 * random.normal(size=size)
    columns = {"x": x, "g": g, "y": y, "w": random.uniform(1, 2, size), "z": random.random(size)}
    return pd.DataFrame(columns | {"site": random.permutation(size) % 9})


def results(fit, data, x, y):
    """Each member in a form that must not change, where `x` and `y` are the columns' units."""
    new, name = {"x": [2.5 * x], "g": ["b"]}, "x" if "x" in fit.coef else "K"
    unit, at = (y / x if name == "x" else x), {"g": "c"}
    pairs = fit.pairwise("g")
    found = {
        "coef": fit.coef[name] / unit,
        "stderr": fit.stderr[name] / unit,
        "vcov": fit.vcov.loc[name, name] / unit**2,
        "confint": fit.confint().loc[name] / unit,
        "tidy": fit.tidy().set_index("term").p_value[name],
        "derive": fit.derive(f"1/{name}", method="profile") * unit,
        "profile": fit.profile().query("term == @name").value / unit,
        "test": fit.test(f"{name} = {unit}").statistic,
        "fitted": fit.fitted.sort_index() / y,
        "residuals": fit.residuals.sort_index() / y,
        "weights": fit.weights.sort_index() / fit.weights.max(),
        "nobs": fit.nobs,
        "df_resid": fit.df_resid,
        "predict": fit.predict(new, "confidence", se=True) / y,
        "inverse_predict": fit.inverse_predict(2 * y, "x", at=at, sd=y / 9).iloc[:, :3] / x,
        "means": fit.means("g").sort_index() / y,
        "pairwise": np.sort([pairs.estimate.abs() / y, pairs.std_error / y, pairs.p_value]),
        "influence": fit.influence().sort_index(),
        "dfbetas": fit.dfbetas()[name].sort_index(),
        "augment": fit.augment()[".cooksd"].sort_index(),
        "check": fit.check().drop("Durbin-Watson"),
        "curvature": fit.curvature(),
        "lack_of_fit": fit.lack_of_fit().statistic,
        "cv_error": fit.cv_error("site") / y**2,
        "test_error": fit.test_error(data) / y**2,
        "update": fit.update(subset="site > 0").stderr[name] / unit,
    }
    if not np.isnan(fit.glance().r2.item()):
        simpler = fit.update("y ~ x" if name == "x" else "y ~ V*x/(K + x)")
        found["glance"] = fit.glance()[["r2", "adj_r2"]]
        found["compare"] = fm.compare(simpler, fit, criterion="aicc").delta_aicc
    if name == "K":
        found["effective_dose"] = fit.effective_dose(20, at=at) / x
        found["with_vcov"] = fit.with_vcov("HC3").stderr[name] / unit
        found["rss"] = [fit.rss / y**2, fit.sigma / y, fit.loglik + fit.nobs * np.log(y)]
    else:
        found["vif"] = fit.vif()
        found["anova"] = [fm.anova(fit, type=kind).F for kind in (1, 2, 3)]
        found["drop1"], found["add1"] = fit.drop1().p_value, fit.add1("~ . + z + x:g").p_value
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", FITS)
def test_every_member(kind, seed):
    data, random = table(seed), np.random.default_rng(seed)
    x, y, w = 10.0 ** random.uniform(-7, 7, 3)
    levels = pd.Categorical(data.g, np.roll(list("abc"), 1 + seed % 2))
    other = data.assign(x=data.x * x, y=data.y * y, w=data.w * w, g=levels)
    other = other.sample(frac=1, random_state=seed)
    expected, found = results(FITS[kind](data), data, 1, 1), results(FITS[kind](other), other, x, y)
    for member, values in expected.items():
        assert_allclose(found[member], values, rtol=1e-5, atol=1e-8, err_msg=member)
    # A new member must be added above, or named here.
    others = "formula summary equation plot diagnostics save bootstrap variance correlation"
    others += " r2 adj_r2 aic bic loglik rss sigma glance with_vcov effective_dose components"
    if kind == "lm":
        assert {name for name in dir(fm.LinearFit) if name[0] != "_"} <= {*found, *others.split()}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make",
    [
        lambda data: fm.glm("y ~ x + g", data, "gamma"),
        lambda data: fm.lme("y ~ x + (1 | g)", data),
        lambda data: fm.ridge("y ~ x + z", data, 3),
    ],
)
def test_other_kinds_of_fit(make, seed):
    data = table(seed)
    other = data.assign(x=1e6 * data.x, g=pd.Categorical(data.g, list("cab")))
    found = []
    for rows, unit in [(data, 1), (other.sample(frac=1, random_state=seed), 1e6)]:
        fit = make(rows)
        slope = unit * np.array([fit.coef["x"], fit.stderr["x"]])
        found.append([*slope, fit.rss, fit.test_error(rows), *fit.residuals.sort_index()])
    assert_allclose(*found, rtol=1e-6)
