"""Optima that a plain multistart misses, and failures that are easily misread."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import formulamodels as fm
from tests.support import shared

DECAY = {"t": np.arange(6), "y": [20.3, 12.1, 7.5, 4.3, 2.8, 1.6]}


@pytest.mark.parametrize("seed", range(6))
def test_irregular_times_resolve_a_cycle_shorter_than_their_spacing(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 3650, 150).round(seed % 2 * 6)
    y = 5 + 2 * np.sin(2 * np.pi * x / 7 + 1) + random.normal(0, 0.2, 150)
    fit = fm.nls("y ~ c + A*sin(2*pi*x/P + p)", {"x": x, "y": y})
    assert_allclose(fit.coef, [5, 2, 7, 1], atol=0.1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("feature", ["peak", "step"])
def test_a_small_feature_on_a_trend(feature, seed):
    random, x = np.random.default_rng(seed), np.arange(50_000.0)
    middle, y = random.uniform(5_000, 45_000), x / 1000 + random.normal(0, 1, len(x))
    if feature == "peak":
        formula, y = "h*exp(-((x - m)/s)^2)", y + 6 * np.exp(-(((x - middle) / 6) ** 2))
        truth = {"h": 6, "m": middle, "s": 6}
    else:
        formula, y, truth = "h*(x > m)", y + 0.3 * (x > middle), {"h": 0.3, "m": middle}
    formula, data = f"y ~ a + b*x + {formula}", {"x": x, "y": y}
    expected = fm.nls(formula, data, {"a": 0, "b": 1e-3} | truth, search=False)
    fit = fm.nls(formula, data)
    assert fit.rss < expected.rss + 1
    assert fit.coef.m == pytest.approx(middle, abs=300)


def test_five_bounded_peaks_in_a_real_spectrum():
    peaks = " + ".join(f"a{j}*exp(-((x - m{j})/s{j})^2)" for j in range(5))
    bounds = {f"a{j}": (0, None) for j in range(5)}
    fit = fm.nls(f"y ~ c + d*x + {peaks}", shared("fields/raman.csv"), bounds=bounds)
    assert fit.rss <= 1_568_845


@pytest.mark.parametrize(
    "start", [None, {"A": 20, "R": 1e4, "C": 1e-4}, {"A": 20, "R": 1e3, "C": 1e-3}]
)
def test_a_bound_hides_no_redundancy(start):
    with pytest.raises(fm.IdentifiabilityError) as caught:
        fm.nls("y ~ A*exp(-t/(R*C))", DECAY, start, bounds={"R": (100, 1e4), "C": (1e-4, 1e-2)})
    assert caught.value.parameters == ("R", "C")


@pytest.mark.parametrize("start", [None, {"v": 1e5, "p": 0.9, "c": 5, "s": 9}])
def test_a_redundancy_is_not_taken_for_a_limit(start):
    data = {"t": [0.3, 0.5, 0.8, 1.1, 1.5, 2], "y": [379, 206, 95, 42, 17, 11]}
    with pytest.raises(fm.IdentifiabilityError):
        fm.nls("y ~ v*(1 - p + p*exp(-c*(t - s)))", data, start)


def test_the_best_point_of_a_limit_owes_nothing_to_rounding():
    data = {"t": [3, 6, 12, 20, 30, 42, 55, 70], "y": [1.3, 1.9, 3.2, 6.3, 8.2, 12.8, 15.8, 20.3]}
    with pytest.raises(fm.ConvergenceError, match="k shrinks to zero") as caught:
        fm.nls("y ~ A*(1 - exp(-k*t))^z", data)
    power_law = curve_fit(lambda t, a, z: a * t**z, *data.values(), full_output=True)[2]["fvec"]
    assert caught.value.fit.rss == pytest.approx(power_law @ power_law, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_line_on_dask(seed):
    random, x = np.random.default_rng(seed), np.arange(600_000.0)
    middle = random.uniform(1e5, 5e5)
    y = x / 1e5 + 50 * np.exp(-(((x - middle) / 1.5) ** 2)) + random.normal(0, 1, len(x))
    frame = dd.from_pandas(pd.DataFrame({"x": x, "y": y}), npartitions=6)
    formula, truth = "y ~ a + b*x + h*exp(-((x - m)/s)^2)", {"h": 50, "m": middle, "s": 1.5}
    expected = fm.nls(formula, {"x": x, "y": y}, {"a": 0, "b": 1e-5} | truth, search=False)
    assert_allclose(fm.nls(formula, frame).coef, expected.coef, rtol=1e-5)
