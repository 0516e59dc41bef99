"""`nls` from a start, against NIST, R and values worked out by root-finding."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import formulamodels as fm
from tests.support import decay, digits, reference, shared

DECAY, START = "y ~ a*exp(-k*t)", {"a": 10, "k": 0.5}
RIGHT = [10.080053, 0.505131]
R = reference("nonlinear")


def fit_as_r(name, **options):
    case = R["fits"][name]
    data = fm.datasets.load(case["data"])
    return fm.nls(
        case["formula"], data, **{"start": case["start"], **dict(case["options"]), **options}
    )


@pytest.mark.parametrize("start", [{}, {"start": None}], ids=["start", "no start"])
@pytest.mark.parametrize("name", R["fits"])
def test_agrees_with_r(name, start):
    fit, case = fit_as_r(name, **start), R["fits"][name]
    table = fit.tidy().set_index("term").loc[list(case["start"])]
    assert_allclose(table.estimate, case["coef"], rtol=1e-6)
    assert_allclose(table.std_error, case["stderr"], rtol=1e-6)
    assert_allclose(table.p_value, case["p_value"], rtol=1e-4)
    for member in ("sigma", "loglik", "aic", "bic"):
        assert getattr(fit, member) == pytest.approx(case[member], rel=1e-9)


@pytest.mark.parametrize("case", R["anova"], ids=lambda case: case["fits"][1])
def test_f_test_agrees_with_r(case):
    row = fm.anova(*map(fit_as_r, case["fits"])).iloc[1]
    assert_allclose([row.F, row.p_value], [case["F"], case["p_value"]], rtol=1e-7)


@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
def test_nist_from_both_official_starts():
    least = []
    for name, about in shared("nist/nonlinear.json").items():
        for start in ("start1", "start2"):
            fit = fm.nls(about["formula"], shared(f"nist/nonlinear/{name}.csv"), about[start])
            least.append(digits(fit.coef, [*about["certified"].values()]).min())
            assert least[-1] >= 8, (name, start)
            if name != "Lanczos1":  # its residuals are rounding error
                assert digits(fit.stderr, [*about["certified_se"].values()]).min() >= 8, name
    assert len(least) == 54
    assert np.mean(least) >= 10.3


@pytest.mark.parametrize("method", ["levenberg-marquardt", "gauss-newton"])
def test_process_yield(method):
    data = shared("textbook/process_yield.csv")
    full = fm.nls("y ~ g0*x1**g1*x2**g2", data, {"g0": 10, "g1": 0.5, "g2": 0.3}, method=method)
    assert_allclose(full.coef, [10.079696, 0.498707, 0.301988], atol=1e-6)
    assert_allclose(full.stderr, [0.398173, 0.007807, 0.004853], atol=1e-6)
    assert fm.anova(full.update("y ~ g0*(x1*x2)^g1"), full).F.iloc[1] == pytest.approx(
        516.326, 1e-6
    )


@pytest.mark.parametrize(
    "options",
    [
        {"start": START},
        {"start": {"a": 0, "k": 1}},
        {"start": {"a": 0, "k": 1}, "search": False},
        {"start": {"a": 5, "k": 0}, "bounds": {"k": (0, None)}, "search": False},
        {"start": {"a": 1, "k": 3}, "method": "gauss-newton", "search": False},
        {"start": pd.Series(START)},
    ],
)
def test_decay(options):
    fit = fm.nls(DECAY, decay(), **options)
    assert_allclose(fit.coef, RIGHT, atol=1e-6)
    assert_allclose(fit.stderr, [0.095346, 0.008905], atol=1e-6)
    assert fit.aic == pytest.approx(-6.848408, abs=1e-6)
    assert fit.predict({"t": 2.5}).item() == pytest.approx(2.851172, abs=1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(-12, 12), st.integers(-12, 12), st.permutations(range(6)), st.booleans())
def test_units_and_row_order_change_nothing(y_power, t_power, order, with_start):
    y_unit, t_unit = 10.0**y_power, 10.0**t_power
    data = decay().iloc[order] * [t_unit, y_unit]
    start = {"a": 8 * y_unit, "k": 0.3 / t_unit} if with_start else None
    fit = fm.nls(DECAY, data, start, bounds={"a": (0, None), "k": (0, None)})
    plain = fm.nls(DECAY, decay(), START)
    assert_allclose(fit.coef, plain.coef * [y_unit, 1 / t_unit], rtol=1e-10)
    assert_allclose(fit.stderr, plain.stderr * [y_unit, 1 / t_unit], rtol=1e-8)


def large(rows):
    random = np.random.default_rng(0)
    t = random.uniform(0, 5, rows)
    return {"t": t, "y": 10 * np.exp(-0.5 * t) + random.normal(0, 0.3, rows)}


def test_threads_change_nothing(monkeypatch):
    data, fits = large(300_000), []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        fits.append(fm.nls(DECAY, data, {"a": 8, "k": 0.3}))
    assert fits[0].tidy().equals(fits[1].tidy())
    assert fits[0].tidy().equals(fits[2].tidy())
    a, k = fits[0].coef
    decayed = np.exp(-k * data["t"])
    jacobian = np.column_stack([decayed, -a * data["t"] * decayed])
    step = np.linalg.lstsq(jacobian, data["y"] - a * decayed, rcond=None)[0]
    assert np.abs(step / [a, k]).max() < 1e-10
    assert_allclose(fits[0].vcov, fits[0].sigma ** 2 * np.linalg.inv(jacobian.T @ jacobian), 1e-8)


def test_no_full_jacobian_is_held():
    data, peaks = large(400_000), []
    for terms in (0, 12):
        formula = DECAY + "".join(f" + b{j}*sin({j + 2}*k*t)" for j in range(terms))
        start = fm.nls(formula, data, START | {f"b{j}": 0 for j in range(terms)}).coef
        tracemalloc.start()
        fm.nls(formula, data, start, search=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 8 * 400_000  # less than one column, for twelve more parameters


def test_exact_data():
    fit = fm.nls(DECAY, decay(y=8 * np.exp(-0.3 * np.arange(6))), START)
    assert_allclose(fit.coef, [8, 0.3], rtol=1e-13)
    assert (fit.stderr < 1e-13).all()


def test_as_many_rows_as_parameters():
    fit = fm.nls(DECAY, decay().head(2), START)
    assert_allclose(fit.coef, [10.1, np.log(10.1 / 6)], rtol=1e-13)
    assert fit.stderr.isna().all()
    assert "no degrees of freedom" in fit.summary()
    with pytest.raises(fm.DataError, match="1 row"):
        fm.nls(DECAY, decay().head(1), START)


def test_undefined_points_are_rejected_steps():
    data = {"x": [2, 3, 5, 8, 13, 21], "y": [-3.3, 0.2, 2.1, 3.7, 4.8, 5.9]}
    fit = fm.nls("y ~ a + b*log(x - c)", data, {"a": 1, "b": 1, "c": 0}, search=False)
    assert_allclose(fit.coef, [-0.254004, 2.092369, 1.766806], atol=1e-6)
    with pytest.raises(fm.FitError, match=r"`log\(x - c\)` is undefined.* rows 0 and 1"):
        fit.update(start={"a": 1, "b": 1, "c": 4})
    with pytest.warns(fm.FitWarning, match="undefined at `start`"):
        assert_allclose(fit.update(start={"a": 1, "b": 1, "c": 4}, search=None).coef, fit.coef)


@pytest.mark.parametrize("ratio", ["(d/e)^h", "exp(h*(log(d) - log(e)))", "(e/d)^-h"])
@pytest.mark.parametrize("start", [{"top": 100, "e": 1, "h": 1}, None])
def test_dose_zero_is_kept(ratio, start):
    data = {"d": [0, 0.1, 0.3, 1, 3, 10, 30], "r": [99, 97, 86, 52, 16, 3, 1]}
    fit = fm.nls(f"r ~ top/(1 + {ratio})", data, start)
    assert_allclose(fit.coef[["top", "e", "h"]], [99.076504, 1.053860, 1.543972], atol=1e-6)
    assert fit.nobs == 7


def test_relative_weights_and_known_sds():
    data = decay(s=[0.5, 0.4, 0.2, 0.2, 0.1, 0.1])
    relative, known = (
        fm.nls(DECAY, data, START, weights="1/s^2"),
        fm.nls(DECAY, data, START, sd="s"),
    )
    assert_allclose([relative.coef.a, known.coef.a], 10.089631, atol=1e-6)
    assert_allclose([relative.stderr.a, known.stderr.a], [0.211209, 0.412284], atol=1e-6)
    assert "z value" in known.summary()
    assert known.loglik == pytest.approx(stats.norm.logpdf(data.y, known.fitted, data.s).sum())
    reach = known.confint(method="wald").upper.a - known.coef.a
    assert reach == pytest.approx(1.959964 * 0.412284, rel=1e-5)


def test_a_parameter_at_its_bound():
    fit = fm.nls(DECAY, decay(), START, bounds={"k": (0.6, None), "a": (0, None)})
    assert_allclose(fit.coef, [10.525843, 0.6], atol=1e-6)
    assert fit.stderr.isna().tolist() == [False, True]
    assert "k is at its lower bound" in fit.summary()


def test_fixed_values_and_own_functions():
    functions = {"fade(x, rate)": "exp(-rate*x)", "level(x)": "a*fade(x, rate = k)"}
    fit = fm.nls("y ~ level(t) + c", decay(), START, fixed={"c": 0}, functions=functions)
    assert_allclose(fit.coef, RIGHT, atol=1e-6)
    assert fit.fixed == {"c": 0}
    held = fm.nls(DECAY, decay(), START, fixed={"k": 0.6})
    assert (held.coef.to_dict(), held.df_resid) == ({"a": pytest.approx(10.525843)}, 5)


def test_one_sided_formula():
    assert_allclose(fm.nls("~ y - a*exp(-k*t)", decay(), START).coef, RIGHT, atol=1e-6)
    assert_allclose(fm.nls("~ y - a*exp(-k*t)", decay()).coef, RIGHT, atol=1e-6)


def test_summaries_are_frozen_for_prediction():
    fit = fm.nls("y/max(y) ~ a*exp(-k*(t - mean(t)))", decay())
    assert fit.predict({"t": [2.5]}).item() * 10.1 == pytest.approx(2.851172, abs=1e-6)


def test_intervals_follow_the_delta_method():
    fit = fm.nls(DECAY, decay(), START)
    (a, k), reach = fit.coef, stats.t.ppf(0.95, 4)
    gradient = np.exp(-2.5 * k) * np.array([1, -2.5 * a])
    variance = gradient @ fit.vcov.to_numpy() @ gradient
    for interval, noise in [("confidence", 0), ("prediction", fit.sigma**2)]:
        row = fit.predict(pd.DataFrame({"t": [2.5]}, index=["new"]), interval, 0.9).loc["new"]
        assert row.upper - row.fit == pytest.approx(reach * np.sqrt(variance + noise))


def test_equation_and_jacobian():
    fit = fm.nls(DECAY, decay(), START)
    assert float(fit.equation().rhs.subs("t", 2.5)) == pytest.approx(2.851172, abs=1e-6)
    a, b, x = sympy.symbols("a b x")
    assert fm.jacobian("y ~ a*abs(x - b)", ["a", "b"]) == {
        "a": abs(b - x),
        "b": a * sympy.sign(b - x),
    }


def test_not_converging_raises():
    with pytest.raises(fm.ConvergenceError, match="max_iter") as caught:
        fm.nls(DECAY, decay(), {"a": 1, "k": 2}, max_iter=1)
    assert "NOT CONVERGED" in caught.value.fit.summary()


def test_trace_prints_each_iteration(capsys):
    fit = fm.nls(DECAY, decay(), {"a": 8, "k": 0.3}, trace=True)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == fit.iterations + 1
    assert lines[0].endswith("a = 8, k = 0.3")


def test_results_are_immutable_and_leave_the_data_alone():
    data, start = decay(w=1.0), dict(START)
    fit = fm.nls(DECAY, data, start)
    coef = fit.coef
    coef["a"], start["k"] = 0, None
    data.loc[:, ["y", "w"]] = 0
    assert_allclose(fit.update(weights="w").coef, RIGHT, atol=1e-6)
    assert_allclose(fit.coef, RIGHT, atol=1e-6)
    assert_allclose(fit.fitted + fit.residuals, decay().y)
    with pytest.raises(AttributeError):
        fit.coef = coef


def test_a_pickle_predicts_in_a_new_process():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).predict({'t': 2.5}).item())"
    stored = pickle.dumps(fm.nls(DECAY, decay(), START))
    done = subprocess.run([sys.executable, "-c", program], input=stored, capture_output=True)
    assert float(done.stdout) == pytest.approx(2.851172, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y^p ~ a*t", {"start": {"p": 1, "a": 1}}, "left side"),
        ("z ~ a*t", {}, "no column `z`"),
        ("y ~ t", {}, "no parameter"),
        ("y ~ a*mean(k*t)", {}, "needs a column"),
        (DECAY, {"start": {"a": 1, "kk": 1}}, "Did you mean `k`"),
        (DECAY, {"start": {"a": 1, "k": np.nan}}, "finite number"),
        (DECAY, {"start": [1, 2]}, "dict by parameter"),
        (DECAY, {"start": {"a": 1}, "search": False}, "must give `k`"),
        (DECAY, {"bounds": {"k": (1, 0)}}, "lower < upper"),
        (DECAY, {"bounds": {"t": (0, 1)}}, "no parameter"),
        (DECAY, {"fixed": {"k": 2}, "bounds": {"k": (0, 1)}}, "outside its bounds"),
        (DECAY, {"method": "newton"}, "gauss-newton"),
        (DECAY, {"max_iter": 0}, "positive"),
    ],
)
def test_bad_arguments(formula, options, message):
    with pytest.raises(fm.FormulaError, match=message):
        fm.nls(formula, decay(), **options)


def test_a_fixed_constant_may_stand_on_the_left():
    fit = fm.nls("y/unit ~ a*exp(-k*t)", decay(), START, fixed={"unit": 2})
    assert_allclose(fit.coef, [RIGHT[0] / 2, RIGHT[1]], rtol=1e-6)
    assert fit.predict({"t": 2.5}, back_transform="median").item() == pytest.approx(2.851172)
    assert "columns: y and t;" in fit.summary()


def test_rounding_is_for_columns_alone():
    fit = fm.nls(
        "y ~ a*exp(-k*(floor(t + 0.9) + ceiling(t - 0.9) + round(t + 0.04, 1))/3)", decay()
    )
    assert_allclose(fit.coef, RIGHT, rtol=1e-6)
    with pytest.raises(fm.FormulaError, match="`floor` needs a column"):
        fm.nls("y ~ floor(a*t)", decay())
