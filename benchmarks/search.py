"""How often the search finds the best fit.

python -m benchmarks.search [nist] [seen] [held-out] [rough] [first seed] [last seed]
"""

import sys
import time
import warnings

import numpy as np

import formulamodels as fm
from benchmarks.families import HELD_OUT, SEEN, problem
from benchmarks.timing import show
from tests.support import shared


def attempt(formula, data, **options):
    """The sum of squares, or NaN after an error, and the time taken."""
    began = time.perf_counter()
    try:
        rss = fm.nls(formula, data, **options).rss
    except fm.FitError:
        rss = np.nan
    return rss, time.perf_counter() - began


def roughly(values, random):
    return {name: value * 10 ** random.uniform(-1, 1) for name, value in values.items()}


def report(title, cases):
    """Each case is a name, a formula, a table, a start and the sum of squares to reach."""
    reached, worse, times = 0, 0, []
    for name, formula, data, start, target in cases:
        rss, seconds = attempt(formula, data, start=start)
        times.append(seconds)
        if rss <= target * (1 + 1e-6) + 1e-20 * (name == "Lanczos1"):
            reached += 1
        else:
            worse += bool(np.isfinite(rss))
            print(f"  {name}: {formula}: {rss / target:.4g} times the target", file=sys.stderr)
    print(
        f"| {title} | {reached} of {len(times)} ({reached / len(times):.1%}) | {worse} | "
        f"{show(np.median(times))} | {show(max(times))} |"
    )


def nist(draws):
    random = np.random.default_rng(0)
    for name, about in shared("nist/nonlinear.json").items():
        data = shared(f"nist/nonlinear/{name}.csv")
        for start in [roughly(about["certified"], random) for _ in range(draws)] or [None]:
            yield name, about["formula"], data, start, about["rss"]


def generated(families, seeds, rough=False):
    """Problems on which a fit from the true values converges, to the target."""
    random = np.random.default_rng(0)
    for family in families:
        for seed in seeds:
            formula, data, truth = problem(family, seed)
            target, _ = attempt(formula, data, start=truth, search=False)
            if np.isfinite(target):
                start = roughly(truth, random) if rough else None
                yield f"{family.name} {seed}", formula, data, start, target


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    words = [word for word in sys.argv[1:] if not word.isdigit()]
    seeds = range(*[int(word) for word in sys.argv[1:] if word.isdigit()] or (100, 124))
    fm.nls("y ~ a*sin(w*x)", {"x": np.arange(9), "y": np.sin(np.arange(9))})
    parts = {
        "nist": [("NIST, no start", nist(0)), ("NIST, rough starts", nist(10))],
        "seen": [(f"{len(SEEN)} tuning families, no start", generated(SEEN, seeds))],
        "held-out": [(f"{len(HELD_OUT)} held-out families, no start", generated(HELD_OUT, seeds))],
        "rough": [("Tuning families, rough starts", generated(SEEN, seeds, rough=True))],
    }
    for word in words or parts:
        for title, cases in parts[word]:
            report(title, cases)
