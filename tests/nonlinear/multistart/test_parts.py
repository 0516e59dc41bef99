"""The parts of the search, on arrays, and properties of the whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import formulamodels as fm
from formulamodels.nonlinear.multistart.periodogram import likely_frequencies
from formulamodels.nonlinear.multistart.scan import narrow_features

X = np.linspace(0.2, 10, 40)
MODELS = {  # each with its curve, and the powers of the units of y and of x in each estimate
    "a*exp(-k*x) + c": (3 * np.exp(-X / 2) + 1, [(1, 0), (0, -1), (1, 0)]),
    "a*w^2/((x - m)^2 + w^2)": (3 / ((X - 4) ** 2 + 1), [(1, 0), (0, 1), (0, 1)]),
    "a/(1 + (e/x)^h)": (3 / (1 + (2 / X) ** 2), [(1, 0), (0, 1), (0, 0)]),
    "a*sin(w*x + p)": (3 * np.sin(2 * X + 1), [(1, 0), (0, -1), (0, 0)]),
}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(list(MODELS)), st.integers(-12, 12), st.integers(-12, 12), st.integers(0, 9))
def test_units_and_the_order_of_rows_do_not_matter(model, y_digits, x_digits, seed):
    (curve, powers), units = MODELS[model], 10.0 ** np.array([y_digits, x_digits])
    y, order = curve + np.cos(X**3) / 20, np.random.default_rng(seed).permutation(len(X))
    plain = fm.nls(f"y ~ {model}", {"x": X, "y": y})
    scaled = fm.nls(f"y ~ {model}", {"x": X[order] * units[1], "y": y[order] * units[0]})
    assert_allclose(scaled.coef, plain.coef * np.prod(units ** np.array(powers), axis=1), rtol=1e-6)


@pytest.mark.parametrize("frequency", [0.3, 2.9, 25.0])
def test_the_likeliest_frequency_is_the_signals(frequency):
    time = np.random.default_rng(0).uniform(0, 200, 200)
    values, counts = np.unique(
        likely_frequencies(time, np.sin(frequency * time)), return_counts=True
    )
    assert values[counts.argmax()] == pytest.approx(frequency, abs=0.01)


def test_narrow_features_stand_out_from_a_trend_and_noise_does_not():
    x = np.arange(100_000.0)
    y = 50 * np.sin(x / 3e4) + np.random.default_rng(0).standard_normal(len(x))
    assert len(narrow_features(x, y, 3)) == 0
    y[[20_000, 20_001, 77_777]] += [9, 9, -20]
    rows = narrow_features(x, y, 3)
    assert {20_000, 20_001, 77_777} <= set(rows)
    assert len(rows) < 100


def test_one_spike_among_many_peaks_is_not_called_a_redundancy_of_all():
    x, centres = np.arange(500.0), np.linspace(20, 480, 16).round()
    y = sum(np.exp(-(((x - m) / 4) ** 2)) for m in centres[1:]) + 1e-3 * np.sin(x**2)
    y[[19, 20, 21]] = -0.01, 1, -0.01  # no width is small enough for the first peak
    formula = "y ~ " + " + ".join(f"a{j}*exp(-((x - m{j})/w{j})^2)" for j in range(16))
    start = {
        f"{n}{j}": v for j, m in enumerate(centres) for n, v in zip("amw", (1, m, 4), strict=True)
    }
    with pytest.raises(fm.FitError, match="w0") as caught:
        fm.nls(formula, {"x": x, "y": y}, start | {"w0": 0.5}, search=False)
    assert "on any data" not in str(caught.value)
