"""The bootstrap."""

from __future__ import annotations

import numbers

import numpy as np
from scipy import special

from formulamodels.arrays import Floats
from formulamodels.error_models.robust import Robust
from formulamodels.errors import FitError, FormulaError, check_choice, warn
from formulamodels.inference.refitting import Draws, refit_each
from formulamodels.parallel import with_progress
from formulamodels.problem import Problem, Solution

MAX_DRAWS = 10_000_000
_CELLS = 1 << 19  # draws times rows at a go: little memory, and soon done if Ctrl-C comes


def bootstrap(
    problem: Problem, solution: Solution, fitted: Floats, count: int, kind: str, seed: int
) -> Floats:
    """Coefficients for `count` draws, in rows."""
    check_choice("kind", kind, ["residual", "case", "wild"])
    for argument, value, least in [("n", count, 1), ("seed", seed, 0)]:
        if not isinstance(value, numbers.Integral) or value < least:
            raise FormulaError(f"`{argument}` must be a whole number from {least}, not {value!r}.")
    if count > MAX_DRAWS:
        raise FormulaError(f"`n` is {count:,}, and the limit is {MAX_DRAWS:,} draws.")
    if problem.whitening is not None:
        raise FitError("The bootstrap takes rows to be independent, and these are correlated.")
    if problem.nobs == solution.rank:
        raise FitError("The fit is exact, so there is no noise to resample.")
    random, size = np.random.default_rng(seed), len(fitted)
    weights = np.ones(size) if problem.weights is None else problem.weights.values
    used = np.flatnonzero(weights)
    # Residuals are smaller than errors, by the share of the rows that the fit has used up.
    residuals = (problem.response - fitted)[used] * np.sqrt(len(used) / (len(used) - solution.rank))
    sqrt_weights = np.sqrt(weights[used])
    pool = residuals * sqrt_weights
    # A robust fit has centred its residuals in its own sense, and outliers would shift their mean.
    pool = pool if isinstance(problem.reweighting, Robust) else pool - np.mean(pool)
    pool = pool / np.std(pool) if problem.known_sd else pool

    def refits(draws: int) -> Floats:
        picks = random.integers(2 if kind == "wild" else len(used), size=(draws, len(used)))
        if kind == "case":
            cells = used[picks] + size * np.arange(draws)[:, None]
            counts = np.bincount(cells.ravel(), minlength=draws * size).reshape(draws, size)
            return refit_each(problem, solution, Draws(counts.astype(np.float64), are_counts=True))
        noise = residuals * (2 * picks - 1) if kind == "wild" else pool[picks] / sqrt_weights
        responses = np.tile(problem.response, (draws, 1))
        responses[:, used if len(used) < size else slice(None)] = fitted[used] + noise
        return refit_each(problem, solution, Draws(responses, are_counts=False))

    # Even a large table takes several draws at a go, to share the building of its design.
    each = max(_CELLS // size, min(16, 16 * _CELLS // size), 1)
    each = min(each, 4096 if problem.reweighting is None else 32)
    pieces = [min(each, count - done) for done in range(0, count, each)]
    draws = np.concatenate(list(with_progress(map(refits, pieces), len(pieces), "bootstrap")))
    if failed := np.count_nonzero(np.isnan(draws).all(axis=1) & (solution.rank > 0)):
        warn(
            f"{failed} of {count} bootstrap refits failed, and their rows are NaN. Intervals from "
            "the others may be too narrow."
        )
    return draws


def percentile_interval(draws: Floats, reach: float) -> Floats:
    """Percentiles as far out as a normal's `reach`, which Student's t has widened (Hesterberg)."""
    tails = special.ndtr([-reach, reach])
    columns = (column[~np.isnan(column)] for column in draws.T)
    ends = [np.quantile(c, tails) if len(c) else [np.nan] * 2 for c in columns]
    return np.reshape(ends, (-1, 2))
