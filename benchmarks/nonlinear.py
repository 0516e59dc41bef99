"""Nonlinear fits against SciPy, lmfit and R.

python -m benchmarks.nonlinear [small] [medium] [large] [others] [first]
"""

import itertools
import sys
import time

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

import formulamodels as fm
from benchmarks.timing import Row, best_time, best_time_in_r

exp, log = np.exp, np.log


def decay_jacobian(x, a, k):
    e = exp(-k * x)
    return e, -a * x * e


def michaelis_jacobian(x, V, K):
    share = x / (K + x)
    return share, -V * share / (K + x)


def hill_jacobian(x, low, top, e, h):
    power = (x / e) ** h
    share = 1 / (1 + power)
    slope = (top - low) * share * share * power
    return 1 - share, share, slope * h / e, -slope * log(x / e)


def peak_jacobian(x, h, m, s):
    z = (x - m) / s
    e = exp(-z * z / 2)
    return e, h * e * z / s, h * e * z * z / s


def power_jacobian(x, a, b, c):
    product = x[0] ** b * x[1] ** c
    return product, a * product * log(x[0]), a * product * log(x[1])


def wave_jacobian(x, a, k, w, p):
    e = exp(-k * x)
    sine, cosine = e * np.sin(w * x + p), a * e * np.cos(w * x + p)
    return sine, -a * x * sine, x * cosine, cosine


# Each shape's formula, true values, function and Jacobian.
SHAPES = {
    "decay": ("a*exp(-k*x)", {"a": 10, "k": 0.5}, lambda x, a, k: a * exp(-k * x), decay_jacobian),
    "Michaelis-Menten": (
        "V*x/(K + x)",
        {"V": 200, "K": 1.5},
        lambda x, V, K: V * x / (K + x),
        michaelis_jacobian,
    ),
    "dose-response": (
        "low + (top - low)/(1 + (x/e)^h)",
        {"low": 10, "top": 100, "e": 3, "h": 2.5},
        lambda x, low, top, e, h: low + (top - low) / (1 + (x / e) ** h),
        hill_jacobian,
    ),
    "peak": (
        "h*exp(-(x - m)^2/(2*s^2))",
        {"h": 5, "m": 4, "s": 1.5},
        lambda x, h, m, s: h * exp(-((x - m) ** 2) / (2 * s * s)),
        peak_jacobian,
    ),
    "two powers": (
        "a*x^b*z^c",
        {"a": 10, "b": 0.5, "c": 0.3},
        lambda x, a, b, c: a * x[0] ** b * x[1] ** c,
        power_jacobian,
    ),
    "damped wave": (
        "a*exp(-k*x)*sin(w*x + p)",
        {"a": 3, "k": 0.2, "w": 1.1, "p": 0.5},
        lambda x, a, k, w, p: a * exp(-k * x) * np.sin(w * x + p),
        wave_jacobian,
    ),
}


def example(shape, rows, seed=0):
    """A table with 3% noise, its predictors as arrays, and a start that is 15% off."""
    right, truth, function, _ = SHAPES[shape]
    random = np.random.default_rng(seed)
    columns = {name: random.uniform(0.1, 10, rows) for name in "xz"[: 1 + ("z" in right)]}
    x = np.array([*columns.values()]).squeeze()
    mean = function(x, *truth.values())
    frame = pd.DataFrame(columns | {"y": mean + 0.03 * mean.std() * random.standard_normal(rows)})
    start = {name: v * f for (name, v), f in zip(truth.items(), itertools.cycle([1.15, 0.85]))}
    return f"y ~ {right}", frame, x, start


def ours(formula, frame, start, **options):
    fit = fm.nls(formula, frame, start, **options)
    return fit.coef, fit.stderr


def remaker(frame):
    """What makes a table with the same columns, which shares nothing with the others."""
    columns = {name: column.to_numpy() for name, column in frame.items()}
    return lambda: pd.DataFrame(columns)


def on_new_tables(make, call, budget=0.3):
    """The shortest time of `call(table)`. Each table is new, and is made outside the timing."""
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        # A hundred are made at a go, so that making one does not empty the processor's caches.
        for table in [make() for _ in range(100 if min(times, default=1) < 1e-3 else 1)]:
            began = time.perf_counter()
            call(table)
            times.append(time.perf_counter() - began)
    return min(times)


def against_curve_fit(shape, rows, target):
    formula, frame, x, start = example(shape, rows)
    _, _, function, jacobian = SHAPES[shape]
    y, first = frame.y.to_numpy(), list(start.values())

    def peer(**options):
        estimates, covariance = curve_fit(function, x, y, first, **options)
        return estimates, np.sqrt(np.diag(covariance))

    exact = {"jac": lambda *arguments: np.array(jacobian(*arguments)), "col_deriv": True}
    for options in ({}, exact):
        np.testing.assert_allclose(ours(formula, frame, start), peer(**options), rtol=1e-3)
    theirs = min(best_time(peer), best_time(lambda: peer(**exact)))
    time = on_new_tables(remaker(frame), lambda table: ours(formula, table, start))
    return Row(f"`nls`, {shape}, {rows:,} rows", time, "`curve_fit`", theirs, target)


def against_others(rows):
    import lmfit

    formula, frame, x, start = example("dose-response", rows)
    task, coef = f"`nls`, dose-response, {rows:,} rows", ours(formula, frame, start)[0]
    time = on_new_tables(remaker(frame), lambda table: ours(formula, table, start))
    model, y = lmfit.Model(SHAPES["dose-response"][2]), frame.y.to_numpy()
    np.testing.assert_allclose([*model.fit(y, x=x, **start).best_values.values()], coef, 1e-3)
    yield Row(task, time, "lmfit", best_time(lambda: model.fit(y, x=x, **start)))
    listed = ", ".join(f"{name} = {value}" for name, value in start.items())
    seconds, answer = best_time_in_r(
        f"summary(nls({formula}, d, list({listed})))", frame, "coef(result)[, 1]"
    )
    np.testing.assert_allclose(answer, coef, rtol=1e-3)
    yield Row(task, time, "R `nls`", seconds)


def first_calls():
    """A formula that is new, in a process that has loaded SymPy to fit another."""
    ours("y ~ a*tanh(x - b)", *example("decay", 25)[1:2], None)
    times = []
    for shape in SHAPES:
        formula, frame, _, start = example(shape, 25)
        began = time.perf_counter()
        ours(formula + " + 0", frame, start)
        times.append(time.perf_counter() - began)
    yield Row("`nls`, first call with a new formula, slowest of the six", max(times))


PARTS = {
    "first": first_calls,
    "small": lambda: (against_curve_fit(shape, 25, 2) for shape in SHAPES),
    "medium": lambda: (against_curve_fit(shape, 3_000, 4) for shape in SHAPES),
    "large": lambda: (against_curve_fit(shape, 1_000_000, 10) for shape in SHAPES),
    "others": lambda: (row for rows in (25, 3_000, 1_000_000) for row in against_others(rows)),
}


def rows(words=()):
    for word in words or PARTS:
        yield from PARTS[word]()


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
