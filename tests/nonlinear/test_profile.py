"""Profile intervals in hard cases, against closed forms and refits with the parameter held."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm

FLAT = {"x": np.arange(1.0, 7), "y": np.array([10.1, 9.8, 10.3, 9.9, 10.2, 10.2])}


def tau(fit, **held):
    return np.sqrt(fit.update(fixed=held, start=fit.coef).rss - fit.rss) / fit.sigma


def gap_in(warning):
    words = str(warning.message).split()
    return [float(words[words.index("from") + step]) for step in (1, 3)]


@pytest.mark.parametrize("right", ["V/(1 + x/K)", "V*exp(-x/K)", "V*(1 - x/K)", "V*K/(K + x)"])
def test_an_interval_that_goes_on_through_infinity(right):
    fit = fm.nls(f"y ~ {right}", FLAT, {"V": 10, "K": -200})
    with pytest.warns(fm.FitWarning, match="very large values of either sign") as caught:
        assert fit.confint().loc["K"].tolist() == [-np.inf, np.inf]
    for end in gap_in(caught[0]):
        assert_allclose(tau(fit, K=end), stats.t.ppf(0.975, 4), rtol=2e-3)


def fieller(fit):
    """The ends of the confidence set for a/b, which solve a quadratic."""
    (a, b), ((aa, ab), (_, bb)) = (
        fit.coef,
        fit.vcov.to_numpy() * stats.t.isf(0.025, fit.df_resid) ** 2,
    )
    return np.sort(np.roots([b * b - bb, -2 * (a * b - ab), a * a - aa]))


def test_the_profile_of_a_ratio_is_fiellers_interval():
    fit = fm.nls("y ~ a + b*x", {"x": FLAT["x"], "y": FLAT["y"] + FLAT["x"] / 5})
    assert_allclose(fit.derive("a/b", method="profile").iloc[0, 2:], fieller(fit), rtol=1e-5)
    fit = fm.nls("y ~ a + b*x", FLAT)
    with pytest.warns(fm.FitWarning, match="very large values of either sign") as caught:
        assert fit.derive("a/b", method="profile").iloc[0, 2:].tolist() == [-np.inf, np.inf]
    assert_allclose(gap_in(caught[0]), fieller(fit), rtol=1e-3)


def test_many_levels_take_little_memory():
    random, g = np.random.default_rng(0), np.arange(150).repeat(6)
    x = random.uniform(0.1, 10, len(g))
    y = random.normal(random.uniform(5, 15, 150)[g] * x / (1 + x), 0.2)
    fit = fm.nls("y ~ V[g]*x/(K + x)", {"g": g, "x": x, "y": y}, {"V": 10, "K": 1})
    tracemalloc.start()
    ends = fit.confint()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 8 * 150**2
    for name in ("V[7]", "K"):
        taus = [tau(fit, **{name: end}) for end in ends.loc[name]]
        assert_allclose(taus, stats.t.ppf(0.975, fit.df_resid), rtol=1e-4)


@pytest.mark.parametrize("wave", ["sin(pi*t)", "cos(pi*(t + 0.5))", "sin(2*pi*t)*exp(-k*t)"])
def test_a_wave_that_is_zero_in_every_row_is_not_fitted_to_rounding_error(wave):
    with pytest.raises(fm.IdentifiabilityError, match="`a`"):
        fm.nls(f"y ~ b*t + a*{wave}", {"t": FLAT["x"], "y": FLAT["y"]})
