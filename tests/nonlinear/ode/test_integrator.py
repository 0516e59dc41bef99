"""The integrator and its sensitivities, against matrix exponentials and SciPy's solvers."""

import _thread
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg

import formulamodels as fm
from formulamodels.nonlinear.ode import residuals
from tests.support import shared


def evaluated(formula, times, values):
    """The model and its derivatives at some values, with no fit."""
    table = {"t": times, "y": np.zeros(len(times))}
    try:
        fit = fm.nls(formula, table, values, time="t", search=False, max_iter=1)
    except fm.ConvergenceError as error:
        fit = error.fit
    return fit._objective().evaluate(np.array([*values.values()], float), 1 + len(values))


@pytest.mark.parametrize("seed", range(12))
def test_random_compartments_with_rates_up_to_a_million_apart(seed):
    random = np.random.default_rng(seed)
    size, times = int(random.integers(2, 6)), random.permutation(np.geomspace(0.01, 20, 9))
    flows = 10 ** random.uniform(-1, seed / 2, (size, size))
    fixed, scaled = flows - np.diag(flows.sum(axis=0) + 0.1), np.diag(-np.arange(1.0, size + 1))
    lines = [
        f"x{i}' = k*{scaled[i, i]}*x{i} + " + " + ".join(f"{a}*x{j}" for j, a in enumerate(row))
        for i, row in enumerate(fixed)
    ]
    lines += [f"x{i}(0) = {0 if i else 'a'}" for i in range(size)]
    ours = evaluated("\n".join([*lines, f"y ~ x{size - 1}"]), times, {"a": 2, "k": 0.05})
    pairs = [linalg.expm_frechet((fixed + 0.05 * scaled) * t, scaled * t) for t in times]
    value, slope = np.array(pairs)[:, :, -1, 0].T
    assert_allclose(ours, [2 * value, value, 2 * slope], 2e-6)


def test_robertsons_stiff_reactions():
    def slopes(_, x, k=0.04):
        fast, slow = 3e7 * x[1] ** 2, k * x[0] - 1e4 * x[1] * x[2]
        return [-slow, slow - fast, fast]

    def solved(k):
        options = {"t_eval": times, "args": (k,), "rtol": 1e-11, "atol": 1e-18}
        return integrate.solve_ivp(slopes, (0, 1e6), [1, 0, 0], "LSODA", **options).y[1]

    times = np.geomspace(1e-4, 1e6, 11)
    formula = """slow = k*A - 1e4*B*C; A' = -slow; B' = slow - 3e7*B^2; C' = 3e7*B^2
        A(0) = 1; B(0) = 0; C(0) = 0; y ~ B"""
    value, slope = evaluated(formula, times, {"k": 0.04})
    assert_allclose(value, solved(0.04), 1e-6)
    assert_allclose(slope, (solved(0.04001) - solved(0.03999)) / 2e-5, 1e-4, 1e-11)


@pytest.mark.parametrize("other", [1e-20, 1, 1e20])
def test_a_state_is_as_accurate_beside_one_in_other_units(other):
    formula = f"x' = v; v' = -w^2*x; u' = -u; x(0) = 1; v(0) = 0; u(0) = {other}; y ~ x"
    times = np.array([3.0, 9])
    assert_allclose(
        evaluated(formula, times, {"w": 1}), [np.cos(times), -times * np.sin(times)], 1e-6
    )


def test_a_long_chain_that_starts_from_zero():
    chain = [f"x{j}' = k*(x{j - 1} - x{j}); x{j}(0) = 0" for j in range(1, 21)]
    formula, times = (
        ";".join(["x0' = -k*x0; x0(0) = 1", *chain, "y ~ x20"]),
        np.array([5.0, 10, 30]),
    )
    exact = (2 * times) ** 20 * np.exp(-2 * times) / np.prod(np.arange(1.0, 21))
    assert_allclose(evaluated(formula, times, {"k": 2}), [exact, exact * (10 - times)], 1e-6, 1e-8)


def test_a_power_of_a_state_that_dies_away_stays_defined():
    formula = "C' = -3*C; R' = C^n; C(0) = 1; R(0) = 0; y ~ R"
    assert_allclose(evaluated(formula, np.array([1e4]), {"n": 1.5}).ravel(), [2 / 9, -4 / 27], 1e-6)


def test_a_tank_that_runs_dry_stays_empty():
    times = np.array([2.0, 5, 7, 40])
    root = np.maximum(3 - times / 2, 0)
    ours = evaluated("h' = -k*sqrt(h); h(0) = 9; y ~ h", times, {"k": 1})
    assert_allclose(ours, [root**2, -times * root], 1e-6, 1e-5)


def test_pauses_do_not_change_the_result(monkeypatch):
    table = pd.DataFrame({"t": [0.5, 1, 2, 4, 8], "y": [6.2, 3.6, 1.4, 0.2, 0.01]})
    whole = fm.nls("A' = -k*A; A(0) = a; y ~ A", table, time="t")
    monkeypatch.setattr(residuals, "_BETWEEN_PAUSES", 100)
    assert_allclose(whole.update(start=whole.coef * 1.2).coef, whole.coef, 1e-6)


def test_ctrl_c_stops_a_long_integration(request):
    # A process that was started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    table = pd.DataFrame({"t": 1e4, "y": 1.0, "run": np.arange(5000)})
    formula = "x' = v; v' = -w*x; x(0) = 1; v(0) = 0; y ~ x"
    evaluated(formula, np.ones(1), {"w": 1})
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fm.nls(formula, table, {"w": 1}, time="t", experiment="run")


PUBLISHED = """pinene gasoil marine oilshale lynx_hare flu_school focus_c focus_d theoph phenobarb
    glucose monod boehm sneyd fujita""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_problems(name):
    problem, table = shared("ode.json")[name], shared(f"ode/{name}.csv")
    options = {key: problem.get(key) for key in ("time", "experiment", "bounds")}
    for start in [problem["start"]] + [None] * (name not in ("sneyd", "fujita")):
        fit = fm.nls(problem["formula"], table, start, pooled=True, **options)
        assert_allclose(fit.rss, problem["best_rss"], 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_signs_of_an_oscillating_system(seed):
    a, b, c, d = truth = [1.1, -0.1, -0.8, 0.02]
    t = np.linspace(0, 15, 31)
    path = integrate.odeint(lambda u, _: u * [a + b * u[1], c + d * u[0]], [20, 5], t)
    x, z = np.random.default_rng(seed).normal(path, 0.1 * path.std(axis=0)).T
    formula = "x' = x*(a + b*z); z' = z*(c + d*x); x(0) = 20; z(0) = 5; x ~ x; z ~ z"
    assert_allclose(fm.nls(formula, {"t": t, "x": x, "z": z}, time="t").coef, truth, 0.1)
