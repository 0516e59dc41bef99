"""Tables on which the fit without random effects is a poor guide. The truth is the simulation's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm


def simulated(seed, curve, x, truth, sds, noise, is_relative=False):
    """`x` has a row for each group."""
    random, g = np.random.default_rng(seed), np.arange(len(x)).repeat(x.shape[1])
    own = {
        name: value + random.normal(0, sds.get(name, 0), len(x)) for name, value in truth.items()
    }
    mean = curve(x.ravel(), **{name: values[g] for name, values in own.items()})
    y = mean + random.normal(0, noise, len(g)) * (mean if is_relative else 1)
    return pd.DataFrame({"x": x.ravel(), "y": y, "g": g}), pd.DataFrame(own)


def assert_near(fit, truth, noise):
    assert_allclose((fit.coef - pd.Series(truth)) / fit.stderr, 0, atol=4)
    assert fit.sigma == pytest.approx(noise, rel=0.35)


@pytest.mark.parametrize("seed", range(12))
def test_each_group_finds_its_own_narrow_peak(seed):
    def peak(x, A, m, s):
        return A * np.exp(-(((x - m) / s) ** 2))

    truth, x = {"A": 5, "m": 10, "s": 0.8}, np.tile(np.linspace(0, 20, 60), (15, 1))
    data, own = simulated(seed, peak, x, truth, {"A": 0.7, "m": 2}, 0.3)
    fit = fm.nlme("y ~ A*exp(-((x - m)/s)^2)", data, "A + m | g")
    assert_allclose(fit.coef["m"] + fit.random.effects["m"], own["m"], atol=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_groups_far_apart_that_were_measured_at_different_places(seed):
    truth = {"b": 10, "A": 5, "k": 0.4}
    x = np.random.default_rng(100 + seed).uniform(0, 6, (12, 1)) + np.linspace(0, 3, 5)
    data, _ = simulated(seed, lambda x, b, A, k: b + A * np.exp(-k * x), x, truth, {"b": 8}, 0.1)
    assert_near(fm.nlme("y ~ b + A*exp(-k*x)", data, "b | g"), truth, 0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_phase_that_only_proportional_errors_show(seed):
    def decay(x, a, j, b, k):
        return np.exp(a - j * x) + np.exp(b - k * x)

    truth = {"a": 4.6, "j": 1, "b": 0.8, "k": 0.08}
    x = np.tile([0.1, 0.5, 1, 2, 3, 4, 8, 12, 24, 36], (8, 1))
    data, _ = simulated(seed, decay, x, truth, {"a": 0.5, "b": 0.5}, 0.2, is_relative=True)
    formula, weights = "y ~ exp(a - j*x) + exp(b - k*x)", fm.var_power(power=1)
    assert_near(fm.nlme(formula, data, "a + b || g", weights=weights), truth, 0.2)


@pytest.mark.parametrize("seed", range(8))
def test_a_kink_that_varies_by_group(seed):
    truth, x = {"a": 1, "b": 2, "c": 5}, np.tile(np.arange(11.0), (12, 1))
    sds = {"a": 1, "c": 1}
    data, _ = simulated(seed, lambda x, a, b, c: a + b * np.minimum(x, c), x, truth, sds, 0.5)
    assert_near(fm.nlme("y ~ a + b*pmin(x, c)", data, "a + c | g"), truth, 0.5)


@pytest.mark.parametrize("seed", range(3))
def test_groups_with_fewer_rows_than_effects(seed):
    def emax(x, low, rise, middle):
        return low + rise / (1 + np.exp(middle - x))

    truth, sds = {"low": 2, "rise": 10, "middle": 0}, {"low": 1, "rise": 1.5, "middle": 0.4}
    x = np.random.default_rng(100 + seed).uniform(-5, 5, (300, 2))
    data, _ = simulated(seed, emax, x, truth, sds, 0.5)
    fit = fm.nlme("y ~ low + rise/(1 + exp(middle - x))", data, "low + rise + middle || g")
    assert_near(fit, truth, 0.5)
    assert_allclose(fit.random.sd, list(sds.values()), rtol=0.4)


def test_a_start_chooses_between_curves_that_tie():
    oral = "conc ~ Dose*exp(a + b - c)*(exp(-exp(b)*Time) - exp(-exp(a)*Time))/(exp(a) - exp(b))"
    data = fm.datasets.load("Theoph")
    assert fm.nlme(oral, data, "a + c || Subject").coef["a"] == pytest.approx(0.4656, abs=1e-3)
    assert fm.nlme(oral, data, "b + c || Subject").coef["b"] == pytest.approx(0.4656, abs=1e-3)
    assert fm.nlme(oral, data, "a + c || Subject", {"a": -2.5, "b": 0.5, "c": -3}).coef["a"] < -2


def test_the_usual_twin_is_kept_and_a_better_one_is_named():
    model = "conc ~ Dose*ka/(V*(ka - CL/V))*(exp(-CL/V*Time) - exp(-ka*Time))"
    fit = fm.nlme(model, fm.datasets.load("Theoph"), "CL | Subject")
    assert fit.coef["ka"] > fit.coef["CL"] / fit.coef["V"]
    twin = fit.update(start={"ka": 0.07})
    assert f"higher by {twin.loglik - fit.loglik:.1f}: ka = 0.07" in str(fit.summary())
    assert "higher by" not in str(twin.summary())
