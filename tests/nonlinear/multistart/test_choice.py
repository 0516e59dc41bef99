"""Which optimum is returned, and which others are listed. Values are from R, SciPy or algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulamodels as fm
from benchmarks.equations import fresh, verdict
from tests.support import shared

PRISM = "y ~ Bottom + (Top - Bottom)/(1 + 10^((LogIC50 - x)*HillSlope))"
FALLING = {"x": np.arange(-9.0, -3), "y": [99, 93, 68, 22, 6, 1]}
BINDING = "y ~ lo + (hi - lo)*(At + x + Kd - sqrt((At + x + Kd)^2 - 4*At*x))/(2*At)"
TITRATION = {
    "x": [0, 0.25, 0.5, 1, 1.5, 2, 3, 5, 10],
    "y": [51, 79, 104, 148, 172, 183, 189, 193, 197],
}
SHARPE = (
    "y ~ r*exp(e/8.62e-5*(1/288.15 - 1/(T + 273.15)))"
    "/(1 + exp(eh/8.62e-5*(1/(th + 273.15) - 1/(T + 273.15))))"
)
CARDINAL = (
    "y ~ m*(T - hi)*(T - lo)^2/((opt - lo)*((opt - lo)*(T - opt) - (opt - hi)*(opt + lo - 2*T)))"
)
X = np.linspace(0, 10, 60)
WIGGLE = np.cos(X**3) / 200


def assert_has(fit, rtol=1e-3, **expected):
    assert_allclose(fit.coef[list(expected)], list(expected.values()), rtol=rtol)


def test_names_put_bottom_below_top():
    fit = fm.nls(PRISM, FALLING)
    assert_has(fit, Bottom=1.334, Top=99.47, HillSlope=-0.8767)
    assert list(fit.alternatives) == [*fit.coef.index, "rss"]
    assert_allclose(
        fit.alternatives, [[99.47, 1.334, fit.coef.LogIC50, 0.8767, fit.rss]], rtol=1e-3
    )
    assert "equally well: Bottom = 99.47" in fit.summary()


@pytest.mark.parametrize("start", [{"Bottom": 90}, {"HillSlope": 1}, {"Top": 0}])
def test_a_partial_start_decides_among_twins(start):
    assert_has(fm.nls(PRISM, FALLING, start), Bottom=99.47)


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("V*x^2/(K^2 + x^2)", {"V": 10, "K": 2}),
        ("A*w^2/((x - m)^2 + w^2)", {"A": 3, "w": 0.7, "m": 4}),
        ("sqrt(r^2 - x^2)", {"r": 11}),
        (
            "A*w^2/((x - m)^2 + w^2) + B*v^2/((x - n)^2 + v^2)",
            {"A": 1, "w": 0.9, "m": 3, "B": 2, "v": 0.4, "n": 7},
        ),
        ("A*exp(-((x - m)/s)^2) + B*exp(-((x - n)/s)^2)", {"A": 1, "m": 3, "s": 1, "B": 2, "n": 7}),
        (
            "A*(exp(-((x - m)/s)^2) + exp(-((x - n)/v)^2))",
            {"A": 1, "m": 3, "s": 1, "n": 7, "v": 0.5},
        ),
        ("b + A*exp(-x/t1) + B*exp(-x/t2)", {"b": 1, "A": 2, "t1": 0.4, "B": 3, "t2": 4}),
        ("A*(f*exp(-k1*x) + (1 - f)*exp(-k2*x))", {"A": 5, "f": 0.3, "k1": 3, "k2": 0.2}),
        ("A*exp(-kslow*x) + B*exp(-kfast*x)", {"A": 5, "kslow": 0.2, "B": 3, "kfast": 3}),
        ("c + A*cos(2*pi*(x - t0)/6)", {"c": 1, "A": 2, "t0": 5}),
        ("A*sin(w*x + p)", {"A": 2, "w": 3, "p": -2.5}),
    ],
)
def test_twins_that_mean_the_same_are_put_in_order_and_get_no_line(formula, truth):
    data = pd.DataFrame({"x": X})
    data["y"] = data.eval(formula.replace("^", "**").replace("pi", str(np.pi)), resolvers=[truth])
    fit = fm.nls(f"y ~ {formula}", data.assign(y=data.y + WIGGLE))
    assert_has(fit, 0.03, **truth)
    assert "well" not in fit.summary()


def test_a_dissociation_constant_is_positive():
    fit = fm.nls(BINDING, TITRATION)
    assert_has(fit, 1e-5, Kd=0.108244)
    twin = fit.alternatives.iloc[0]
    assert (twin.Kd, twin.rss) == pytest.approx((-1.2, fit.rss), rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "1/y"},
        {"sd": 2.0},
        {"weights": fm.var_power()},
        {"loss": "huber"},
        {"weights_x": {"x": 1e4}},
    ],
)
def test_twins_follow_the_weights(options):
    fit = fm.nls(BINDING, TITRATION, **options)
    twin = fit.alternatives.drop(columns="rss").iloc[0]
    assert twin.Kd < 0 < fit.coef.Kd
    x = np.array(TITRATION["x"])
    total = twin.At + x + twin.Kd
    bound = (total - np.sqrt(total**2 - 4 * twin.At * x)) / (2 * twin.At)
    assert_allclose(twin.lo + (twin.hi - twin.lo) * bound, fit.fitted, rtol=1e-7)


@pytest.mark.parametrize("start", [None, {"e": 0.6, "eh": 4}])
def test_activation_energies_are_positive(start):
    data = {"T": np.arange(15, 50, 5), "y": [0.3, 0.4, 0.5, 0.9, 1.3, 1.2, 0.4]}
    assert_has(fm.nls(SHARPE, data, start), r=0.2367, e=0.6703, eh=3.884)


def test_groups_are_compared_on_the_same_twin():
    data = shared("fields/phage_growth.csv")
    assert_allclose(sorted(fm.nls_by(SHARPE, data, "phage").coef.e), [0.315, 0.798], atol=1e-3)
    each = SHARPE.replace("r*", "r[phage]*").replace("e/", "e[phage]/")
    each = each.replace("eh/", "eh[phage]/").replace("th ", "th[phage] ")
    assert_allclose(sorted(fm.nls(each, data).coef.filter(like="e[")), [0.315, 0.798], atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*could not be fitted")
@pytest.mark.parametrize(
    ("formula", "sense", "least"),
    [(SHARPE, "0 < e < eh and r > 0", 56), (CARDINAL, "lo < opt < hi and m > 0", 50)],
)
def test_real_thermal_curves_make_sense(formula, sense, least):
    fits = fm.nls_by(formula, shared("fields/chlorella.csv"), "curve")
    assert len(fits.coef.query(sense)) >= least


@pytest.mark.parametrize(
    ("y", "opt"),
    [
        ([0.04, 0.14, 0.19, 0.37, 0.47, 0.69, 0.64, 0.55, 0.31], 31.516),
        ([0.23, 0.56, 0.93, 1.22, 1.38, 1.41, 1.29, 0.91, 0.16], 26.957),
    ],
)
def test_an_optimal_temperature_lies_between_the_limits(y, opt):
    assert_has(fm.nls(CARDINAL, {"T": np.arange(8, 44, 4), "y": y}), 1e-4, opt=opt)


@pytest.mark.parametrize("start", [None, {"V0": 17.1}])
@pytest.mark.parametrize(("solid", "volume"), [("Ti", 17.135), ("Si149", 20.456)])
def test_an_equilibrium_volume(solid, volume, start):
    strain = "((V0/V)^(2/3) - 1)"
    formula = f"E ~ E0 + 9*V0*B/16*({strain}^3*Bp + {strain}^2*(6 - 4*(V0/V)^(2/3)))"
    data = shared("fields/equation_of_state.csv")
    assert_has(fm.nls(formula, data[data.solid == solid], start), 1e-4, V0=volume)


def test_another_curve_that_fits_about_as_well_is_shown():
    fit = fm.nls("rootl ~ c + (d - c)*exp(-(conc/e)^b)", shared("fields/ryegrass.csv"))
    assert_has(fit, 2e-3, b=-1.97)
    assert_allclose(fit.alternatives.b, [2.393], rtol=1e-3)
    assert "worse by 2.8 error variances" in fit.summary()


@pytest.mark.parametrize("start", [None, {"I0": 1, "b": 20e-6, "g": 50e-6}])
@pytest.mark.filterwarnings("ignore:.*search found a better fit")
def test_a_curve_that_swings_between_rows_is_passed_over(start):
    u = "(pi*b*sin(th)/647.1e-9)"
    formula = f"I ~ I0*(sin({u})/{u}*cos(pi*g*sin(th)/647.1e-9))^2"
    fit = fm.nls(formula, shared("fields/double_slit.csv"), start, sd="sy")
    assert_has(fit, 1e-5, b=1.48386e-5, g=5.0947e-5)


def test_a_start_that_converges_is_not_given_up_for_a_limit():
    start = {"h": 2, "k": 1, "a": 4, "b": 2}
    x, y = [6.1, 4.8, 2, -0.9, -2, -0.8, 2.1, 4.9], [1, 2.4, 3.1, 2.4, 1, -0.5, -1, -0.4]
    fit = fm.nls("~ ((x - h)/a)^2 + ((y - k)/b)^2 - 1", {"x": x, "y": y}, start)
    assert_has(fit, 1e-4, a=4.0281, b=2.0424)


def test_a_frequency_in_the_start_may_be_an_alias():
    t = np.arange(40.0)
    data = {"t": t, "y": np.sin(5.5 * t) + np.cos(t**3) / 50}
    assert_has(fm.nls("y ~ a*sin(w*t)", data), w=2 * np.pi - 5.5)
    assert_has(fm.nls("y ~ a*sin(w*t)", data, {"w": 5.5}), w=5.5)


def test_one_optimum_has_no_alternatives():
    fit = fm.nls("rate ~ Vm*conc/(K + conc)", fm.datasets.load("Puromycin"))
    assert fit.alternatives.empty
    assert list(fit.alternatives) == ["Vm", "K", "rss"]


def test_the_twin_of_a_large_table_is_exact():
    random = np.random.default_rng(0)
    x = random.uniform(-9, -4, 20_000)
    fit = fm.nls(PRISM, {"x": x, "y": 100 / (1 + 10 ** (x + 6.5)) + random.normal(0, 5, len(x))})
    bottom, top, middle, slope = fit.coef
    assert_allclose(fit.alternatives, [[top, bottom, middle, -slope, fit.rss]], rtol=1e-8)


@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
@pytest.mark.parametrize("equations", [lambda: shared("equations.json"), fresh])
def test_simulated_equations_give_the_parameters_meant(equations):
    endings = [ending[0] for each in equations() if (ending := verdict(each, seed=0))]
    assert endings.count("meant") >= 0.98 * len(endings) > 90
    assert set(endings) <= {"meant", "in alternatives"}


@pytest.mark.parametrize("minutes", [1, 60])
def test_the_sign_of_a_logarithm_decides_nothing(minutes):
    data = fm.datasets.load("Theoph").query("Subject == '1'").eval(f"t = {minutes}*Time")
    rates = "ka = exp(lka); ke = exp(lke)"
    fit = fm.nls(f"{rates}; conc ~ ka/exp(lV)/(ka - ke)*(exp(-ke*t) - exp(-ka*t))", data)
    assert fit.coef.lka > fit.coef.lke


@pytest.mark.parametrize("seed", range(4))
def test_noise_does_not_choose_the_twin_of_parameters_by_group(seed):
    data = pd.concat([pd.DataFrame(TITRATION).assign(g=g) for g in range(3)])
    data["y"] += np.random.default_rng(seed).normal(0, 1.5, len(data))
    fit = fm.nls(BINDING.replace("Kd", "Kd[g]"), data)
    assert_allclose(fit.coef.filter(like="Kd"), 0.108, atol=0.05)
