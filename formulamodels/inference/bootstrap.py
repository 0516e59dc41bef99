"""The bootstrap."""

from __future__ import annotations

import contextlib
import numbers
from dataclasses import replace

import numpy as np
from scipy import special

from formulamodels.arrays import Floats
from formulamodels.errors import ArgumentError, Error, FitError, check_choice, warn
from formulamodels.parallel import with_progress
from formulamodels.problem import Draws, Problem, Solution

MAX_DRAWS = 10_000_000
_CELLS = 1 << 19  # draws times rows at a go: little memory, and soon done if Ctrl-C comes


def bootstrap(
    problem: Problem, solution: Solution, fitted: Floats, count: int, kind: str, seed: int
) -> Floats:
    """Coefficients for `count` draws, in rows."""
    kinds = ["residual", "case", "wild"] if problem.errors.is_normal else ["parametric", "case"]
    check_choice("kind", kind, kinds)
    check_draws(count, seed)
    if not problem.errors.is_independent:
        raise FitError("The bootstrap takes rows to be independent, and these are correlated.")
    if problem.nobs == solution.rank:
        raise FitError("The fit is exact, so there is no noise to resample.")
    random, size = np.random.default_rng(seed), len(fitted)
    weights = problem.weights
    used = np.flatnonzero(weights)
    # Residuals are smaller than errors, by the share of the rows that the fit has used up.
    residuals = (problem.response - fitted)[used] * np.sqrt(len(used) / (len(used) - solution.rank))
    sqrt_weights = np.sqrt(weights[used])
    pool = problem.errors.centred(residuals * sqrt_weights)

    def refits(draws: int) -> Floats:
        if kind == "parametric":
            dispersion = problem.errors.dispersion(solution, problem.nobs)
            responses = problem.errors.simulate(random, np.tile(fitted, (draws, 1)), dispersion)
            return refit_each(problem, solution, Draws(responses, are_counts=False))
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
    each = min(each, 32 if problem.errors.is_estimated else 4096)
    pieces = [min(each, count - done) for done in range(0, count, each)]
    draws = np.concatenate(list(with_progress(map(refits, pieces), len(pieces), "bootstrap")))
    if solution.rank:
        warn_of_failures(draws)
    return draws


def check_draws(count: int, seed: int) -> None:
    """Refuse a number of draws or a seed that cannot be used."""
    check_whole_number("n", count, 1)
    check_whole_number("seed", seed, 0)
    if count > MAX_DRAWS:
        raise ArgumentError(f"`n` is {count:,}, and the limit is {MAX_DRAWS:,} draws.")


def check_whole_number(argument: str, value: object, least: int) -> None:
    """Refuse anything but a whole number from `least` up."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"`{argument}` must be a whole number from {least}, not {value!r}.")


def warn_of_failures(draws: Floats) -> None:
    """Say how many refits gave a row of NaN, if any did."""
    if failed := np.count_nonzero(np.isnan(draws).all(axis=1)):
        warn(
            f"{failed} of {len(draws)} bootstrap refits failed, and their rows are NaN. Intervals "
            "from the others may be too narrow."
        )


def refit_each(problem: Problem, solution: Solution, draws: Draws) -> Floats:
    """Coefficients for each draw. The rows' errors must be independent.

    Each refit starts at the estimates, and so keeps to their basin. One that fails gives NaN.
    """
    if not problem.errors.is_estimated:
        if draws.are_counts:
            draws = draws._replace(values=draws.values * problem.weights)
        if (batch := problem.model.refit_batch(problem, solution, draws)) is not None:
            return batch
    coef = np.full((len(draws.values), len(solution.coef)), np.nan)
    for row, draw in zip(coef, draws.values, strict=True):
        if not draws.are_counts:
            varied = replace(problem, response=draw)
        elif not problem.errors.is_estimated:
            varied = problem.with_weights(draw)
        else:  # to weights that are estimated anew, a row that is drawn twice is two rows
            varied = problem.take(np.repeat(np.arange(len(draw)), draw.astype(np.int64)))
        with contextlib.suppress(Error):
            _, again = varied.errors.refit(varied, solution)
            # With a level or a point of support gone, the same names would mean other things.
            if again.rank >= solution.rank:
                row[:] = again.coef
    return coef


def percentile_interval(draws: Floats, reach: Floats | float) -> Floats:
    """Percentiles as far out as a normal's `reach`, which Student's t has widened (Hesterberg)."""
    ends = np.full((draws.shape[1], 2), np.nan)
    for row, column, far in zip(ends, draws.T, np.broadcast_to(reach, len(ends)), strict=True):
        if len(known := column[~np.isnan(column)]):
            row[:] = np.quantile(known, special.ndtr([-far, far]))
    return ends
