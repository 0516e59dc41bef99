"""How often 95% intervals hold the truth when the errors' model is estimated, or is a family.

`python -m benchmarks.coverage [DRAWS] [WORD ...]` prints a table for the manual. It times nothing.
"""

import contextlib
import sys
from functools import partial
from typing import NamedTuple

import numpy as np

import formulamodels as fm
from benchmarks.variance import autoregressive

MODELS = [
    (partial(fm.gls, "y ~ x"), lambda x: 2 + 3 * x, [2, 3]),
    (
        partial(fm.nls, "y ~ a*exp(k*x)", start={"a": 4, "k": 0.2}),
        lambda x: 4 * np.exp(0.2 * x),
        [4, 0.2],
    ),
]


class Case(NamedTuple):
    label: str
    x: np.ndarray
    sd: np.ndarray
    options: dict
    g: np.ndarray | None = None
    phi: float = 0.0


def groups(count, each, sds):
    g, x = np.arange(count * each) % count, np.linspace(1, 10, count * each)
    label = f"`var_ident`, {count} groups of {each}, SDs {':'.join(map(str, sds))}"
    return Case(label, x, 0.3 * np.resize(sds, count)[g], {"weights": fm.var_ident("g")}, g)


def replicates(count, each):
    x = np.linspace(1, 10, count).repeat(each)
    label = f"`var_replicates`, {each} at each of {count} values"
    return Case(label, x, 0.2 + 0.1 * x, {"weights": fm.var_replicates("x")})


def smooth(name, size, weights):
    x = np.linspace(1, 10, size)
    return Case(f"`{name}`, {size} rows", x, 0.2 + 0.1 * x, {"weights": weights})


def series(size, phi):
    x, label = np.linspace(1, 10, size), f"`cor_ar1`, {size} rows, phi {phi}"
    return Case(label, x, np.full(size, 0.5), {"correlation": fm.cor_ar1()}, phi=phi)


CASES = [
    groups(4, 5, [1, 1, 1, 1]),
    groups(4, 5, [1, 2, 4, 8]),
    groups(4, 10, [1, 2, 3, 4]),
    groups(30, 5, [1, 2]),
    replicates(4, 5),
    replicates(8, 5),
    replicates(8, 10),
    smooth("var_model", 20, fm.var_model("~ x")),
    smooth("var_power", 20, fm.var_power()),
    smooth("var_const_power", 20, fm.var_const_power("x")),
    smooth("var_exp", 20, fm.var_exp("x")),
    series(20, 0.3),
    series(20, 0.6),
    series(200, 0.6),
]


def coverage(case, model, draws):
    """In percent: the first coefficient, the second, the plug-in for the second, and a new row."""
    (fitter, curve, truth), random, held = model, np.random.default_rng(0), []
    for _ in range(draws):
        y, new = (
            curve(case.x) + case.sd * autoregressive(random, len(case.x), case.phi) for _ in "12"
        )
        data = {"x": case.x, "y": y} | ({} if case.g is None else {"g": case.g})
        try:
            fit = fitter(data, **case.options)
        except fm.Error:
            continue
        ends = np.vstack([fit.confint(), fit.with_vcov("plug-in").confint().iloc[1]])
        values, band = [*truth, truth[1]], fit.predict(None, "prediction").to_numpy()
        inside = np.mean((band[:, 1] < new) & (new < band[:, 2]))
        held.append([*((ends[:, 0] < values) & (values < ends[:, 1])), inside])
    return 100 * np.mean(held, axis=0)


DOSES, CHANNELS = np.array([0, 0.5, 1, 2, 4, 8, 16]), np.arange(64.0)
PEAK = "y ~ b + A*exp(-(x - m)^2/(2*s^2))"


def doses(trials):
    mean, formula = (
        1 / (1 + (3 / DOSES.clip(1e-99)) ** 1.5),
        f"cbind(y, {trials} - y) ~ LL.2(x, b, e)",
    )
    label = f"binomial `LL.2`, 7 doses of {trials}"
    return label, formula, "binomial", DOSES, lambda r: r.binomial(trials, mean), [-1.5, 3]


def peak(background, height):
    mean = background + height * np.exp(-((CHANNELS - 30) ** 2) / 50)
    label = f"Poisson peak of {height} on {background}, 64 channels"
    return label, PEAK, "poisson", CHANNELS, lambda r: r.poisson(mean), [background, height, 30, 5]


FAMILIES = [doses(10), doses(20), peak(0.5, 5), peak(2, 6)]


def family_coverage(formula, family, x, draw, truth, draws):
    """In percent: each coefficient, and last the tables that were refused."""
    random, held = np.random.default_rng(0), []
    for _ in range(draws):
        with contextlib.suppress(fm.Error):
            ends = fm.nls(formula, {"x": x, "y": draw(random)}, family=family).confint()
            held.append((ends["lower"] <= truth) & (truth <= ends["upper"]))
    return 100 * np.append(np.mean(held, axis=0), 1 - len(held) / draws)


if __name__ == "__main__":
    draws, words = int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2:]
    for case in CASES:
        if not words or any(word in case.label for word in words):
            shares = np.concatenate([coverage(case, model, draws) for model in MODELS])
            print(f"| {case.label} | {' | '.join(f'{s:.1f}' for s in shares)} |", flush=True)
    for label, *case in FAMILIES:
        if not words or any(word in label for word in words):
            shares = family_coverage(*case, draws)
            print(f"| {label} | {' | '.join(f'{s:.1f}' for s in shares)} |", flush=True)
