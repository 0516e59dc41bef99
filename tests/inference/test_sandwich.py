"""Clustered errors, beyond what R's values check."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm

CARS = fm.datasets.load("mtcars").assign(row=np.arange(32))


def test_hc3_with_weights_is_the_jackknife():
    fit = fm.lm("mpg ~ wt + hp", CARS, weights="1/disp^2")
    changes = np.array([fit.update(subset=f"carb != {c}").coef - fit.coef for c in {*CARS.carb}])
    assert_allclose(fit.with_vcov("HC3", cluster="carb").vcov, changes.T @ changes)


@pytest.mark.parametrize("kind", ["HC1", "HC2", "HC3"])
def test_a_cluster_for_each_row(kind):
    fit = fm.nls("mpg ~ a*wt^b", CARS)
    assert_allclose(fit.with_vcov(kind, cluster=CARS.row).vcov, fit.with_vcov(kind).vcov)


def test_tests_go_by_the_clusters_that_have_weight_and_survive_update():
    fit = fm.lm("mpg ~ wt + hp", CARS, weights="carb < 8").with_vcov("HC1", cluster="carb")
    assert fit.update(". ~ . - hp").test("wt = 0").df == (1, 4)
    assert_allclose(fit.vcov, fit.update(weights=None, subset="carb < 8").vcov)


def test_clusters_across_partitions():
    fits = [fm.lm("mpg ~ wt", data) for data in (CARS, dd.from_pandas(CARS, 5))]
    assert_allclose(*(fit.with_vcov("HC1", cluster="carb").vcov for fit in fits))


@pytest.mark.parametrize(
    ("kind", "cluster", "message"),
    [
        ("plug-in", "carb", "goes with a sandwich"),
        ("HC1", ["carb", "cyl"], "one column"),
        ("HC1", "carbs", "Did you mean `carb`"),
        ("HC1", np.ones(32), "at least two"),
        ("HC1", CARS.carb.where(CARS.carb < 8), "missing in row"),
    ],
)
def test_refusals(kind, cluster, message):
    with pytest.raises(fm.Error, match=message):
        fm.lm("mpg ~ wt", CARS).with_vcov(kind, cluster)


@pytest.mark.parametrize(("kind", "cluster"), [("HC3", None), ("HC1", None), ("HC1", "carb")])
def test_the_bootstrap_of_a_sandwich_fit_is_wild(kind, cluster):
    fit = fm.lm("I(hp^3) ~ disp", CARS).with_vcov(kind, cluster)
    assert_allclose(fit.bootstrap(20_000).std(), fit.stderr, rtol=0.03)


def test_the_wild_interval_is_wider_where_few_rows_decide():
    x = np.geomspace(0.2, 10, 20)
    fit = fm.lm("y ~ x", {"x": x, "y": x**2 * np.sin(7 * x)}).with_vcov("HC3")
    shares = (x - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    reach = stats.t.ppf(0.9, 1 / np.sum(shares**2)) * fit.stderr["x"]
    assert_allclose(np.diff(fit.confint(0.8, "bootstrap").loc["x"]), 2 * reach, rtol=0.05)


def test_cases_are_drawn_by_cluster():
    fit = fm.lm("mpg ~ 1", CARS).with_vcov("HC1", cluster="am")
    means = [*CARS.groupby("am").mpg.mean(), CARS.mpg.mean()]
    assert_allclose(np.unique(fit.bootstrap(50, "case").round(9)), np.sort(means))
