"""Variance models, correlated errors, robust losses and Box-Cox, against R."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import formulamodels as fm
from benchmarks.timing import Row, best_time, best_time_in_r

FORMULA = "y ~ x + z + w"
CURVE, START = "y ~ a*exp(k*x)", {"a": 4, "k": 0.2}


def autoregressive(random, size, phi=0.6):
    shocks = random.normal(size=size)
    shocks[1:] *= np.sqrt(1 - phi**2)
    return lfilter([1], [1, -phi], shocks)


def table(size, errors):
    random = np.random.default_rng(size)
    x, z, w = random.uniform(1, 10, (3, size))
    mean = 2 + 3 * x + 0.5 * z - 0.2 * w
    noise = {
        "power": lambda: 0.2 * mean**0.8 * random.normal(size=size),
        "ar1": lambda: autoregressive(random, size),
        "outliers": lambda: random.standard_t(2, size),
        "skewed": lambda: mean * np.expm1(0.2 * random.normal(size=size)),
    }[errors]()
    return pd.DataFrame({"y": mean + noise, "x": x, "z": z, "w": w, "g": np.arange(size) // 20})


def against_r(task, ours, peer, call, frame, target=2, answer="coef(result)", rtol=1e-3):
    result = ours()
    setup = f"library({peer.partition(':')[0]})"
    seconds, values = best_time_in_r(call, frame, answer, setup)
    assert_allclose(result, values, rtol=rtol)
    return Row(f"{task}, {len(frame):,} rows", best_time(ours), peer, seconds, target)


def coef_of(function, *arguments, **options):
    return lambda: function(*arguments, **options).coef


def nlme():
    for errors, task, options, theirs in [
        ("power", "var_power()", {"weights": fm.var_power()}, "weights = varPower()"),
        ("power", "var_power(x)", {"weights": fm.var_power("x")}, "weights = varPower(form = ~x)"),
        ("ar1", "cor_ar1()", {"correlation": fm.cor_ar1()}, "correlation = corAR1()"),
        ("ar1", "cor_ar1(by)", {"correlation": fm.cor_ar1(by="g")}, "corAR1(form = ~1 | g)"),
    ]:
        frame = table(2000, errors)
        ours, call = coef_of(fm.gls, FORMULA, frame, **options), f"gls({FORMULA}, d, {theirs})"
        yield against_r(f"gls, {task}", ours, "nlme::gls", call, frame, 10)
    frame = table(2000, "power")
    ours = coef_of(fm.gls, FORMULA, frame, weights=fm.var_const_power("x"))
    call = f"gls({FORMULA}, d, weights = varConstPower(form = ~x))"
    yield against_r("gls, var_const_power(x)", ours, "nlme::gls", call, frame)
    ours = coef_of(fm.nls, CURVE, frame, START, weights=fm.var_power())
    call = f"gnls({CURVE}, d, start = c(a = 4, k = 0.2), weights = varPower())"
    yield against_r("nls, var_power()", ours, "nlme::gnls", call, frame)


def million():
    """Against our own plain fit, to show what the model of the errors costs."""
    for errors, task, options in [
        ("power", "var_power()", {"weights": fm.var_power()}),
        ("power", "var_power(x)", {"weights": fm.var_power("x")}),
        ("ar1", "cor_ar1()", {"correlation": fm.cor_ar1()}),
        ("ar1", "cor_ar1(by)", {"correlation": fm.cor_ar1(by="g")}),
    ]:
        frame = table(1_000_000, errors)
        ours, plain = partial(fm.gls, FORMULA, frame, **options), partial(fm.lm, FORMULA, frame)
        assert (abs(ours().coef - [2, 3, 0.5, -0.2]) < 0.05).all()
        yield Row(f"gls, {task}, 1,000,000 rows", best_time(ours), "fm.lm", best_time(plain))


def robust():
    for size in 100, 20_000:
        frame = table(size, "outliers")
        for loss, method in ("huber", "M"), ("bisquare", "MM"):
            ours = coef_of(fm.lm, FORMULA, frame, loss=loss)
            call = f'rlm({FORMULA}, d, method = "{method}")'
            yield against_r(f"lm, {loss}", ours, "MASS::rlm", call, frame)


def boxcox():
    def with_interval(frame):
        found = fm.boxcox(FORMULA, frame)
        found.confint()
        return round(found.lam, 1)

    for size in 100, 100_000:
        frame, answer = table(size, "skewed"), "round(result$x[which.max(result$y)], 1)"
        ours, call = partial(with_interval, frame), f"boxcox({FORMULA}, data = d, plotit = FALSE)"
        yield against_r("boxcox", ours, "MASS::boxcox", call, frame, answer=answer)


def rows(words=()):
    for part in nlme, million, robust, boxcox:
        if not words or part.__name__ in words:
            yield from part()


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
