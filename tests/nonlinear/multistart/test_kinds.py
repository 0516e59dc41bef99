"""Fits with no start, for each kind of model beyond arithmetic."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from benchmarks.model_kinds import KINDS, verdict
from tests.support import shared

X = np.linspace(-6, 6, 61)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
def test_simulated_models_give_the_parameters_meant(kind):
    endings = [verdict(case, seed=0) for case in KINDS[kind][::3]]
    assert [ending[0] for ending in endings] == ["meant"] * len(endings)


def test_a_standard_curve_keeps_its_convention_though_the_other_fits_better():
    fit = fm.nls("rootl ~ W1.4(conc, b, c, d, e)", shared("fields/ryegrass.csv"))
    assert_allclose(fit.coef, [2.39341, 0.66045, 7.80586, 3.60013], rtol=1e-4)  # as drc gives


def test_the_exchange_that_a_convention_settles_gets_no_line():
    fit = fm.nls("density ~ LL.4(conc, b, c, d, e)", fm.datasets.load("DNase"))
    assert fit.alternatives.c.item() == pytest.approx(fit.coef.d)
    assert "well" not in fit.summary()


def test_a_convention_does_not_force_a_curve_that_misses_the_data():
    dose = np.geomspace(0.1, 100, 12)
    data = {"x": dose, "y": 9 - 8 / (1 + (dose / 3) ** 2) + np.cos(dose) / 20}
    assert_allclose(fm.nls("y ~ LL.4(x, b, 9, d, e)", data).coef, [2, 1, 3], rtol=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_convention_holds_with_submodels(sign):
    data = pd.DataFrame({"x": np.tile(np.geomspace(0.1, 100, 10), 2), "g": np.repeat([0, 1], 10)})
    data = data.eval(f"y = 1 + (6 + g)/(1 + (x/3)**({sign}*(2 + g))) + cos(x + g)/50")
    fit = fm.nls("y ~ LL.4(x, b, c, d, e)", data, submodels={"b": "~ g", "d": "~ g"})
    assert_allclose(fit.coef, [2 * sign, sign, 1, 7, 1, 3], atol=0.15)


@pytest.mark.parametrize(
    ("y", "width"), [(np.exp(-(np.abs(X) ** 2.2)), "gamma"), (1 / (1 + np.abs(X) ** 1.8), "sigma")]
)
def test_a_voigt_width_that_the_data_do_not_need_is_zero(y, width):
    fit = fm.nls("y ~ voigt(x, area, center, sigma, gamma)", {"x": X, "y": y + np.cos(X**3) / 500})
    assert fit.coef[width] == 0
    assert f"{width} is at its lower bound" in fit.summary()


def test_the_arcs_of_a_real_impedance_spectrum():
    arcs = "R1/(1 + 1i*w*R1*C1) + R2/(1 + 1i*w*R2*C2)"
    formula = f"w = 2*pi*f; re + 1i*im ~ R0 + {arcs} + A/sqrt(1i*w)"
    fit = fm.nls(formula, shared("fields/impedance.csv"))
    assert fit.rss == pytest.approx(1.483004e-5, rel=1e-6)
    assert fit.coef.R1 * fit.coef.C1 < fit.coef.R2 * fit.coef.C2
    assert "well" not in fit.summary()


@pytest.mark.parametrize("curve", ["LL.4(x, b, c, d[g], e[g])", "LL.4(x, b[g], c[g], d[g], e[g])"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_convention_holds_in_each_group(curve, sign):
    data = pd.DataFrame({"x": np.tile(np.geomspace(0.1, 100, 10), 2), "g": np.repeat([0, 1], 10)})
    data = data.eval(f"y = 1 + (6 + g)/(1 + (x/(3 + g))**({2 * sign})) + cos(x + g)/50")
    coef = fm.nls(f"y ~ {curve}", data).coef
    assert_allclose(coef[["d[0]", "d[1]", "e[0]", "e[1]"]], [7, 8, 3, 4], atol=0.1)
    assert_allclose(coef.filter(like="b"), 2 * sign, atol=0.1)
