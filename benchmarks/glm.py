"""Generalised linear models and curves with a family, against R's glm, glum and drc.

drc is run by the `Rscript` that DRC_RSCRIPT names, or else by the usual one.
"""

import itertools
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import expit

import formulamodels as fm
from benchmarks.timing import Row, best_time, best_time_in_r


def table(size, numbers, levels, family):
    random = np.random.default_rng(size)
    x, codes = random.normal(size=(numbers, size)), random.integers(levels, size=size)
    eta = random.normal(0, 1 / numbers**0.5, numbers) @ x / 2 + codes / levels
    y = {
        "binomial": lambda: 1.0 * (random.random(size) < expit(eta)),
        "poisson": lambda: 1.0 * random.poisson(np.exp(eta)),
        "gamma": lambda: random.gamma(4, np.exp(eta) / 4),
    }[family]()
    columns = {f"x{j}": column for j, column in enumerate(x)}
    group = pd.Categorical.from_codes(codes, [f"g{level:02}" for level in range(levels)])
    return pd.DataFrame({"y": y, **columns, "g": group}), f"y ~ {' + '.join(columns)} + g"


def on_new_tables(call, frame, copies):
    frames = itertools.cycle([frame.copy() for _ in range(copies)])
    return lambda: call(next(frames)).coef


def against_r(size, numbers, levels, family, link, target):
    frame, formula = table(size, numbers, levels, family)
    ours = on_new_tables(lambda d: fm.glm(formula, d, family, link=link), frame, 2 + 10**5 // size)
    call = f"glm({formula}, {family.replace('gamma', 'Gamma')}('{link}'), d)"
    seconds, values = best_time_in_r(call, frame)
    assert_allclose(ours(), values, atol=1e-4)
    task = f"glm, {family} {link}, {size:,} x {numbers + levels}"
    return Row(task, best_time(ours, 0.3 + size / 1e6), "R glm", seconds, target)


def small():
    for family, link in ("binomial", "logit"), ("binomial", "probit"), ("poisson", "log"):
        yield against_r(200, 3, 3, family, link, 2)
    yield against_r(200, 3, 3, "gamma", "log", 2)
    yield against_r(20_000, 8, 5, "poisson", "log", 2)


def million():
    from glum import GeneralizedLinearRegressor

    yield against_r(10**6, 13, 10, "binomial", "logit", 30)
    for family, numbers, levels in ("binomial", 13, 10), ("poisson", 20, 3), ("poisson", 3, 20):
        frame, formula = table(10**6, numbers, levels, family)
        ours = on_new_tables(lambda d, f=formula, name=family: fm.glm(f, d, name), frame, 2)
        model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)
        x, y = frame.drop(columns="y"), frame["y"]
        assert_allclose(ours()[1:], model.fit(x, y).coef_, atol=2e-3)
        theirs = best_time(lambda model=model, x=x, y=y: model.fit(x, y), 2)
        task = f"glm, {family}, 1,000,000 rows, {numbers} numbers and {levels} levels"
        yield Row(task, best_time(ours, 1.5), "glum", theirs, 2)


def curves():
    random, dose = np.random.default_rng(0), np.array([0, 0.5, 1, 2, 4, 8, 16, 32])
    folder = Path(os.environ.get("DRC_RSCRIPT", "Rscript")).parent
    for name, arguments, mean in [
        ("LL.2", "b, e", 1 - 1 / (1 + (dose / 3) ** 1.5)),
        ("LL.3", "b, d, e", 0.8 / (1 + (dose / 3) ** 1.5)),
    ]:
        frame = pd.DataFrame({"dose": dose, "n": 50, "y": random.binomial(50, mean)})
        formula, options = (
            f"y/n ~ {name}(dose, {arguments})",
            {"weights": "n", "family": "binomial"},
        )
        ours = on_new_tables(lambda d, f=formula, o=options: fm.nls(f, d, **o), frame, 500)
        call = f"drm(y/n ~ dose, weights = n, data = d, fct = {name}(), type = 'binomial')"
        with mock.patch.dict(os.environ, PATH=f"{folder}{os.pathsep}{os.environ['PATH']}"):
            seconds, values = best_time_in_r(call, frame, setup="suppressMessages(library(drc))")
        assert_allclose(ours()[arguments.split(", ")], values, rtol=5e-3)
        yield Row(f"nls, binomial {name}, no start, 8 rows", best_time(ours), "drc", seconds, 10)


def rows(words=()):
    for part in small, million, curves:
        if not words or part.__name__ in words:
            yield from part()


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
