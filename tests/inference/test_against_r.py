"""What follows a linear fit, against R's values in tests/reference/after_fit.R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from tests.support import reference

R = reference("after_fit")
MTCARS = fm.datasets.load("mtcars")
CARS = MTCARS.assign(w=1 / MTCARS.wt).astype({"cyl": "category", "gear": "category"})
CHICKS = fm.datasets.load("ChickWeight").eval("w = 1/(Time + 1)")
CASES = {
    "plain": ("mpg ~ wt + hp + cyl", CARS, None, "carb"),
    "weighted": ("mpg ~ wt*cyl + log(hp) + am", CARS, "w", "carb"),
    "origin": ("mpg ~ 0 + cyl + gear + poly(qsec, 2)", CARS, None, "carb"),
    "long": ("log(weight) ~ Time*Diet", CHICKS, None, "Chick"),
    "long_weighted": ("weight ~ Time + Diet", CHICKS, "w", "Chick"),
}


def fitted(case):
    formula, data, weights, _ = CASES[case]
    return fm.lm(formula, data, weights=weights)


def agrees(ours, theirs, rtol=1e-7, atol=1e-12):
    assert_allclose(np.asarray(ours, float), np.array(theirs, float), rtol=rtol, atol=atol)


@pytest.mark.parametrize("case", CASES)
def test_influence(case):
    fit, r = fitted(case), R["members"][case]
    agrees(fit.influence()[:12], r["influence"])
    agrees(fit.dfbetas()[:12], r["dfbetas"])
    agrees(fit.predict(se=True)[["std_error"]][:12], r["se_fit"])


@pytest.mark.parametrize("case", CASES)
def test_check(case):
    table, r = fitted(case).check(), R["members"][case]
    agrees(table.loc[["Shapiro-Wilk", "Outlier"]], [r["shapiro"], r["outlier"]])
    if r["tests"]:
        agrees(table.loc[["Breusch-Pagan", "Durbin-Watson"]], r["tests"])


@pytest.mark.parametrize("case", CASES)
def test_clustered_errors(case):
    for kind, stderr in R["members"][case]["clustered"].items():
        agrees(fitted(case).with_vcov(kind, cluster=CASES[case][3]).stderr, stderr)


@pytest.mark.parametrize("case", CASES)
def test_drop1(case):
    table, r = fitted(case).drop1(), R["members"][case]["drop1"]
    assert list(table) == ["df", "sum_sq", "rss", "aic", "F", "p_value"]
    assert list(table.index) == r["terms"]
    agrees(table, r["values"])


def test_add1():
    table = fm.lm("mpg ~ wt + cyl", CARS, weights="w").add1("~ .^2 + hp + gear")
    assert list(table.index) == R["add1"]["terms"]
    agrees(table, R["add1"]["values"])


def breaks():
    return fm.lm("breaks ~ wool*tension", fm.datasets.load("warpbreaks")[5:])


GRIDS = {
    "covariates": (lambda: fitted("weighted"), "cyl", {}),
    "at": (lambda: fitted("weighted"), "cyl", {"at": {"wt": [2, 4], "hp": 100}}),
    "by": (breaks, "tension", {"by": "wool"}),
    "cells": (breaks, ["wool", "tension"], {}),
    "aliased": (lambda: fm.lm("yield ~ block + N*P*K", fm.datasets.load("npk")), "N", {}),
    "numbered": (lambda: fm.lm("mpg ~ factor(carb) + wt", MTCARS), "carb", {}),
    "sandwich": (lambda: breaks().with_vcov("HC3"), "tension", {}),
}


@pytest.mark.parametrize("grid", GRIDS)
def test_marginal_means(grid):
    make, factor, options = GRIDS[grid]
    agrees(make().means(factor, **options), R["means"][grid])
    agrees(make().pairwise(factor, **options), R["pairs"][grid])


@pytest.mark.parametrize("adjust", R["adjusted"])
def test_adjustments(adjust):
    agrees(breaks().pairwise("wool:tension", adjust), R["adjusted"][adjust])


STEPS = {
    "all": ("mpg ~ cyl + disp + hp + drat + wt + qsec + vs + am + gear", CARS, {}),
    "weighted": ("mpg ~ (wt + hp + cyl + am)^2", CARS, {}),
    "forward": (
        "mpg ~ 1",
        CARS,
        {"scope": "~ (qsec + wt + hp + cyl + am)^2", "direction": "forward"},
    ),
    "bic": ("mpg ~ disp + drat", CARS, {"scope": "~ . + wt*hp + gear*cyl", "criterion": "bic"}),
    "lower": (
        "mpg ~ disp + drat + wt",
        CARS,
        {"scope": {"lower": "~ drat", "upper": "~ .^2 + log(hp)"}},
    ),
    "aliased": ("yield ~ block + N*P*K", fm.datasets.load("npk"), {"direction": "backward"}),
    "origin": ("mpg ~ 0 + cyl + wt + drat + offset(qsec)", CARS, {}),
    "quine": (
        "log(Days + 2.5) ~ Lrn + Age + Sex + Eth",
        fm.datasets.load("quine"),
        {"scope": "~ Eth*Sex*Age*Lrn"},
    ),
}


@pytest.mark.parametrize("case", STEPS)
def test_step(case):
    formula, data, options = STEPS[case]
    chosen = fm.step(fm.lm(formula, data, weights="w" if case == "weighted" else None), **options)
    assert list(chosen.coef.index) == list(R["steps"][case])
    agrees(chosen.coef, list(R["steps"][case].values()))
    agrees(chosen.update().tidy().iloc[:, 1:], chosen.tidy().iloc[:, 1:])
    agrees(chosen.update().predict(data[:5]), chosen.predict(data[:5]))


@pytest.mark.parametrize("family", R["families"])
def test_families(family):
    fit = fm.glm("breaks ~ wool*tension", fm.datasets.load("warpbreaks")[5:], family)
    r = R["families"][family]
    agrees(fit.means("tension"), r["link"])
    agrees(fit.means("tension", back_transform=True), r["response"])
    agrees(fit.influence()[:12], r["influence"])
    agrees(fit.dfbetas()[:12], r["dfbetas"])
    agrees(fit.drop1()[["df", "rss"]], [r["drop1"]])


def test_step_of_a_logistic_regression():
    chosen = fm.step(fm.glm("am ~ hp + drat + disp + carb", MTCARS, "binomial"))
    assert list(chosen.coef.index) == R["logistic"]


def test_means_of_a_logarithm_go_back_to_geometric_means():
    fit = fm.lm("log(mpg) ~ cyl", CARS)
    table, back = fit.means("cyl"), fit.means("cyl", back_transform=True)
    assert "On the scale of log(mpg)" in repr(table)
    agrees(back.estimate, np.exp(np.log(CARS.mpg).groupby(CARS.cyl, observed=True).mean()))
    agrees(back.std_error, back.estimate * table.std_error)
