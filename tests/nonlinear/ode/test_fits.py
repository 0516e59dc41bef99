"""Systems with a closed form give the closed form's fit, with every option of `nls`."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose

import formulamodels as fm

ORAL = "gut' = -ka*gut; A' = ka*gut - ke*A; gut(0) = Dose; A(0) = 0; conc ~ A/V"
CLOSED = "conc ~ Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))"
START = {"ka": 1.0, "ke": 0.1, "V": 0.5}
TIMING = {"time": "Time", "experiment": "Subject"}


@pytest.fixture(scope="module")
def theoph():
    table = fm.datasets.load("Theoph").query("Time > 0")
    return table.assign(size=np.where(table.Wt > 70, "large", "small"))


@pytest.fixture(scope="module")
def fits(theoph):
    return fm.nls(ORAL, theoph, START, **TIMING), fm.nls(CLOSED, theoph, START)


def assert_alike(ours, closed, tolerance=1e-5):
    assert_allclose(ours.coef[closed.coef.index], closed.coef, tolerance)
    assert_allclose(ours.stderr[closed.coef.index], closed.stderr, 10 * tolerance)
    assert_allclose(ours.rss, closed.rss, tolerance)


@pytest.mark.parametrize(
    ("system", "closed", "table", "time"),
    [
        ("W' = k*(W - low); W(0) = W0; Weight ~ W",
         "Weight ~ low + (W0 - low)*exp(k*Days)", "wtloss", "Days"),
        ("L' = k*(top - L); L(0) = 0; demand ~ L",
         "demand ~ top*(1 - exp(-k*Time))", "BOD", "Time"),
        ("H' = k*(top - H); H(0) = H0; height ~ H",
         "height ~ top + (H0 - top)*exp(-k*age)", "Loblolly", "age"),
        ("C' = r*C*(1 - C/K); C(100) = C0; circumference ~ C",
         "circumference ~ K/(1 + (K/C0 - 1)*exp(-r*(age - 100)))", "Orange", "age"),
        ("W' = b*pnorm(Days/s - 1); W(0) = W0; Weight ~ W",
         "Weight ~ W0 + b*s*((Days/s - 1)*pnorm(Days/s - 1) + dnorm(Days/s - 1) + pnorm(-1) "
         "- dnorm(1))", "wtloss", "Days"),
    ],
)  # fmt: skip
def test_with_no_start_a_system_gives_its_closed_forms_fit(system, closed, table, time):
    table = fm.datasets.load(table)
    ours = fm.nls(system, table, time=time)
    assert_alike(ours, fm.nls(closed, table, ours.coef * 1.1), 3e-5)
    assert ours.rss <= fm.nls(closed, table).rss * (1 + 1e-6)


def test_of_twins_the_faster_absorption_is_returned_and_the_other_is_listed(theoph, fits):
    fit = fm.nls(ORAL, theoph, **TIMING)
    assert_alike(fit, fits[1])
    assert_allclose(fit.alternatives[["ke", "ka"]].iloc[0], fit.coef[["ka", "ke"]], 1e-4)


@pytest.mark.parametrize(
    "system",
    [
        "C' = -ke*C + ka*G/V; G' = -ka*G; G(0) = Dose; C(0) = 0; conc ~ C",
        "A' = exp(ka)*G - exp(CL - V)*A; G' = -exp(ka)*G; G(0) = Dose; A(0) = 0; conc ~ A/exp(V)",
    ],
)
def test_the_choice_of_twin_does_not_depend_on_how_it_is_written(theoph, system):
    fit = fm.nls(system, theoph.assign(Dose=theoph.Dose * 10), **TIMING)
    assert fit.coef["ka"] > fit.alternatives["ka"].iloc[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "1/Wt"},
        {"sd": "0.1*Wt"},
        {"weights": fm.var_power()},
        {"weights": fm.var_ident("size")},
        {"correlation": fm.cor_ar1(by="Subject")},
        {"loss": "huber"},
        {"family": "gamma"},
        {"bounds": {"ka": (0.5, 1.2)}},
        {"fixed": {"V": 0.45}},
        {"subset": "Time < 20 & Wt > 60"},
        {"submodels": {"ke": "~ Wt", "V": "~ size"}},
        {"method": "gauss-newton"},
    ],
    ids=lambda options: " ".join(options),
)
def test_each_option_does_what_it_does_for_the_closed_form(theoph, options):
    start = {name: value for name, value in START.items() if name not in options.get("fixed", {})}
    shuffled = theoph if "correlation" in options else theoph.sample(frac=1, random_state=1)
    ours = fm.nls(ORAL, shuffled, start, **TIMING, **options)
    assert_alike(ours, fm.nls(CLOSED, shuffled, start, **options), 1e-4)


@pytest.mark.parametrize("start", [START, None])
def test_parameters_by_group(theoph, start):
    def grouped(formula):
        return formula.replace("ka", "ka[size]").replace("V", "V[Subject]")

    assert_alike(
        fm.nls(grouped(ORAL), theoph, start, **TIMING), fm.nls(grouped(CLOSED), theoph, START)
    )


def test_own_functions_summaries_and_labels(theoph):
    rate = 'ke*scaled(Wt)*ifelse(size == "large", 1.1, 1)'
    options = {"functions": {"scaled(w)": "(w/max(w))^0.75"}}
    ours = fm.nls(ORAL.replace("ke", rate), theoph, START, **TIMING, **options)
    assert_alike(ours, fm.nls(CLOSED.replace("ke", rate), theoph, START, **options))


def test_each_group_of_nls_by_is_an_experiment(theoph):
    ours, closed = (
        fm.nls_by(ORAL, theoph, "Subject", time="Time"),
        fm.nls_by(CLOSED, theoph, "Subject", START),
    )
    assert_allclose(ours.coef[list(START)], closed.coef, 1e-4)


def test_intervals_and_checks(fits):
    ours, closed = fits
    assert_allclose(ours.confint(), closed.confint(), 1e-4)
    assert_allclose(ours.influence(), closed.influence(), 1e-3, 1e-6)
    assert_allclose(ours.cv_error(3), closed.cv_error(3), 1e-5)
    assert_allclose(ours.derive(half="log(2)/ke"), closed.derive(half="log(2)/ke"), 1e-4)
    assert_allclose(ours.with_vcov("HC3").stderr, closed.with_vcov("HC3").stderr, 1e-4)


@pytest.mark.parametrize("resample", ["residual", "case"])
def test_the_bootstrap_keeps_each_response_with_its_row(theoph, resample):
    shuffled = theoph.sample(frac=1, random_state=2)
    ours, closed = fm.nls(ORAL, shuffled, START, **TIMING), fm.nls(CLOSED, shuffled, START)
    assert_allclose(
        ours.bootstrap(20, resample, seed=1), closed.bootstrap(20, resample, seed=1), 1e-4
    )


def test_predictions_at_new_times_and_doses(theoph, fits, tmp_path):
    ours, closed = fits
    new = pd.DataFrame({"Time": [30, 0, 2, 2, np.nan], "Dose": [4, 4, 4, 9, 9]})
    assert_allclose(ours.predict(new, "prediction"), closed.predict(new, "prediction"), 1e-5, 1e-9)
    own = theoph[["Subject", "Dose"]].assign(Time=3.0)
    assert_allclose(ours.predict(own.drop(columns="Dose")), closed.predict(own), 1e-5)
    ours.save(tmp_path / "fit.json")
    assert_allclose(fm.load(tmp_path / "fit.json").predict(new), ours.predict(new))
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(own), closed.predict(own), 1e-5)
    with pytest.raises(fm.DataError, match="`Dose`"):
        ours.predict({"Time": [1.0]})


def test_components_has_the_hidden_states(theoph, fits):
    fit = fm.nls("out = ke*A;" + ORAL.replace("ke*A", "out"), theoph, START, **TIMING)
    parts = fit.components()
    assert list(parts) == ["A/V", "out", "gut", "A"]
    assert_allclose(parts["gut"], theoph.Dose * np.exp(-fit.coef["ka"] * theoph.Time), 1e-6, 1e-12)
    assert_allclose(parts["out"], fit.coef["ke"] * fit.coef["V"] * fits[1].fitted, 1e-5)
    assert_allclose(fit.components({"Time": [0], "Dose": [7]}), [[0, 0, 7, 0]])


def test_the_time_at_which_a_level_is_reached():
    table = fm.datasets.load("wtloss")
    ours = fm.nls("W' = k*(low - W); W(0) = W0; Weight ~ W", table, time="Days")
    closed = fm.nls("Weight ~ low + (W0 - low)*exp(-k*Days)", table)
    assert_allclose(
        ours.inverse_predict(120).iloc[:, :4], closed.inverse_predict(120).iloc[:, :4], 1e-5
    )
    assert_allclose(ours.effective_dose(50), closed.effective_dose(50), 1e-4)


def test_sympy_can_solve_the_equations():
    fit = fm.nls("L' = k*(top - L); L(0) = 0; demand ~ L", fm.datasets.load("BOD"), time="Time")
    derivative, initial, response = fit.equation()
    solution = sympy.dsolve(derivative.doit(), ics={initial.lhs: initial.rhs})
    assert response.rhs == solution.lhs
    assert_allclose(float(solution.rhs.subs("Time", 3)), fit.predict({"Time": [3]}), 1e-6)


@pytest.mark.parametrize("pooled", [True, False])
def test_several_responses_with_missing_cells(pooled):
    random, t = np.random.default_rng(0), np.repeat(np.arange(12.0), 2)
    a, b = 9 * np.exp(-0.3 * t), 900 * (1 - np.exp(-0.3 * t))
    table = pd.DataFrame({"t": t, "A": random.normal(a, 0.2), "B": random.normal(b, 9)})
    table.loc[[2, 9], "A"] = table.loc[5, "B"] = np.nan
    system = "A' = -k*A; B' = f*k*A; A(0) = a; B(0) = 0; A ~ A; B ~ B"
    ours = fm.nls(system, table, time="t", pooled=pooled)
    closed = fm.nls("A ~ a*exp(-k*t); B ~ f*a*(1 - exp(-k*t))", table, pooled=pooled)
    assert_alike(ours, closed, 1e-4)
    assert_allclose(ours.predict({"t": [1, 20]}), closed.predict({"t": [1, 20]}), 1e-4)
    assert_allclose(ours.components()["B"].dropna(), closed.predict(table)["B"], 1e-4)


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-3])
def test_data_with_little_or_no_noise(noise):
    t = np.geomspace(0.2, 30, 14)
    exact = 5 * 1.4 / (0.5 * 1.3) * (np.exp(-0.1 * t) - np.exp(-1.4 * t))
    table = {"Time": t, "Dose": 5 + 0 * t, "conc": np.random.default_rng(0).normal(exact, noise)}
    assert_allclose(fm.nls(ORAL, table, time="Time").coef, [1.4, 0.1, 0.5], 1e-6 + noise)


def test_the_integrator_is_loaded_only_for_a_system():
    program = """if True:
        import formulamodels as fm
        from formulamodels.native.loader import load_kernels
        fm.nls("demand ~ a*(1 - exp(-k*Time))", fm.datasets.load("BOD"))
        assert load_kernels.cache_info().currsize == 1"""
    subprocess.run([sys.executable, "-c", program], check=True)
