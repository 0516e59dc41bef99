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


def test_an_optimum_past_infinity_is_owned_up_to():
    with pytest.raises(fm.ConvergenceError, match=r"^The data do not level off.* at K = -"):
        fm.nls("y ~ V*x/(K + x)", line())
    assert fm.nls("y ~ V*x/(K + x)", line(), {"V": -900, "K": -400}).coef.K < -6


def test_a_vague_negative_scale_is_an_optimum_like_any_other():
    oxygen = fm.datasets.load("BOD")
    by_rate = fm.nls("demand ~ c + A*(exp(r*Time) - 1)", oxygen, {"c": 0, "A": -20, "r": -0.5})
    by_scale = fm.nls("demand ~ c + A*(exp(Time/n) - 1)", oxygen)
    assert by_scale.coef.n == pytest.approx(1 / by_rate.coef.r)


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
        ("a + b*exp(k*t)", [5, 0.9, 1.1, 0.9, 1.05, 0.95], "k tends to minus infinity"),
        ("a + b*exp(-k*t)", [5, 0.9, 1.1, 0.9, 1.05, 0.95], "k grows.*only a and b are determined"),
        ("a*(exp(-h*t) - exp(-g*t))", [0, 2, 3, 2.4, 1.3, 0.6], "a grows .* h and g meet"),
        ("a*(1 - exp(-g*t))*exp(-h*t)", [0, 2, 3, 2.4, 1.3, 0.6], "a grows .* g shrinks to zero"),
        ("a*(t + 1 - c)^2.5", [0, 0, 0, 0, 1, 6], "up to c = 1, past which the model is undefined"),
        ("a + b*pmin(t, c)", [0, 1, 3, 6, 10, 15], "nothing of `c`.* no break"),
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


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a*exp(-k*t) + c", {"start": {"a": 1, "k": 300, "c": 0}, "search": False}, "fit better"),
        ("a*exp(-k*t) + c", {"bounds": {"a": (None, 0), "k": (0, None)}}, "holds `a` at 0.* `k`"),
        ("a*exp(-k*t) - sqrt(c)", {"bounds": {"c": (0, None)}}, "`c` nears its bound"),
        ("a*year^k", {}, r"write \(year/2015\)"),
        ("a + b*log(-t^2 - c^2)", {}, "wherever the search looked"),
    ],
)
def test_reasons_that_lie_in_the_call(formula, options, message):
    with pytest.raises(fm.FitError, match=message):
        fm.nls(f"y ~ {formula}", decay(y=decay().y + 1, year=np.arange(2015, 2021)), **options)


def test_a_ratio_of_one_is_no_difference():
    with pytest.raises(fm.ConvergenceError, match=r"only V/K is determined \(1\)"):
        fm.nls("y ~ V*x/(K + x)", line().assign(y=line().x))


def test_a_dose_that_is_zero_in_nearly_all_rows():
    random, u = np.random.default_rng(0), np.zeros(5000)
    x, u[[7, 1200, 3001, 4444]] = random.uniform(0, 10, 5000), [1, 2, 4, 8]
    y = 5 * x / (2 + x) + 3 * u / (1 + u) + random.normal(0, 0.01, 5000)
    fit = fm.nls("y ~ V*x/(K + x) + a*u/(b + u)", {"x": x, "u": u, "y": y})
    assert_allclose(fit.coef, [5, 2, 3, 1], rtol=0.05)


def test_a_bend_that_only_many_rows_show():
    random = np.random.default_rng(6)
    x = random.uniform(0, 10, 50_000)
    data = {"x": x, "y": 30 * x / (30 + x) + random.normal(0, 5, len(x))}
    expected = fm.nls("y ~ V*x/(K + x)", data, {"V": 30, "K": 30}, search=False)
    assert_allclose(fm.nls("y ~ V*x/(K + x)", data).coef, expected.coef, rtol=1e-6)


def test_a_zero_dose_is_not_blamed_for_a_bad_start():
    with pytest.raises(fm.ConvergenceError, match="at the start"):
        fm.nls("y ~ a*exp(b*log(t))", decay(), {"a": 1, "b": -1}, search=False)


def spectrum(centres, width, rows, sign=1):
    """A formula for peaks on a level, data from it, and the true values."""
    random, x = np.random.default_rng(0), np.linspace(0, 100, rows)
    y, terms, truth = 1 + 0.03 * random.standard_normal(rows), ["c"], {"c": 1}
    for j, centre in enumerate(centres):
        height, own = sign * random.uniform(1, 4), width * random.uniform(0.7, 1.3)
        y += height * np.exp(-(((x - centre) / own) ** 2))
        terms.append(f"h{j}*exp(-((x - m{j})/s{j})^2)")
        truth |= {f"h{j}": height, f"m{j}": centre, f"s{j}": own}
    return "y ~ " + " + ".join(terms), {"x": x, "y": y}, truth


@pytest.mark.parametrize(
    "case",
    [
        (np.arange(5, 100, 10), 3.5, 300),
        (np.arange(10, 100, 20), 6, 150, -1),
        ([37], 0.001, 300_000),
    ],
    ids=["ten that overlap", "five dips", "one that thinned rows miss"],
)
def test_peaks(case):
    formula, data, truth = spectrum(*case)
    expected = fm.nls(formula, data, truth, search=False).coef
    assert_allclose(fm.nls(formula, data).coef[expected.index], expected, rtol=1e-6)


def test_a_rectified_wave_has_half_the_frequency_that_shows():
    t = np.arange(300.0)
    y = 3 * np.abs(np.sin(np.pi * (t - 2) / 11)) + np.random.default_rng(0).normal(0, 0.5, 300)
    fit = fm.nls("y ~ a*abs(sin(pi*(t - t0)/period))", {"t": t, "y": y})
    assert fit.coef.period == pytest.approx(11, rel=0.01)


def test_too_many_parameters_to_search_for():
    t, rates = np.arange(400) / 4, {f"w{j}": 0.15 * (j + 1) for j in range(70)}
    formula = "y ~ " + " + ".join(f"a{name}*sin({name}*t)" for name in rates)
    data = {"t": t, "y": sum(np.sin(rate * t) for rate in rates.values()) + np.cos(t**2) / 100}
    with pytest.raises(fm.FormulaError, match=r"up to 64 nonlinear.* Give `w0`"):
        fm.nls(formula, data)
    assert_allclose(fm.nls(formula, data, rates).coef[list(rates)], list(rates.values()), rtol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_groups_may_share_either_plateau(sign):
    x, group = np.tile(np.linspace(-4, 4, 12), 3), np.repeat([0, 1, 2], 12)
    own = np.array([4.0, 6.0, 9.0])
    y = sign * (20 - own[group] / (1 + np.exp(1.5 * (x - group + 1)))) + np.cos(x**2 + group) / 50
    formula = "y ~ c + (d[g] - c)/(1 + exp(b*(x - m[g])))"
    for mirror in (1, -1):
        fit = fm.nls(formula, {"x": mirror * x, "y": y, "g": group})
        assert_allclose(fit.coef[["c", "b"]], [20 * sign, 1.5 * mirror], rtol=0.03)


@pytest.mark.parametrize("start", [None, {"a": 25, "b": 5, "c": -5, "d": -1}])
def test_large_residuals(start):
    """Brown and Dennis's function, whose minimum Moré, Garbow and Hillstrom (1981) give."""
    formula = "~ (a + t*b - exp(t))^2 + (c + d*sin(t) - cos(t))^2"
    assert fm.nls(formula, {"t": np.arange(1, 21) / 5}, start).rss == pytest.approx(85822.2)


def test_an_optimum_where_two_parameters_are_equal():
    with pytest.raises(fm.IdentifiabilityError, match=r"`a` and `b` apart"):
        fm.nls("2 + 2*i ~ exp(i*a) + exp(i*b)", {"i": np.arange(1, 11)})


def test_a_pole_among_the_rows_casts_doubt():
    about, data = shared("nist/nonlinear.json")["Thurber"], shared("nist/nonlinear/Thurber.csv")
    start = dict(
        zip(about["certified"], [363.3, 1940, 2039, 200.1, 0.4674, 0.8139, 0.3691], strict=True)
    )
    with pytest.warns(fm.FitWarning, match="sum of squares of 7682"):
        assert fm.nls(about["formula"], data, start).rss == pytest.approx(about["rss"])
