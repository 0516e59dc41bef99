"""Linear fits and their members, against R, formulaic and statsmodels.

Words on the command line select parts: small, large, shapes, levels, memory, members.
"""

import functools
import sys
import tracemalloc

import numpy as np
import pandas as pd
from scipy import linalg

import formulamodels as fm
from benchmarks.timing import Row, best_time, best_time_in_r

MAIN = "y ~ x1*x2 + x3 + x4 + x5 + g"


def table(size, levels=20, numeric=5):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{i + 1}": rng.normal(i % 5, 1, size) for i in range(numeric)})
    codes = rng.permutation(size) % levels
    frame["y"] = frame.sum(axis=1) + np.sin(codes) + rng.normal(size=size)
    return frame.assign(g=pd.Categorical.from_codes(codes, [f"l{i:04}" for i in range(levels)]))


def ours(formula, frame):
    fit = fm.lm(formula, frame)
    return fit.coef, fit.stderr


def formulaic_cholesky(formula, frame):
    import formulaic

    y, x = map(np.asarray, formulaic.model_matrix(formula, frame, output="numpy"))
    factor = linalg.cho_factor(x.T @ x)
    coef = linalg.cho_solve(factor, x.T @ y)
    variance = np.sum((y - x @ coef) ** 2) / (len(x) - len(coef))
    return coef.ravel(), np.sqrt(variance * linalg.cho_solve(factor, np.eye(len(coef))).diagonal())


def statsmodels_fit(formula, frame):
    import statsmodels.formula.api as smf

    return smf.ols(formula, frame).fit()


def statsmodels_ols(formula, frame):
    fit = statsmodels_fit(formula, frame)
    return fit.params, fit.bse


PEERS = {"formulaic + Cholesky": formulaic_cholesky, "statsmodels": statsmodels_ols}


def compare(task, formula, frame, targets):
    """Time a fit to `coef` and `stderr` beside each peer. Peers order the columns differently."""
    expected = np.sort(np.concatenate(ours(formula, frame)))
    seconds = best_time(lambda: ours(formula, frame))
    task = f"lm, {task}, {len(frame):,} rows"
    for peer, target in targets.items():
        if peer == "R":
            call = f"summary(lm({formula}, d))"
            theirs, answer = best_time_in_r(call, frame, "coef(result)[, 1:2]", "library(splines)")
        else:
            call = functools.partial(PEERS[peer], formula, frame)
            answer, theirs = np.concatenate(call()), best_time(call)
        np.testing.assert_allclose(np.sort(answer), expected, rtol=1e-6, atol=1e-9)
        yield Row(task, seconds, peer, theirs, target)


def small():
    yield from compare("27 columns", MAIN, table(100), {"R": 2, "formulaic + Cholesky": 2})
    yield from compare("a line", "y ~ x1", table(100), {"R": 2})
    yield from compare("poly and log", "y ~ poly(x1, 3) + log(x5 + 9)", table(100), {"R": 2})
    yield from compare("27 columns", MAIN, table(10_000), {"R": 2})


def large():
    targets = {"R": 5, "formulaic + Cholesky": 2, "statsmodels": 30}
    yield from compare("27 columns", MAIN, table(1_000_000), targets)


def shapes():
    frame, both = table(1_000_000, levels=8), {"R": 5, "formulaic + Cholesky": 2}
    yield from compare("a line", "y ~ x1", frame, both)
    yield from compare("slopes by group", "y ~ x1*g + x2", frame, both)
    yield from compare("a cubic surface", "y ~ poly(x1, x2, degree = 3)", frame, {"R": 5})
    yield from compare("a spline", "y ~ ns(x1, 6)", frame, {"R": 5})
    yield from compare("collinear", "y ~ x5 + I(x5^2) + I(x5^3) + I(x5^4) + g", frame, {"R": 5})
    wide = table(20_000, numeric=200).drop(columns="g")
    yield from compare("200 numeric columns", "y ~ " + " + ".join(wide.columns[:-1]), wide, both)


def levels():
    targets = {"R": 1, "formulaic + Cholesky": 2}
    yield from compare("1,000 levels", "y ~ x1 + g", table(10_000, levels=1000), targets)


def memory():
    frame = table(10_000_000)
    tracemalloc.start()
    width = len(ours(MAIN, frame)[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sizes = f"peak {peak / 1e6:.0f} MB; the design matrix would take {width * 80} MB"
    yield Row(f"lm, 10,000,000 rows ({sizes})", best_time(lambda: ours(MAIN, frame)))


def members():
    from statsmodels.stats.anova import anova_lm

    for frame in table(100), table(100_000):
        fit, peer = fm.lm(MAIN, frame), statsmodels_fit(MAIN, frame)
        for task, (call, theirs) in _member_calls(fit, peer, frame, anova_lm).items():
            answer = call()
            if theirs:
                np.testing.assert_allclose(answer, theirs(), rtol=1e-6)
            name, seconds = ("statsmodels", best_time(theirs)) if theirs else ("", None)
            yield Row(
                f"{task}, {len(frame):,} rows", best_time(call, 0.1), name, seconds, theirs and 2
            )


def _member_calls(fit, peer, frame, anova_lm):
    return {
        "predict with an interval": (
            lambda: fit.predict(frame, "prediction")["upper"],
            lambda: peer.get_prediction(frame).conf_int(obs=True)[:, 1],
        ),
        # statsmodels does these two in part when it fits, and keeps the rest once it has done it.
        "lm and augment": (
            lambda: fm.lm(MAIN, frame).augment()[".cooksd"],
            lambda: statsmodels_fit(MAIN, frame).get_influence().cooks_distance[0],
        ),
        "lm and with_vcov": (
            lambda: fm.lm(MAIN, frame).with_vcov("HC3").stderr["x3"],
            lambda: statsmodels_fit(MAIN, frame).HC3_se["x3"],
        ),
        "test": (lambda: fit.test("x3 = x4").statistic, lambda: peer.f_test("x3 = x4").fvalue),
        "anova, type 2": (
            lambda: fm.anova(fit, type=2)["F"]["x1"],
            lambda: anova_lm(peer, typ=2)["F"]["x1"],
        ),
        "summary": (lambda: str(fit.summary()), None),
        "derive": (lambda: fit.derive("x3/x4"), None),
        "vif": (fit.vif, None),
        "curvature": (fit.curvature, None),
        "model_matrix": (lambda: fm.model_matrix(MAIN, frame), None),
        "select_degree": (lambda: fm.select_degree("y ~ x1 + x2", frame), None),
    }


def rows(words=()):
    for part in small, large, shapes, levels, memory, members:
        if not words or part.__name__ in words:
            yield from part()


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
