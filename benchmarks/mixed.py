"""Mixed models beside R's nlme and lme4.

`python -m benchmarks.mixed` runs `speed` and `growth`. Name `starts` or `coverage` to run those.
"""

import itertools
import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd

import formulamodels as fm
from benchmarks.timing import Row, best_time, best_time_in_r, show
from tests.mixed import cases

LOGISTIC, TRUTH = "y ~ A/(1 + exp((m - x)/s))", {"A": 10.0, "m": 5.0, "s": 1.2}
LINE = "y ~ x + (x | g)"


def growth_curves(groups, seed=0, rows=10):
    """Logistic curves whose height has the SD 1.5, and whose middle has the SD 0.6."""
    random = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), rows), np.tile(np.linspace(0.5, 10, rows), groups)
    height, middle = random.normal([10, 5], [1.5, 0.6], (groups, 2))[g].T
    y = height / (1 + np.exp((middle - x) / 1.2)) + random.normal(0, 0.3, len(x))
    return pd.DataFrame({"y": y, "x": x, "g": g})


def lines(groups, seed=0, rows=10):
    """Lines about 2 + x/2, whose intercept has the SD 1, and whose slope has the SD 0.3."""
    random = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), rows), random.uniform(0, 10, groups * rows)
    intercept, slope = random.normal([2, 0.5], [1, 0.3], (groups, 2))[g].T
    return pd.DataFrame({"y": intercept + slope * x + random.normal(0, 1, len(x)), "x": x, "g": g})


def nonlinear(data, start=TRUTH):
    return fm.nlme(LOGISTIC, data, "A + m | g", start)


def linear(data):
    return fm.lme(LINE, data)


def speed():
    """Each of our calls has a new table, and gives the standard errors too."""
    in_r = {
        "nlme": f"nlme({LOGISTIC}, d, A + m + s ~ 1, A + m ~ 1 | g, start = c(10, 5, 1.2))",
        "lme": "lme(y ~ x, d, ~ x | g)",
        "lmer": f"lmer({LINE}, d, control = lmerControl(calc.derivs = FALSE))",
    }
    tasks = [
        ("nlme", nonlinear, growth_curves, ["nlme"]),
        ("nlme, no start", lambda data: nonlinear(data, None), growth_curves, ["nlme"]),
        ("lme", linear, lines, ["lme", "lmer"]),
    ]
    print("| Task | Ours | Peer | Theirs | Ratio | Target |\n|---|---|---|---|---|---|")
    for (groups, target), (task, call, make, peers) in itertools.product(
        [(20, 3), (2000, 20)], tasks
    ):
        data = make(groups)
        fit, tables = call(data), itertools.cycle([data.copy() for _ in range(100)])
        ours = best_time(lambda call=call, tables=tables: call(next(tables)).stderr, budget=1)
        for peer in peers:
            setup = f"suppressMessages(library({'lme4' if peer == 'lmer' else 'nlme'}))"
            setup += f"; d$g <- factor(d$g); invisible({in_r[peer]})"
            theirs, coef = best_time_in_r(in_r[peer], data, "fixef(result)", setup, budget=1)
            assert (np.abs(fit.coef - coef) < 0.05 * fit.stderr).all()
            wanted = None if "no start" in task else target
            print(Row(f"{task}, {groups:,} groups of 10", ours, peer, theirs, wanted), flush=True)


def growth():
    """Time and memory for each group should stay level."""
    print("\n| Task | Groups | Time | For each group | Peak bytes a row |\n|---|---|---|---|---|")
    for task, call, make in [("nlme", nonlinear, growth_curves), ("lme", linear, lines)]:
        for groups in (1_000, 10_000, 100_000):
            data = make(groups)
            tracemalloc.start()
            call(data).summary()
            peak = tracemalloc.get_traced_memory()[1] / len(data)
            tracemalloc.stop()
            seconds = best_time(lambda call=call, data=data: call(data).stderr)
            cells = [task, f"{groups:,}", show(seconds), show(seconds / groups), f"{peak:.0f}"]
            print("| " + " | ".join(cells) + " |", flush=True)


def starts(tries=10):
    """Starts within a factor of three of R's estimates. The target is 95%."""
    random, reached = np.random.default_rng(0), []
    for name in cases.NONLINEAR:
        best = cases.nonlinear(name)
        for _ in range(tries):
            start = (best.coef * 3 ** random.uniform(-1, 1, len(best.coef))).to_dict()
            try:
                fit = cases.nonlinear(name, start)
                outcome = f"log-likelihood {fit.loglik - best.loglik:+.2f}"
                reached.append(abs(fit.loglik - best.loglik) < 0.01)
            except fm.Error as error:
                outcome = str(error)
                reached.append(False)
            if not reached[-1]:
                print(f"{name} from {np.round([*start.values()], 2)}: {outcome}")
    print(f"{sum(reached)} of {len(reached)} rough starts reached the same fit; the target is 95%")


def coverage(tables=2000, profiled=250):
    """How often 95% intervals hold the truth, with 12 groups. The target is 92 to 97%.

    Those of the SDs take longer, and are worked out on the first `profiled` tables.
    """
    tasks = [
        ("nlme", nonlinear, growth_curves, [10, 5, 1.2], [1.5, 0.6, 0, 0.3]),
        ("lme", linear, lines, [2, 0.5], [1, 0.3, 0, 1]),
    ]
    for task, call, make, coef, sds in tasks:
        hits = []
        for seed in range(tables):
            fit = call(make(12, seed))
            ends = pd.concat([fit.confint(), fit.random.confint() if seed < profiled else None])
            truth = (coef + sds)[: len(ends)]
            hits.append((ends["lower"] <= truth) & (truth <= ends["upper"]))
        shares = pd.DataFrame(hits).astype(float).mean()
        print(f"{task}:", ", ".join(f"{name} {share:.1%}" for name, share in shares.items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    for part in sys.argv[1:] or ["speed", "growth"]:
        {"speed": speed, "growth": growth, "starts": starts, "coverage": coverage}[part]()
