"""Profile intervals, the bootstrap and inverse prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import formulamodels as fm
from tests.support import decay, line, reference

R = reference("inference")
DECAY, MICHAELIS = "y ~ a*exp(-k*t)", "v ~ V*x/(K + x)"
FITS = {
    "michaelis": ("rate ~ Vm*conc/(K + conc)", "Puromycin", 'state == "treated"'),
    "dnase": ("density ~ SSlogis(log(conc), Asym, xmid, scal)", "DNase", "Run == 1"),
    "wtloss": ("Weight ~ b0 + b1*2^(-Days/th)", "wtloss", None),
}


def fitted(name):
    formula, data, subset = FITS[name]
    return fm.nls(formula, fm.datasets.load(data), subset=subset)


@pytest.mark.parametrize("name", FITS)
def test_profiles_agree_with_r(name):
    assert_allclose(fitted(name).confint(), R["profiles"][name], rtol=1e-4)


def test_the_profile_of_a_linear_model_is_walds():
    assert_allclose(fm.nls("y ~ a + b*x", line()).confint(0.9), fm.lm("y ~ x", line()).confint(0.9))


def test_profiles_that_r_gives_up_on():
    wide = fm.nls(MICHAELIS, {"x": range(1, 7), "v": [1.1, 2.0, 2.8, 3.9, 4.4, 5.3]})
    assert_allclose(wide.confint().loc["K"], [11.83199, 319.1236], rtol=1e-6)
    unclosed = wide.update(data={"x": range(1, 7), "v": [1.3, 1.8, 3.2, 3.6, 5.1, 5.4]})
    ends = unclosed.confint()
    assert (ends.upper == np.inf).all()
    held = unclosed.update(fixed={"K": ends.lower.K})
    assert (held.rss - unclosed.rss) / unclosed.sigma**2 == pytest.approx(stats.f.ppf(0.95, 1, 4))
    assert unclosed.update(bounds={"K": (0, 500)}).confint().upper.K == 500


def test_the_profile_of_a_parameter_at_its_bound():
    fit = fm.nls(DECAY, decay(), bounds={"k": (0.52, None)}, sd=0.1)
    lower, upper = fit.confint().loc["k"]
    assert lower == 0.52
    assert fit.update(fixed={"k": upper}).rss - fit.rss == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_profiling_says_when_it_finds_a_better_fit():
    x = np.arange(30.0)
    y = np.exp(-((x - 10) ** 2) / 8) + 1.15 * np.exp(-((x - 18) ** 2) / 8)
    fit = fm.nls("y ~ h*exp(-(x - m)^2/8)", {"x": x, "y": y}, {"h": 1, "m": 10}, search=False)
    with pytest.warns(fm.FitWarning, match="found a better fit"):
        fit.confint(1 - 1e-7)


def test_derive_agrees_with_car():
    row = fitted("wtloss").derive("-th*log2((90 - b0)/b1)").iloc[0]
    assert_allclose([row.estimate, row.std_error], R["delta"], rtol=1e-5)


@pytest.mark.parametrize("kind", ["residual", "case", "wild"])
def test_linear_and_nonlinear_bootstraps_draw_alike(kind):
    cars = fm.datasets.load("cars")
    fits = [
        fm.lm("dist ~ speed", cars, weights="1/speed"),
        fm.nls("dist ~ a + b*speed", cars, weights="1/speed"),
    ]
    linear, nonlinear = (fit.bootstrap(1000, kind, seed=3) for fit in fits)
    assert_allclose(linear, nonlinear, rtol=1e-8)
    expected = fits[0] if kind == "residual" else fits[0].with_vcov("HC1")
    assert_allclose(linear.std(), expected.stderr, rtol=0.1)


def test_the_seed_alone_decides_the_draws(monkeypatch):
    fit, draws = fitted("wtloss"), []
    for threads in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        draws.append(fit.bootstrap())
    assert draws[0].equals(draws[1])
    assert not draws[0].equals(fit.bootstrap(seed=1))
    assert_allclose(fit.confint(method="bootstrap"), fit.confint(), rtol=0.01)


def test_failed_refits_are_counted():
    with pytest.warns(fm.FitWarning, match="bootstrap refits failed") as caught:
        draws = fm.nls(DECAY, decay().head(3)).bootstrap(270, "case")
    assert str(caught[0].message).startswith(f"{draws.a.isna().sum()} of 270")
    assert 15 < draws.a.isna().sum() < 45  # one draw in nine repeats a single row


def test_inverse_prediction_of_a_line_has_fiellers_interval():
    fit, data = fm.lm("y ~ x", line()), line()
    row = fit.inverse_predict(8.0, "x", replicates=2).iloc[0]
    slope, sxx, shift = 2.02, 17.5, 8 - data.y.mean()
    spread = fit.sigma**2 * (1 / 2 + 1 / 6 + (shift / slope) ** 2 / sxx)
    assert_allclose([row.estimate, row.std_error], [8.02 / slope, np.sqrt(spread) / slope])
    limit = (stats.t.ppf(0.975, 4) * fit.sigma) ** 2
    roots = np.roots(
        [slope**2 - limit / sxx, -2 * slope * shift, shift**2 - limit * (1 / 2 + 1 / 6)]
    )
    assert_allclose([row.lower, row.upper], 3.5 + np.sort(roots))


def test_inverse_prediction_of_a_curve():
    fit = fitted("michaelis")
    (top, half), readings = fit.coef, pd.Series([100, 30, 205, 250, np.nan], list("abcde"))
    table = fit.inverse_predict(readings, "conc")
    assert_allclose(table.estimate[:3], (half * readings / (top - readings))[:3], rtol=1e-9)
    assert table.loc[["d", "e"], :"upper"].isna().all(axis=None)
    assert table.upper["c"] == np.inf
    band = fit.predict({"conc": table[["lower", "upper"]].loc["a"].to_numpy()}, "prediction")
    assert_allclose([band.upper[0], band.lower[1]], 100)


def test_inverse_prediction_with_a_transformed_response_and_other_columns():
    fit = fm.lm("log(y) ~ x + g", line())
    x = fit.inverse_predict(5, "x", at={"g": "b"}).estimate.item()
    assert fit.predict({"x": x, "g": "b"}).item() == pytest.approx(np.log(5))
    with pytest.raises(fm.DataError, match="other columns a value"):
        fit.inverse_predict(5, "x")


def test_a_reading_that_the_curve_gives_twice():
    with pytest.raises(fm.FitError, match="twice"):
        fm.lm("y ~ poly(x, 2)", line(y=[1, 4, 6, 6.2, 4, 1])).inverse_predict(3, "x")


def test_a_reading_supplies_the_weight_that_depends_on_it():
    fit, readings = fm.lm("y ~ x", line(), weights="1/y^2"), np.array([4.0, 8.0])
    pd.testing.assert_frame_equal(
        fit.inverse_predict(readings), fit.inverse_predict(readings, weights=readings**-2)
    )
    with pytest.raises(fm.DataError, match="`z`, which the fit does not use"):
        fit.inverse_predict(readings, at={"z": 1})


@pytest.mark.parametrize("seed", range(12))
def test_a_profile_takes_other_parameters_off_their_bounds(seed):
    random = np.random.default_rng(seed)
    x = random.normal(1, 0.5, (12, 4))
    y = x @ [1, 0.2, -0.1, 0.4] + random.normal(0, 0.3, 12)
    data = pd.DataFrame(x, columns=list("tuvw")).assign(y=y)
    fit = fm.nls("y ~ a*t + b*u + c*v + d*w", data, bounds=dict.fromkeys("bcd", (0, 0.5)))
    for end in fit.confint().loc["a"]:
        rss = 2 * optimize.lsq_linear(x[:, 1:], y - end * x[:, 0], (0, 0.5), method="bvls").cost
        assert np.sqrt(8 * (rss / fit.rss - 1)) == pytest.approx(stats.t.ppf(0.975, 8), rel=1e-6)


def test_a_curve_that_may_be_a_step_has_no_greatest_steepness():
    data = {
        "x": np.linspace(0.5, 10, 9),
        "y": [0.07, 0.02, 2.14, 2.47, 2.11, 3.44, 3.15, 2.59, 3.28],
    }
    assert fm.nls("y ~ t/(1 + (e/x)^h)", data).confint().upper["h"] == np.inf


def test_groups_that_share_nothing_have_the_profiles_of_the_whole_fit():
    data, formula = fm.datasets.load("Puromycin"), "rate ~ Vm[state]*conc/(K[state] + conc)"
    fit = fm.nls(formula, data)
    for name, ends in fit.confint().iterrows():
        for end in ends:
            rise = fm.nls(formula, data, fixed={name: end}).rss / fit.rss - 1
            assert np.sqrt(19 * rise) == pytest.approx(stats.t.ppf(0.975, 19), rel=1e-6)


def test_one_sd_for_all_rows_serves_new_rows_too():
    fit, new = fm.lm("y ~ x", line(), sd=2.0), {"x": [7]}
    assert_allclose(fit.predict(new, "prediction"), fit.predict(new, "prediction", sd=2.0))


@pytest.mark.parametrize("sign", [1, -1])
def test_readings_are_placed_against_the_standards(sign):
    fit = fm.nls("y ~ V*x/(K + x)", line(y=sign * np.array([3.4, 5, 6, 6.6, 7.2, 7.5])))
    edges = fit.predict({"x": [1, 6]}).tolist()
    table = fit.inverse_predict([sign, *edges, 5 * sign, 8 * sign, 50 * sign])
    assert table.range.tolist() == ["below", "within", "within", "within", "above", "above"]
    assert fm.lm("log(y) ~ x", line()).inverse_predict([-1, 0]).range.tolist() == ["below"] * 2


@pytest.mark.parametrize("argument", ["replicates", "weights", "sd"])
def test_values_for_each_reading_are_matched_by_index(argument):
    fit, readings = fm.lm("y ~ x", line()), pd.Series({"a": 4.0, "b": 9.0})
    table = fit.inverse_predict(readings, **{argument: pd.Series({"b": 5, "a": 2})})
    alone = [fit.inverse_predict(y, **{argument: n}).lower.item() for y, n in [(4, 2), (9, 5)]]
    assert_allclose(table.lower, alone)
    with pytest.raises(fm.DataError, match="matched"):
        fit.inverse_predict(readings, **{argument: pd.Series({"c": 5, "a": 2})})


def test_a_standard_error_is_carried_through_the_back_transform():
    fit = fm.lm("log(y) ~ x", line())
    plain, back = fit.predict(se=True), fit.predict(se=True, back_transform="median")
    assert_allclose(back.std_error, back.fit * plain.std_error)
    assert list(fit.predict(interval="prediction", se=True)) == [
        "fit",
        "std_error",
        "lower",
        "upper",
    ]


def test_tidy_has_the_default_intervals():
    fit = fitted("michaelis")
    assert_allclose(fit.tidy(level=0.9)[["lower", "upper"]], fit.confint(0.9))
