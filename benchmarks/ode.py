"""Differential equations: speed against SciPy and CasADi, and how often the best fit is found.

python -m benchmarks.ode                             the speed of a fit from its start
python -m benchmarks.ode errors                      standard errors against CVODES at 1e-10
python -m benchmarks.ode none|rough [first] [last]   the search, with these seeds
"""

import contextlib
import io
import sys
import time
import warnings

import numpy as np

import formulamodels as fm
from benchmarks import ode_problems
from benchmarks.ode_peers import Peer, with_casadi, with_odeint
from benchmarks.timing import Row, best_time, show
from tests.support import shared

PEERS = {"odeint": (with_odeint, 5), "CasADi": (with_casadi, 2)}


def fit(problem, table, start, **options):
    keys = {key: problem.get(key) for key in ("time", "experiment", "bounds")}
    return fm.nls(problem["formula"], table, start, pooled=True, **keys, **options)


def published():
    for name, problem in shared("ode.json").items():
        yield name, problem, shared(f"ode/{name}.csv")


def speed():
    ratios = {peer: [] for peer in PEERS}
    for name, problem, table in published():
        start, target = problem["start"], problem["best_rss"]
        assert abs(fit(problem, table, start).rss / target - 1) < 1e-6
        copies = [table.copy() for _ in range(1000)]
        ours = best_time(lambda: fit(problem, copies.pop(), start))  # noqa: B023
        for peer, (prepare, least) in PEERS.items():
            call = prepare(Peer(problem, table))
            with contextlib.redirect_stderr(io.StringIO()):  # CasADi reports each failed trial
                note = "" if call() < target * (1 + 1e-4) else " (misses the optimum)"
                theirs = best_time(call)
            ratios[peer].append(theirs / ours)
            print(Row(f"`{name}`", ours, peer + note, theirs, least), flush=True)
    for peer, each in ratios.items():
        print(f"| Median | | {peer} | | {np.median(each):.1f}x | 20x |")


def errors():
    for name, problem, table in published():
        ours = fit(problem, table, problem["start"])
        free = ours.stderr.notna().to_numpy()  # a parameter at its bound has none
        jacobian = with_casadi(Peer(problem, table), 1e-10).keywords["jac"](ours.coef.to_numpy())
        factor = np.linalg.inv(np.linalg.qr(jacobian[:, free], "r"))
        gap = np.abs(ours.stderr[free] / ours.sigma / np.linalg.norm(factor, axis=1) - 1).max()
        print(f"| `{name}` | {abs(ours.rss / problem['best_rss'] - 1):.0e} | {gap:.0e} |")


def cases(seeds):
    """Each kind of problem, as its name, description, table, seed and best known fit."""
    real = [(name, *ode_problems.real(name)) for name in ode_problems.REAL]
    for seed in seeds:
        for name, problem, table in published():
            if name not in ("sneyd", "fujita") or seed == 0:
                yield "ode.json", name, problem, table, seed, problem["best"]
        for name, problem, table in real:
            yield "Example tables", name, problem, table, seed, problem["start"]
        for name in ode_problems.SIMULATED:
            problem, table = ode_problems.simulated(name, seed)
            yield "Simulated", name, problem, table, seed, problem["start"]


def search(kind, first=0, last=0):
    """From no start, or from the best values each times a factor between 0.1 and 10."""
    results = {}
    for family, name, problem, table, seed, best in cases(range(int(first), int(last) + 1)):
        try:
            target = fit(problem, table, best, search=False).rss
        except fm.FitError:
            continue
        random, start = np.random.default_rng([seed, *name.encode()]), None
        if kind == "rough":
            start = {key: value * 10 ** random.uniform(-1, 1) for key, value in best.items()}
        began = time.perf_counter()
        try:
            rss = fit(problem, table, start).rss
        except fm.FitError:
            rss = np.nan
        seconds = time.perf_counter() - began
        results.setdefault(family, []).append((rss <= target * (1 + 1e-6), seconds))
        if not rss <= target * (1 + 1e-6) or seconds > 1:
            print(f"  {name}, seed {seed}: {rss / target:.4g}, {show(seconds)}", file=sys.stderr)
    for family, pairs in results.items():
        reached, times = np.array(pairs).T
        cells = f"{reached.sum():.0f} of {len(times)}", show(np.median(times)), show(max(times))
        print(f"| {family}, start: {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    match sys.argv[1:]:
        case []:
            speed()
        case ["errors"]:
            errors()
        case arguments:
            search(*arguments)
