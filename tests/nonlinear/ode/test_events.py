"""Doses, measured inputs and switches, against closed forms and SciPy's quadrature."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import formulamodels as fm

DOSED = "A' = -k*A; A(0) = 0; A += dose; y ~ A/V"
TIMES = np.linspace(0.35, 20, 24)


def noisy(values, sd=0.01):
    return np.random.default_rng(0).normal(values, sd)


def after_doses(times, doses, k):
    return sum(np.where(times > at, size * np.exp(-k * (times - at)), 0) for at, size in doses)


@pytest.fixture(scope="module")
def dosed():
    """Doses in rows of their own, at the times of observations too, and twice at one time."""
    plans = {"a": [(0, 10), (4, 5), (4, 2)], "b": [(1.5, 20), (8, 20)], "c": [(0, 8), (30, 8)]}
    times, parts = np.arange(13.0), []
    for name, doses in plans.items():
        parts.append(pd.DataFrame(doses, columns=["t", "dose"]).assign(id=name))
        parts.append(
            pd.DataFrame({"t": times, "y": after_doses(times, doses, 0.3) / 2, "id": name})
        )
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


def test_a_dose_comes_after_the_observations_at_its_time(dosed):
    fit = fm.nls(DOSED, dosed, time="t", experiment="id")
    assert_allclose(fit.coef, [0.3, 2], 1e-6)
    assert fit.nobs == 39
    assert "dose" in str(fit.summary()).splitlines()[1]
    assert "missingness" not in str(fit.summary())
    gappy = dosed.assign(y=dosed.y.where(dosed.t != 11))
    assert "(3 observations deleted" in str(fit.update(data=gappy).summary())


@pytest.mark.parametrize("subset", ["t > 4", "y > 0.5", "id != 'b'"])
def test_leaving_out_observations_undoes_no_dose(dosed, subset):
    assert_allclose(
        fm.nls(DOSED, dosed, time="t", experiment="id", subset=subset).coef, [0.3, 2], 1e-6
    )


@pytest.mark.parametrize("subset", ["id == 'a'", "id == 'b'"])
def test_a_subset_can_choose_the_one_experiment(dosed, subset):
    assert_allclose(fm.nls(DOSED, dosed, time="t", subset=subset).coef, [0.3, 2], 1e-6)


@pytest.mark.parametrize("subset", [None, "t > 2", "y > 0.1"])
def test_nls_by_reads_each_groups_doses(dosed, subset):
    assert_allclose(
        fm.nls_by(DOSED, dosed, "id", time="t", subset=subset).coef, [[0.3, 2]] * 3, 1e-6
    )


def test_a_pickled_fit_needs_its_table_to_fit_again(dosed):
    fit = pickle.loads(pickle.dumps(fm.nls(DOSED, dosed, time="t", experiment="id")))
    with pytest.raises(fm.FormulaError, match="Pass the table again, as `data=`"):
        fit.update()
    assert_allclose(fit.update(data=dosed).coef, [0.3, 2], 1e-6)
    groups = pickle.loads(pickle.dumps(fm.nls_by(DOSED, dosed, "id", time="t")))
    assert_allclose(groups["b"].predict({"t": [2.5]}), 10 * np.exp(-0.3), 1e-5)


def test_new_rows_have_their_own_doses_or_else_those_of_their_experiment(dosed):
    fit, t = fm.nls(DOSED, dosed, time="t", experiment="id"), np.array([2.0, 7, 9, 40])
    expected = after_doses(t, [(2, 3), (9, 1)], 0.3) / 2
    assert_allclose(fit.predict({"t": t, "dose": [3, np.nan, 1, np.nan]}), expected, 1e-5)
    expected = after_doses(t, [(0, 8), (30, 8)], 0.3) / 2
    assert_allclose(fit.predict({"t": t, "id": ["c"] * 4}), expected, 1e-5)
    with pytest.raises(fm.DataError, match="no experiment where `id` is z"):
        fit.predict({"t": [1], "id": ["z"]})


def test_doses_by_route_with_a_parameter_and_a_covariate_in_the_first_row():
    table = pd.DataFrame({"t": TIMES, "y": noisy(3 * after_doses(TIMES, [(0, 1), (6, 0.6)], 0.2))})
    doses = {"t": [0, 6], "amt": [1, 1], "route": ["iv", "oral"], "wt": [6, np.nan]}
    system = 'A\' = -k*A; A(0) = 0*wt; A += wt*amt*ifelse(route == "oral", F, 1); y ~ A/V'
    ours = fm.nls(system, pd.concat([pd.DataFrame(doses), table]), time="t")
    closed = fm.nls("y ~ 6*(exp(-k*t) + F*(t > 6)*exp(-k*(t - 6)))/V", table, ours.coef)
    assert_allclose(ours.tidy().iloc[:, 1:3], closed.tidy().iloc[:, 1:3], 1e-5)


@pytest.mark.parametrize(
    ("rate", "closed", "truth"),
    [
        ("r*(t < 5)", "r/k*(exp(-k*pmax(t - 5, 0)) - exp(-k*t))", {}),
        ("ifelse(t > lag, r, 0)", "r/k*(1 - exp(-k*pmax(t - lag, 0)))", {"lag": 3.3}),
        ("r*(2*t < end)", "r/k*(exp(-k*pmax(t - end/2, 0)) - exp(-k*t))", {"end": 13.0}),
        ("r*(t > 7.01 & t < 7.02)*100",
         "100*r/k*(exp(-k*pmax(t - 7.02, 0)) - exp(-k*pmax(t - 7.01, 0)))", {}),
        ("r*pmax(t - lag, 0)/9",
         "r/k/9*(pmax(t - lag, 0) - (1 - exp(-k*pmax(t - lag, 0)))/k)", {"lag": 5.1}),
    ],
)  # fmt: skip
def test_a_switch_gives_the_closed_forms_standard_errors(rate, closed, truth):
    truth = {"r": 2.0, "k": 0.4, **truth}
    mean = eval(closed, {"exp": np.exp, "pmax": np.maximum, "t": TIMES, **truth})
    table = {"t": TIMES, "y": noisy(mean)}
    ours = fm.nls(f"A' = {rate} - k*A; A(0) = 0; y ~ A", table, time="t")
    expected = fm.nls(f"y ~ {closed}", table, truth, search=False)
    assert_allclose(ours.coef[list(truth)], expected.coef, 1e-5)
    assert_allclose(ours.stderr[list(truth)], expected.stderr, 1e-4)


KNOTS, LEVELS = np.array([0, 1.5, 4, 4.2, 11, 15]), np.array([1.0, 6, 2, 9, 0, 3])


@pytest.mark.parametrize(
    ("rate", "function", "jumps"),
    [
        ("linear(u)", lambda s: np.interp(s, KNOTS, LEVELS), KNOTS),
        ("previous(u)", lambda s: LEVELS[np.searchsorted(KNOTS, s) - 1], KNOTS),
        ("(linear(u) > 4)", lambda s: np.interp(s, KNOTS, LEVELS) > 4,
         [0.9, 2.75, 4 + 2 / 35, 4.2 + 34 / 9]),
        ("(t %% 6 < 0.1)", lambda s: s % 6 < 0.1, [0.1, 6, 6.1, 12, 12.1, 18, 18.1]),
        ("(t %% 7)", lambda s: s % 7, [7, 14]),
        ("floor(t/7)", lambda s: s // 7, [7, 14]),
        ("(sin(t) > 0)", lambda s: np.sin(s) > 0, np.pi * np.arange(1, 7)),
        ("dnorm(t, 9.3, 0.05)", lambda s: np.exp(-200 * (s - 9.3) ** 2) / np.sqrt(np.pi / 200),
         [9, 9.3, 9.6]),
    ],
)  # fmt: skip
def test_inputs_and_staircases_match_quadrature(rate, function, jumps):
    def exact(t):
        inner = [jump for jump in jumps if 0 < jump < t] or None
        return integrate.quad(lambda s: 2 * function(s) * np.exp(0.4 * (s - t)), 0, t, points=inner)

    table = pd.DataFrame({"t": TIMES[::3], "y": [exact(t)[0] for t in TIMES[::3]]})
    table = pd.concat([table, pd.DataFrame({"t": KNOTS, "u": LEVELS})], ignore_index=True)
    fit = fm.nls(f"A' = r*{rate} - k*A; A(0) = 0; y ~ A", table, time="t")
    assert_allclose(fit.coef, [2, 0.4], 1e-6)
    assert_allclose(fit.predict({"t": [5.0, 19.0]}), [exact(5)[0], exact(19)[0]], 1e-6, 1e-12)


def test_each_experiment_may_begin_at_its_own_time():
    table = pd.DataFrame({"id": np.repeat([1, 2], 24), "born": np.repeat([-3, 2000.5], 24)})
    table = table.assign(t=table.born + np.tile(TIMES, 2), y=np.tile(4 * np.exp(-TIMES / 5), 2))
    fit = fm.nls("A' = -k*A; A(born) = a; y ~ A", table, time="t", experiment="id")
    assert_allclose(fit.coef, [0.2, 4], 1e-6)


def test_a_narrow_pulse_between_distant_observations_is_not_stepped_over():
    t = np.array([1.0, 2, 900, 1000, 1100])
    table = {"t": t, "y": 5 + 3 * (t > 437.3)}
    formula = "A' = r*exp(-((t - 437.3)/0.01)^2)/0.01/sqrt(pi); A(0) = a; y ~ A"
    assert_allclose(fm.nls(formula, table, time="t").coef, [3, 5], 1e-6)


@pytest.mark.parametrize("pulse", ["(t %% 1 > 0.5 & t %% 1 < 0.501)", "(sin(2*pi*t) > 0)/500"])
def test_thousands_of_pulses_are_all_found(pulse):
    fit = fm.nls(
        f"A' = r*{pulse}; A(0) = 0; y ~ A", {"t": [1, 2], "y": [1, 2]}, {"r": 900}, time="t"
    )
    assert_allclose(fit.predict({"t": [3, 5000]}), [3, 5000], 1e-6)


def test_the_initial_time_and_values_may_be_summaries():
    table = {"t": TIMES + 50, "y": 4 * np.exp((TIMES[0] - TIMES) / 5)}
    assert_allclose(fm.nls("A' = -k*A; A(min(t)) = max(y); y ~ A", table, time="t").coef, 0.2, 1e-6)
