"""Each fault of a system or of its table gets a message that names the cause."""

import contextlib

import numpy as np
import pytest

import formulamodels as fm
from formulamodels.nonlinear.ode import search
from tests.support import decay

DECAY = "A' = -k*A; A(0) = a; y ~ A"
NAN = np.nan


def rate(text):
    return DECAY.replace("-k*A", text)


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        (DECAY, {}, {"time": None}, "`time=` must name"),
        (DECAY, {}, {"time": "tim"}, "`tim`"),
        (DECAY, {}, {"time": 3}, "name of a column"),
        (DECAY, {}, {"experiment": "t"}, "both the `time` and the `experiment`"),
        ("y ~ a*exp(-k*t)", {}, {}, "`time` is for differential equations"),
        ("A' = -k*A; y ~ A", {}, {}, "`A` needs an initial value"),
        ("A' = -k*A; A(2) = a; y ~ A", {}, {}, "before the initial time, 2, in rows 0 and 1"),
        ("A' = -k*A; A(t0) = a; y ~ A", {}, {}, "initial time must be a number"),
        ("A' = -k*A; B' = A; A(0) = a; B(0) = A; y ~ B", {}, {}, "not a state"),
        (rate("-k*A*time"), {}, {}, "The time is called `t`"),
        (rate("-k*A*u"), {"u": range(6)}, {}, r"`u` must be constant.*previous\(u\)"),
        (rate("-k*A*u"), {"u": [1, 1, 1, NAN, NAN, NAN], "g": list("aaabbb")},
         {"experiment": "g"}, "`u` has no value where `g` is b"),
        (rate("-k*A*previous(u)"), {"u": [NAN, 1, 2, 3, 4, 5]}, {}, "no value at the initial time"),
        (rate("-k*A*linear(u)"), {"u": range(6), "t": [0, 1, 1, 2, 3, 4]}, {},
         "different values at the time 1"),
        (rate("-k*A*(A > 3)"), {}, {}, "depends on a state"),
        (rate("-k*A*(sin(w*t) > 0)"), {}, {}, "depends on a parameter"),
        (rate("-k*A*(t == 2)"), {}, {}, "single moment"),
        (rate("-k*floor(A)"), {}, {}, "depends on a state"),
        (rate("-k*A*(sin(1e7*t) > 0)"), {}, {}, "jumps more than"),
        (rate("-integral(A*u, u, 0, k)"), {}, {}, "`integral`"),
        (rate("-f(k, A)"), {}, {"functions": {"f": np.multiply}}, "Python function"),
        (DECAY + "; A += dos", {"dose": range(6)}, {}, "A dose needs a column"),
        (DECAY + "; A += d", {"d": [1] + [NAN] * 5, "t": range(-1, 5), "y": [NAN, 5, 4, 3, 2, 1]},
         {}, "dose at the time -1, before the initial time 0"),
        (DECAY + "; A += d", {"d": [1] + [NAN] * 5, "t": [NAN, 1, 2, 3, 4, 5]}, {},
         "`d` has a value, but `t` has none"),
        (rate("-(k1 + k2)*A"), {}, {}, "cannot tell `k1` and `k2` apart"),
        (DECAY + "/V", {}, {}, "cannot tell `a` and `V` apart"),
        ("A' = -k1*A + k2*B; B' = k1*A - k2*B - k*B; A(0) = 10; B(0) = 0; y ~ (A + B)*s/u", {}, {},
         "cannot tell .*`s`.*`u` apart"),
        (DECAY + "; B' = -j*B; B(0) = 1", {}, {}, "say nothing of `j`"),
        (rate("k*A^2"), {}, {"start": {"k": 1, "a": 2}, "search": False},
         "blows up: `A` grows without bound near the time 0.5"),
        (rate("-k*log(-A^2)"), {}, {}, "rate is undefined or infinite at the time 0"),
        (DECAY + " + log(t)", {}, {}, "response is undefined or infinite in row 0"),
        (DECAY.replace("~ A", "~ sqrt(-1 - A^2)"), {}, {}, "response is undefined"),
        ("A' = -k*B; B' = k*A; A(0) = a; B(0) = 0; y ~ A", {},
         {"start": {"k": 1e6, "a": 1}, "search": False}, "limit of 200,000 steps"),
        ("".join(f"s{j}' = -k*s{j}; s{j}(0) = 1;" for j in range(101)) + "y ~ s1", {}, {},
         "101 states, and the limit is 100"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)  # fmt: skip
def test_the_message_names_the_cause(formula, columns, options, message):
    with pytest.raises(fm.Error, match=message):
        fm.nls(formula, decay(**columns), **{"time": "t"} | options)


def test_a_search_that_runs_out_of_work_says_that_it_is_unsure(monkeypatch):
    monkeypatch.setattr(search, "_MOST_WORK", 0)
    t = np.linspace(0, 60, 200)
    table = {"t": t, "y": np.sin(3 * t) * (t > 30) + np.random.default_rng(0).normal(0, 0.1, 200)}
    formula = "x' = v; v' = -w*x + c*v; x(0) = a; v(0) = b; y ~ x"
    with pytest.warns(fm.FitWarning, match="search is unsure"), contextlib.suppress(fm.FitError):
        fm.nls(formula, table, time="t")
