"""The bootstrap: of residuals, of cases, wild and parametric.

The schemes are those of Davison and Hinkley (1997), "Bootstrap Methods and their Application",
chapters 6 and 7. Each refit starts at the estimates, and so keeps to their basin.
"""

from __future__ import annotations

import contextlib
import math
import numbers
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from formulamodels.arrays import Floats, Ints
from formulamodels.errors import ArgumentError, Error, FitError, check_choice, warn
from formulamodels.inference.influence import leverage
from formulamodels.parallel import with_progress
from formulamodels.problem import Draws, Problem, Solution

MAX_DRAWS = 10_000_000
_CELLS = 1 << 19  # draws times rows at a time: little memory, and soon done if Ctrl-C comes
_FEW_DRAWS = 16
# Draws between two steps of the progress bar. Refits that estimate their weights are the slow ones.
_MOST_QUICK_DRAWS, _MOST_SLOW_DRAWS = 4096, 32


class Sandwich(NamedTuple):
    """What the draws take from a sandwich: its power of 1 - leverage, and each row's cluster."""

    power: float
    clusters: Ints | None


def bootstrap(
    problem: Problem,
    solution: Solution,
    count: int,
    kind: str | None,
    seed: int,
    sandwich: Sandwich | None = None,
) -> Floats:
    """Coefficients for `count` draws, in rows. The default kind assumes no more than the fit."""
    if problem.errors.is_normal:
        kinds = ["wild", "residual", "case"] if sandwich else ["residual", "case", "wild"]
    else:
        kinds = ["case", "parametric"] if sandwich else ["parametric", "case"]
    kind = kinds[0] if kind is None else kind
    check_choice("kind", kind, kinds)
    check_draws(count, seed)
    problem.errors.check_independent("The bootstrap")
    if problem.nobs == solution.rank:
        raise FitError("The fit is exact, so there is no noise to resample.")
    sampler = _Sampler(problem, solution, sandwich, np.random.default_rng(seed))
    draw, size = getattr(sampler, kind), len(problem.table)
    # Even a large table takes several draws at a time, to share the building of its design.
    each = max(_CELLS // size, min(_FEW_DRAWS, _FEW_DRAWS * _CELLS // size), 1)
    each = min(each, _MOST_SLOW_DRAWS if problem.errors.is_estimated else _MOST_QUICK_DRAWS)
    pieces = [min(each, count - done) for done in range(0, count, each)]
    refits = (refit_each(problem, solution, draw(piece)) for piece in pieces)
    draws = np.concatenate(list(with_progress(refits, len(pieces), "bootstrap")))
    if solution.rank:
        warn_of_failures(draws)
    return draws


class _Sampler:
    """A method for each kind of bootstrap, which gives a number of draws."""

    def __init__(
        self,
        problem: Problem,
        solution: Solution,
        sandwich: Sandwich | None,
        random: np.random.Generator,
    ) -> None:
        self.problem, self.solution, self.random = problem, solution, random
        self.has_sandwich, self.used = sandwich is not None, np.flatnonzero(problem.weights)
        self.fitted = problem.model.mean(solution.coef, problem.table)
        # Rows are drawn in units: each alone, or a cluster together.
        self.units, self.count = np.arange(problem.nobs), problem.nobs
        # Residuals are smaller than errors, by the share of the rows that the fit has used up.
        self.residuals = (problem.response - self.fitted)[self.used]
        if sandwich and sandwich.power:
            shares = 1 - leverage(problem, solution)[self.used]
            self.residuals *= np.where(shares > 0, shares**-sandwich.power, 0)
        else:
            self.residuals *= math.sqrt(problem.nobs / (problem.nobs - solution.rank))
        if sandwich and sandwich.clusters is not None:
            labels, self.units = np.unique(sandwich.clusters[self.used], return_inverse=True)
            self.count = len(labels)
            self.residuals *= math.sqrt(self.count / (self.count - 1))

    def residual(self, draws: int) -> Draws:
        sqrt_weights = np.sqrt(self.problem.weights[self.used])
        pool = self.problem.errors.centred(self.residuals * sqrt_weights)
        picks = self.random.integers(len(pool), size=(draws, len(pool)))
        return self._with_errors(pool[picks] / sqrt_weights)

    def wild(self, draws: int) -> Draws:
        if self.has_sandwich:
            # Random signs give short tails where a few rows have most of the variance. With 10 or
            # 20 such rows they covered 90% of the time in simulations, and normal factors 94%.
            factors = self.random.standard_normal((draws, self.count))
        else:
            factors = 2.0 * self.random.integers(2, size=(draws, self.count)) - 1
        return self._with_errors(self.residuals * factors[:, self.units])

    def case(self, draws: int) -> Draws:
        picks = self.random.integers(self.count, size=(draws, self.count))
        cells = picks + self.count * np.arange(draws)[:, None]
        by_unit = np.bincount(cells.ravel(), minlength=picks.size).reshape(picks.shape)
        counts = np.zeros((draws, len(self.fitted)))
        counts[:, self.used] = by_unit[:, self.units]
        return Draws(counts, are_counts=True)

    def parametric(self, draws: int) -> Draws:
        errors, means = self.problem.errors, np.tile(self.fitted, (draws, 1))
        dispersion = errors.dispersion(self.solution, self.problem.nobs)
        return Draws(errors.simulate(self.random, means, dispersion), are_counts=False)

    def _with_errors(self, errors: Floats) -> Draws:
        responses = np.tile(self.problem.response, (len(errors), 1))
        responses[:, self.problem.counted] = self.fitted[self.used] + errors
        return Draws(responses, are_counts=False)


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
    """Coefficients for each draw, or NaN where a refit fails. The errors must be independent."""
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
        if len(known := column[~np.isnan(column)]) and not np.isnan(far):
            row[:] = np.quantile(known, special.ndtr([-far, far]))
    return ends
