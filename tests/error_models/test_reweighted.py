"""Reweighted and robust nonlinear fits need no unweighted optimum, and no start."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from benchmarks.reweighted import OPTIONS
from tests.support import reference


def test_a_table_whose_unweighted_fit_runs_off():
    t = [0.08, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36, 48]
    y = [103.922, 69.638, 63.883, 37.537, 23.542, 15.074, 5.89, 3.246, 1.421, 1.269, 0.775]
    data = {"t": t, "y": [*y, 0.546, 0.289, 0.109, 0.041]}
    fit = fm.nls("y ~ A*exp(-a*t) + B*exp(-b*t)", data, weights=fm.var_power(power=1))
    assert_allclose(fit.coef, [101.143, 1.0371, 2.1522, 0.0829], rtol=5e-4)


def test_every_subject_of_theoph_settles():
    formula, data = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)", fm.datasets.load("Theoph")
    fits = fm.nls_by(formula, data, "Subject", subset="Time > 0", weights=fm.var_power())
    assert not fits.failures
    assert (fits.coef["lKa"] > fits.coef["lKe"]).all()
    assert_allclose(fits.coef.loc["2"], [-2.267791, 0.51777, -3.104668], atol=1e-3)  # gnls's


@pytest.mark.parametrize("first", [0, 3, 18, 36])
def test_a_run_of_outliers_is_rejected(first):
    x = np.linspace(0, 10, 40)
    y = 2 + 10 * np.exp(-0.5 * x) + np.random.default_rng(first).normal(0, 0.1, 40)
    y[first : first + 4] += 30
    fit = fm.nls("y ~ c + A*exp(-k*x)", {"x": x, "y": y}, loss="bisquare")
    assert_allclose(fit.coef, [2, 10, 0.5], rtol=0.08)


@pytest.mark.parametrize(
    "case", reference("reweighted"), ids=lambda case: f"{case['curve']}-{case['errors']}"
)
def test_we_fit_what_r_fits_from_the_true_values(case):
    draws = [draw for draw in case["draws"] if draw["coef"]]
    assert len(draws) >= 10
    for draw in draws:
        fit = fm.nls(case["formula"], {"x": case["x"], "y": draw["y"]}, **OPTIONS[case["errors"]])
        ours = fit.coef[list(case["truth"])]
        # nlrob's bisquare has another scale, and with a held power gnls stops after one round.
        allowed = {"bisquare": 3, "proportional": 1}.get(case["errors"], 0.1)
        assert (abs(ours - draw["coef"]) < allowed * fit.stderr[ours.index]).all()
