"""`nls` with missing or bad start values, and its reasons when there is no fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from benchmarks.families import FAMILIES, problem
from tests.support import decay, line, shared

PEAK = "y ~ h*exp(-(x - m)^2/(2*s^2))"
PEAK_DATA = {"x": np.arange(500, 590, 10), "y": [1, 5, 26, 66, 90, 65, 27, 6, 1]}
PEAK_RIGHT = [89.578593, 540.00384, 12.75885]
TIME = np.arange(40) / 4
WAVE_DATA = {"t": TIME, "y": 2 * np.sin(3.7 * TIME + 0.4) + 0.05 * (-1) ** np.arange(40)}


@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
def test_nist_with_no_start_and_with_rough_ones():
    random, misses = np.random.default_rng(0), 0
    for name, about in shared("nist/nonlinear.json").items():
        data, target = shared(f"nist/nonlinear/{name}.csv"), about["rss"] * (1 + 1e-6) + 1e-20
        assert fm.nls(about["formula"], data).rss <= target, name
        for _ in range(10):
            start = {n: v * 10 ** random.uniform(-1, 1) for n, v in about["certified"].items()}
            misses += fm.nls(about["formula"], data, start).rss > target
    assert misses <= 2


def test_generated_problems():
    reached = []
    for family in FAMILIES:
        for seed in range(len(family.forms)):
            formula, data, truth = problem(family, seed)
            target = fm.nls(formula, data, truth, search=False).rss
            reached.append(fm.nls(formula, data).rss <= target * (1 + 1e-6))
    assert np.mean(reached) >= 0.98


@pytest.mark.parametrize("start", [None, {"h": 90}, {"m": 1}])
def test_a_peak_far_from_zero(start):
    assert_allclose(fm.nls(PEAK, PEAK_DATA, start).coef[["h", "m", "s"]], PEAK_RIGHT, rtol=1e-6)


def test_the_search_says_when_it_beats_the_start():
    with pytest.warns(fm.FitWarning, match=r"fit from `start` ended.* m = 540\.004") as caught:
        fit = fm.nls(PEAK, PEAK_DATA, {"h": 1, "m": 1, "s": 1})
    assert caught[0].filename == __file__
    assert_allclose(fit.coef, PEAK_RIGHT, rtol=1e-6)
    with pytest.raises(fm.FitError):
        fit.update(search=False)


def test_ties_go_to_the_start():
    fit = fm.nls(PEAK, PEAK_DATA, {"h": 80, "m": 530, "s": -10}, search=True)
    assert fit.coef.s == pytest.approx(-12.75885)
    near = fm.nls("y ~ a*sin(w*t + p)", WAVE_DATA, {"a": -2, "p": 3.5})
    assert_allclose(near.coef[["a", "w", "p"]], [-2, 3.7, 0.4 + np.pi], atol=0.02)


@pytest.mark.parametrize("rows", [40, 50_000])
def test_a_wave_is_no_alias(rows):
    t = np.arange(rows) / 4
    fit = fm.nls(
        "y ~ a*sin(w*t + p)", {"t": t, "y": 2 * np.sin(3.7 * t + 0.4) + (-1) ** (4 * t) / 20}
    )
    assert_allclose(fit.coef, [2, 3.7, 0.4], atol=0.02)


def test_a_tie_that_means_something_else_is_mentioned():
    fit = fm.nls("conc ~ SSfol(Dose, Time, lKe, lKa, lCl)", fm.datasets.load("Theoph"))
    assert list(fit.coef.index) == ["lKe", "lKa", "lCl"]
    assert f"tied solution fits equally well: lKe = {fit.coef.lKa:.4g}" in fit.summary()
    exchanged = fm.nls("conc ~ SSbiexp(time, A1, lrc1, A2, lrc2)", fm.datasets.load("Indometh"))
    assert "tied" not in exchanged.summary()


def test_search_with_bounds_fixed_values_weights_and_a_transformed_response():
    options = {"fixed": {"h": 90}, "bounds": {"s": (None, 0)}, "weights": "y"}
    formula = "log(y) ~ log(h*exp(-(x - m)^2/(2*s^2)))"
    expected = fm.nls(formula, PEAK_DATA, {"m": 540, "s": -13}, search=False, **options)
    assert_allclose(fm.nls(formula, PEAK_DATA, **options).coef, expected.coef, rtol=1e-9)


@pytest.mark.parametrize("rows", [12, 5_000, 100_000])
def test_a_step_is_found_without_its_derivative(rows):
    x = np.arange(rows)
    y = np.where(x < rows // 3, 1.0, 4.0) + 0.1 * (-1) ** x
    fit = fm.nls("y ~ ifelse(x < c, a, b)", {"x": x, "y": y})
    assert rows // 3 - 1 < fit.coef.c <= rows // 3
    assert_allclose(fit.coef[["a", "b"]], [y[: rows // 3].mean(), y[rows // 3 :].mean()])
    assert fit.stderr.isna().to_dict() == {"c": True, "a": False, "b": False}


def test_a_kink_on_a_data_point():
    x = np.arange(11.0)
    y = np.abs(x - 5) - 0.5 * (x == 5)
    fit = fm.nls("y ~ a + b*abs(x - c)", {"x": x, "y": y}, {"a": 0, "b": 1, "c": 4.3}, search=False)
    assert_allclose(fit.coef, [*np.polyfit(np.abs(x - 5), y, 1)[::-1], 5], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"start": {"a": 5, "c": 1, "k": 1}, "search": False}])
def test_parameters_that_cannot_be_told_apart(options):
    with pytest.raises(fm.IdentifiabilityError, match="fixed=") as caught:
        fm.nls("y ~ a*exp(c - k*t)", decay(), **options)
    assert caught.value.parameters == ("a", "c")


def test_more_components_than_the_data_has():
    t = np.linspace(0, 5, 20)
    with pytest.raises(fm.FitError, match=r"k[12]"):
        fm.nls("y ~ a*exp(-k1*t) + b*exp(-k2*t)", {"t": t, "y": 3 * np.exp(-t)})


@pytest.mark.parametrize("formula", ["y ~ a*exp(-k*tme)", "y ~ a*exp(-k*tme) + b*z", "y ~ a*Time"])
def test_a_misspelt_column_is_offered(formula):
    with pytest.raises(fm.Error, match="Did you mean `time`"):
        fm.nls(formula, decay(z=[1, 5, 2, 3, 1, 0]).rename(columns={"t": "time"}))


@pytest.mark.parametrize("start", [None, {"V": 10, "K": 5}])
def test_parameters_that_run_off(start):
    with pytest.raises(
        fm.ConvergenceError, match=r"V and K grow without bound.* only V/K"
    ) as caught:
        fm.nls("y ~ V*x/(K + x)", line(), start)
    slope = line().y @ line().x / (line().x @ line().x)
    assert pytest.approx(slope, rel=1e-4) == caught.value.fit.coef.V / caught.value.fit.coef.K


def test_a_negative_constant_that_the_data_supports_is_returned():
    x = np.arange(1.0, 9)
    fit = fm.nls("y ~ V*x/(K + x)", {"x": x, "y": -5 * x / (x - 12) + 0.02 * (-1) ** x})
    assert_allclose(fit.coef, [-5, -12], rtol=0.02)


@pytest.mark.parametrize("start", [None, {"a": 10, "k": 0.5}])
def test_overflow_suggests_centring(start):
    with pytest.raises(fm.ConvergenceError, match=r"`a` overflows.*\(t - 2015\)"):
        fm.nls("y ~ a*exp(-k*t)", decay(t=np.arange(2015, 2021)), start)


@pytest.mark.parametrize(
    ("formula", "y", "message"),
    [
        ("a/(1 + exp((m - t)/s))", [0, 0, 0, 1, 1, 1], "s shrinks to zero"),
        ("a + b*exp(-k*t)", [5, 0.9, 1.1, 0.9, 1.05, 0.95], "k grows.*only a and b are determined"),
        ("a*exp(-k*t) + c", 5.0, "nothing of `k`"),
        ("a*exp(-k*t)", decay().y * 1e-200, "other units"),
        ("a + b*log(-t^2 - c^2)", 1.0, r"`log\(-t\^2 - c\^2\)` is undefined"),
    ],
)
def test_other_reasons(formula, y, message):
    with pytest.raises(fm.Error, match=message):
        fm.nls(f"y ~ {formula}", decay(y=y))


def test_a_term_that_is_undefined_whatever_the_parameters():
    with pytest.raises(fm.DataError, match=r"`log\(t - 1\)` is undefined.* rows 0 and 1"):
        fm.nls("y ~ a + b*log(t - 1)", decay())
