"""Many curves, the bootstrap and profiles against their peers, and how often intervals cover.

python -m benchmarks.inference [curves] [bootstrap] [profile] [grouped] [coverage]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

import formulamodels as fm
from benchmarks.nonlinear import SHAPES, example
from benchmarks.timing import Row, best_time, best_time_in_r


def loop(function, x, responses, start):
    return np.array([curve_fit(function, x, y, start)[0] for y in responses])


def plate(shape, curves, rows=25):
    """Curves whose parameters differ by up to 20%, with 3% noise."""
    right, truth, function, _ = SHAPES[shape]
    random, x = np.random.default_rng(0), np.linspace(0.1, 10, rows)
    values = [value * random.uniform(0.8, 1.2, (curves, 1)) for value in truth.values()]
    mean = function(x, *values)
    y = mean + 0.03 * mean.std(axis=1, keepdims=True) * random.standard_normal(mean.shape)
    columns = {"well": np.arange(curves).repeat(rows), "x": np.tile(x, curves), "y": y.ravel()}
    return f"y ~ {right}", pd.DataFrame(columns), x, y


def curves():
    for shape in ("decay", "dose-response", "peak"):
        formula, frame, x, y = plate(shape, 10_000)
        _, truth, function, _ = SHAPES[shape]
        theirs = best_time(lambda: loop(function, x, y, [*truth.values()]))  # noqa: B023
        expected = loop(function, x, y[:200], [*truth.values()])
        for words, start, target in [("", truth, 20), (", no start", None, 1)]:

            def ours(formula=formula, frame=frame, start=start):
                fits = fm.nls_by(formula, frame, "well", start)
                return fits.coef, fits.stderr

            np.testing.assert_allclose(ours()[0][list(truth)][:200], expected, rtol=1e-3, atol=1e-3)
            task = f"`nls_by`, {shape}, 10,000 curves of 25 rows{words}"
            yield Row(task, best_time(ours), "`curve_fit` loop", theirs, target)


def bootstrap():
    for shape in ("decay", "dose-response"):
        formula, frame, x, start = example(shape, 25)
        fit, function = fm.nls(formula, frame, start), SHAPES[shape][2]
        residuals = fit.residuals * np.sqrt(fit.nobs / fit.df_resid)
        y = fit.fitted.to_numpy() + np.random.default_rng(0).choice(residuals, (1999, 25))
        arguments = (function, x, y, fit.coef.to_numpy())
        np.testing.assert_allclose(fit.bootstrap().std(), loop(*arguments).std(axis=0), rtol=0.1)
        theirs = best_time(lambda arguments=arguments: loop(*arguments))
        task = f"`bootstrap`, {shape}, 1,999 refits of 25 rows"
        yield Row(task, best_time(fit.bootstrap), "`curve_fit` loop", theirs, 20)


def profile():
    import lmfit

    for shape in ("decay", "dose-response"):
        formula, frame, x, start = example(shape, 25)
        fit = fm.nls(formula, frame, start)
        result = lmfit.Model(SHAPES[shape][2]).fit(frame.y.to_numpy(), x=x, **start)

        def peer(result=result):
            return lmfit.conf_interval(result, result, sigmas=[0.95])

        ends = [[points[0][1], points[-1][1]] for points in peer().values()]
        np.testing.assert_allclose(fit.confint(), ends, rtol=1e-3)
        task = f"`confint`, profile, {shape}, 25 rows"
        yield Row(task, best_time(fit.confint), "lmfit `conf_interval`", best_time(peer), 20)


def grouped():
    frame = plate("dose-response", 200)[1]
    frame["well"] = frame.well.astype("category")
    formula = "y ~ low + (top[well] - low)/(1 + (x/e[well])^h)"
    start = {"low": 10, "top": 100, "e": 3, "h": 2.5}
    in_r = "list(low = 10, top = rep(100, 200), e = rep(3, 200), h = 2.5)"
    theirs, answer = best_time_in_r(f"nls({formula}, d, {in_r})", frame)
    for words, given, target in [("", start, 10), (", no start", None, None)]:

        def ours(given=given):
            return fm.nls(formula, frame, given).coef

        np.testing.assert_allclose(ours(), answer, rtol=1e-3)
        task = f"`nls`, 200 groups with 2 own and 2 shared parameters, 5,000 rows{words}"
        yield Row(task, best_time(ours), "R `nls`", theirs, target)


def coverage(runs=1000):
    """95% intervals for Michaelis-Menten with 20 rows and normal errors."""
    random, x = np.random.default_rng(0), np.tile(np.geomspace(0.2, 10, 10), 2)
    hits = {}
    for _ in range(runs):
        fit = fm.nls(
            "y ~ V*x/(K + x)", {"x": x, "y": 200 * x / (1.5 + x) + random.normal(0, 10, 20)}
        )
        new = 200 * 2 / 3.5 + random.normal(0, 10)
        intervals = {
            "Wald, for K": (fit.confint(method="wald").loc["K"], 1.5),
            "Profile, for K": (fit.confint().loc["K"], 1.5),
            "Bootstrap, for K": (fit.confint(method="bootstrap").loc["K"], 1.5),
            "`derive`, for V/K": (fit.derive("V/K").iloc[0], 200 / 1.5),
            "`derive` by profile, for V/K": (
                fit.derive("V/K", method="profile").iloc[0],
                200 / 1.5,
            ),
            "Prediction, at x = 2": (fit.predict({"x": 2}, "prediction").iloc[0], new),
            "Inverse prediction, of x = 2": (fit.inverse_predict(new, "x").iloc[0], 2),
        }
        for name, (ends, truth) in intervals.items():
            hits[name] = hits.get(name, 0) + (ends.lower <= truth <= ends.upper)
        # The SD grows with the square of x, which the residual bootstrap would not allow for.
        robust = fm.lm("y ~ x", {"x": x, "y": x + x**2 * random.normal(size=20)}).with_vcov("HC3")
        ends = robust.confint(method="bootstrap").loc["x"]
        name = "Bootstrap after HC3, for a slope under unequal variances"
        hits[name] = hits.get(name, 0) + (ends.lower <= 1 <= ends.upper)
    return [f"| {name} | {count / runs:.1%} |" for name, count in hits.items()]


PARTS = {"curves": curves, "bootstrap": bootstrap, "profile": profile, "grouped": grouped}


def rows(words=()):
    for word in words or PARTS:
        yield from (PARTS | {"coverage": coverage})[word]()


if __name__ == "__main__":
    warnings.simplefilter("error", fm.FitWarning)
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
