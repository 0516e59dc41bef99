"""Nonlinear fits with options, Python functions, errors in x and crossed groups.

python -m benchmarks.model_options [options] [functions] [orthogonal] [crossed]
"""

import sys

import numpy as np
import odrpack
import pandas as pd
import polars as pl
from scipy.integrate import odeint
from scipy.optimize import curve_fit

import formulamodels as fm
from benchmarks.nonlinear import SHAPES, example, on_new_tables, ours, remaker
from benchmarks.timing import Row


def by_scipy(function, x, y, start, **options):
    estimates, covariance = curve_fit(function, x, y, [*start.values()], **options)
    return estimates, np.sqrt(np.diag(covariance))


def compared(task, make, own, peer_name, peer, target):
    np.testing.assert_allclose(own(make()), peer(make()), rtol=2e-3)
    return Row(task, on_new_tables(make, own), peer_name, on_new_tables(make, peer), target)


def options(shape):
    """Both sides take their columns from the same table."""
    formula, frame, _, start = example(shape, 40)
    function, columns = SHAPES[shape][2], frame.assign(s=0.1 + frame.x / 100).to_dict("list")
    columns = {name: np.array(values) for name, values in columns.items()}

    def plain(table, **more):
        return by_scipy(function, table["x"].to_numpy(), table["y"].to_numpy(), start, **more)

    def chosen(table):
        x, y = table["x"].to_numpy(), table["y"].to_numpy()
        return by_scipy(function, x[x > 1], y[x > 1], start)

    def weighted(table):
        return plain(table, sigma=table["s"].to_numpy(), absolute_sigma=True)

    for label, library, given, peer in [
        ("`subset=`", pd, {"subset": "x > 1"}, chosen),
        ("`sd=`", pd, {"sd": "s"}, weighted),
        ("Polars", pl, {}, plain),
    ]:
        yield compared(
            f"`nls`, {shape}, 40 rows, {label}",
            lambda library=library: library.DataFrame(columns),
            lambda table, given=given: ours(formula, table, start, **given),
            "`curve_fit`",
            peer,
            2,
        )


GRID = np.linspace(-5, 15, 2000)
TEMPLATE = np.exp(-((GRID - 4) ** 2)) + 0.5 * np.exp(-((GRID - 6) ** 2) / 3)


def template(x, shift):
    return np.interp(x - shift, GRID, TEMPLATE)


def blurred(x, tau, width):
    pulse = np.exp(-(((x[: len(x) // 3] - 1.5) / width) ** 2))
    return np.convolve(pulse / pulse.sum(), np.exp(-x / tau))[: len(x)]


def growth(x, rate, top):
    return odeint(lambda n, _: rate * n * (1 - n / top), 0.2, x)[:, 0]


FUNCTIONS = {
    "f": SHAPES["dose-response"][2],
    "template": template,
    "blurred": blurred,
    "growth": growth,
}
# Each call's true values, and the whole model as SciPy takes it.
CALLS = {
    "f(x, low, top, e, h)": (SHAPES["dose-response"][1], FUNCTIONS["f"]),
    "c + A*template(x, s)": ({"c": 1, "A": 4, "s": 0.7}, lambda x, c, A, s: c + A * template(x, s)),
    "c + A*blurred(x, tau, w)": (
        {"c": 1, "A": 9, "tau": 2, "w": 0.4},
        lambda x, c, A, tau, w: c + A * blurred(x, tau, w),
    ),
    "growth(x, r, K)": ({"r": 0.9, "K": 6}, growth),
}


def python_function(right, size):
    truth, function = CALLS[right]
    x = np.linspace(0.1, 10, size)
    mean = function(x, *truth.values())
    y = mean + 0.03 * mean.std() * np.random.default_rng(0).standard_normal(size)
    start = {name: value * (1.15, 0.85)[j % 2] for j, (name, value) in enumerate(truth.items())}
    return compared(
        f"`nls`, `{right}`, {size:,} rows",
        lambda: pd.DataFrame({"x": x, "y": y}),
        lambda table: ours(f"y ~ {right}", table, start, functions=FUNCTIONS),
        "`curve_fit`",
        lambda table: by_scipy(function, table["x"].to_numpy(), table["y"].to_numpy(), start),
        1,
    )


def orthogonal(shape, size, target):
    formula, frame, x, start = example(shape, size)
    function, sd = SHAPES[shape][2], 0.03 * frame.y.std()
    frame["x"] = np.abs(x + 0.02 * np.random.default_rng(1).standard_normal(size))

    def peer(table):
        columns, first = (table["x"].to_numpy(), table["y"].to_numpy()), np.array([*start.values()])
        weights = {"weight_x": 0.02**-2, "weight_y": sd**-2}
        result = odrpack.odr_fit(lambda x, beta: function(x, *beta), *columns, first, **weights)
        return result.beta, np.sqrt(np.diag(result.cov_beta))

    return compared(
        f"`nls`, {shape} with errors in x, {size:,} rows",
        remaker(frame),
        lambda table: ours(formula, table, start, sd=sd, sd_x={"x": 0.02}),
        "odrpack",
        peer,
        target,
    )


def crossed():
    random = np.random.default_rng(0)
    g, h = np.indices((100, 33)).reshape(2, -1).repeat(3, axis=1)
    x, V, K = (
        random.uniform(0.1, 10, len(g)),
        random.uniform(5, 15, 100),
        random.uniform(0.5, 3, 33),
    )
    frame = pd.DataFrame({"g": g, "h": h, "x": x, "y": random.normal(V[g] * x / (K[h] + x), 0.2)})

    def own(table):
        return fm.nls("y ~ V[g]*x/(K[h] + x)", table)

    np.testing.assert_allclose(own(frame).coef, [*V, *K], rtol=0.1)
    yield Row(
        "`nls`, `V[g]` and `K[h]`, 100 by 33 levels, no start", on_new_tables(remaker(frame), own)
    )


PARTS = {
    "options": lambda: (row for shape in ("decay", "dose-response") for row in options(shape)),
    "functions": lambda: (python_function(right, size) for size in (50, 5000) for right in CALLS),
    "orthogonal": lambda: (
        orthogonal(shape, size, target)
        for size, target in ((30, 2), (100_000, 5))
        for shape in ("decay", "dose-response", "peak")
    ),
    "crossed": crossed,
}


def rows(words=()):
    for word in words or PARTS:
        yield from PARTS[word]()


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
