"""M-estimates with Huber's loss, and Yohai's (1987) MM-estimates with Tukey's bisquare.

An MM-estimate takes its scale from an S-estimate, which half of the rows cannot spoil, and then
minimises the bisquare loss at that scale. Constants and standard errors are those of `MASS::rlm`.
A nonlinear model is stood in for by its tangent, which each round of IRLS renews.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.factor import Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.error_models import m_estimation as robust
from formulamodels.error_models.irls import UnsettledError, irls, tolerance
from formulamodels.error_models.linearisation import directions, sparse_tangent, tangent
from formulamodels.errors import DataError, Error, FitError
from formulamodels.problem import ErrorModel, Problem, Progress, Solution

_SEARCH_ROWS = 400  # or ten for each coefficient: the sample on which subsets are tried
_MANY_ROWS, _MANY_COLUMNS = 5000, 100  # past these, only the best start is followed to its end
_AS_SMALL = 1.01  # times the least scale: an earlier start with no more is preferred
_ROUNDING = 1e-14  # of a typical response: the scale of residuals that are only rounding
_MOST_DIGITS_LOST = 1e6  # a move of so many scales leaves the tangent's residuals too few digits
_TRACE = 1e-12  # of weight: it keeps a coefficient defined when all of its rows are rejected
_ROUNDS = 80  # each solves on the tangent plane, so a fit that takes more is running off
_SCALE_STEPS = 8  # of Newton's, from the median absolute residual
_TIE = 1e-5  # scales or losses this close belong to one optimum
_STRICT = functools.partial(robust.bisquare, reach=robust.BREAKDOWN)


@dataclass(frozen=True)
class Huber:
    """Huber's loss with the tuning constant `k` and maybe a known `scale`, from `fm.huber`."""

    k: float = robust.HUBER
    scale: float | None = None


@dataclass(frozen=True, eq=False)
class Robust(ErrorModel):
    """A `loss` that outliers cannot dominate, and after a fit the residuals' robust `scale`.

    The problem that it returns keeps the user's weights. The solution is that of least squares on
    Huber's (1981) pseudo-observations, the fitted values plus `bounded` residuals. It has the
    robust estimates, and its covariance and sums of squares are the ones that hold for them.
    """

    loss: str = "huber"
    k: float = robust.HUBER
    known_scale: float | None = None
    scale: float = math.nan
    rss: float = math.nan  # of the residuals themselves
    robust_weights: Floats = field(default_factory=lambda: np.empty(0))
    bounded: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def is_estimated(self) -> bool:
        """Whether a refit must estimate the scale and the weights again."""
        return True

    @property
    def has_likelihood(self) -> bool:
        """A robust loss is the logarithm of no density that the errors are taken to have."""
        return False

    def without_rows(self) -> Self:
        """What an `Estimate` keeps."""
        return replace(super().without_rows(), robust_weights=np.empty(0), bounded=np.empty(0))

    def deviance(self, solution: Solution) -> float:
        """The residual sum of squares, with the user's weights alone."""
        return self.rss

    def sigma(self, solution: Solution, nobs: int) -> float:
        """The robust scale."""
        return self.scale

    def noise(self, solution: Solution, nobs: int) -> float:
        """The robust scale."""
        return self.scale

    def working_residuals(self, residuals: Floats) -> Floats:
        """The residuals as the loss has pulled them in."""
        return self.bounded

    def centred(self, errors: Floats) -> Floats:
        """The fit has centred them in its own sense, and outliers would shift their mean."""
        return errors

    def final_weights(self, size: int) -> Floats:
        """The user's weights, times those that the loss left."""
        return super().final_weights(size) * self.robust_weights

    def notes(self, table: ModelFrame | None) -> list[str]:
        """Name the loss, and the rows that it discounts."""
        text = f"Robust loss: {self.loss}" + ("" if self.k == robust.HUBER else f", k = {self.k:g}")
        text += "" if self.known_scale is None else ", at the given scale"
        if table is None:
            return [text]
        low = self.robust_weights < 0.5
        rows = table.rows_where(low) if low.any() else "no row"
        return [f"{text}, with less than half weight in {rows}"]

    @property
    def _weighing(self) -> robust.Loss:
        return (
            functools.partial(robust.huber, k=self.k) if self.loss == "huber" else robust.bisquare
        )

    def fit(self, problem: Problem, *starts: Solution) -> tuple[Problem, Solution]:
        """Estimate from the best start near any of the `starts`. The first wins ties."""
        if problem.nobs <= starts[0].rank:
            raise DataError("A robust fit needs more rows than coefficients.")
        rows, near = _Rows(problem, starts[0].rank), list(starts)
        if self.loss == "bisquare":
            near = [each for start in starts for each in rows.starts_near(start)]
        if len(near) > 1 and (problem.nobs > _MANY_ROWS or starts[0].rank > _MANY_COLUMNS):
            # It would take too long to follow each start to its end.
            scales = [self.scale_at(problem, start) for start in near]
            near = [near[np.argmax(scales <= _AS_SMALL * np.nanmin(scales))]]
        # An S-estimate may reject all the rows that show a curve's peak, so the starts compete too.
        return self._from(rows, near, [] if problem.model.is_linear else starts)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate the scale and the weights again, in the basin of the present estimates."""
        return self._from(_Rows(problem, solution.rank), [solution], [])

    def scale_at(self, problem: Problem, solution: Solution) -> float:
        """The median absolute residual as an SD, at coefficients that need be no optimum."""
        rows = _Rows(problem, solution.rank)
        scale = float(rows.scales.mad(rows.residuals(solution)[rows.counted]))
        return math.inf if math.isnan(scale) else scale

    def weights_at(self, problem: Problem, solution: Solution) -> Floats:
        """Weights that reject the outliers from such coefficients."""
        residuals = problem.weighted(problem.residuals(solution.coef))
        return problem.weights * robust.bisquare(residuals / self.scale_at(problem, solution))[0]

    def _from(
        self, rows: _Rows, starts: Sequence[Solution], others: Sequence[Solution]
    ) -> tuple[Problem, Solution]:
        """The estimate of least scale. The `others` start only an MM-estimate's last stage."""
        scale = self.known_scale
        if self.loss == "huber" and scale is None:
            found = rows.settle_each(starts, self._weighing, rows.scales.mad)
            scale, solution = _first_of_least(found, [scale for scale, _ in found])
            return self._finished(rows, solution, scale)
        if scale is None:
            try:
                found = rows.settle_each(starts, _STRICT, rows.scales.m_scale)
            except UnsettledError:  # half of the rows may not determine a curve that all of them do
                found = [(rows.s_scale(start), start) for start in others or starts]
            scale, solution = _first_of_least(found, [scale for scale, _ in found])
            starts = [solution, *others]
        found = rows.settle_each(starts, self._weighing, lambda *_: scale)
        if len(found) > 1:
            losses = [self._total_loss(rows.residuals(each) / scale) for _, each in found]
            found = [_first_of_least(found, losses)]
        return self._finished(rows, found[0][1], scale)

    def _total_loss(self, u: Floats) -> float:
        return robust.huber_loss(u, self.k) if self.loss == "huber" else robust.bisquare_loss(u)

    def _finished(self, rows: _Rows, solution: Solution, scale: float) -> tuple[Problem, Solution]:
        problem = rows.problem
        fitted = problem.model.mean(solution.coef, problem.table)
        residuals = problem.response - fitted
        weights, slopes = self._weighing(residuals * (rows.sqrt_weights / scale))
        slopes, count = slopes[rows.counted], problem.nobs
        if not (mean := slopes.sum() / count) > 0:
            raise FitError(
                "No residual is within `k` times the scale, so the fit is not unique. Give "
                "`fm.huber` a larger `k` or `scale`."
            )
        # Huber's correction for small samples.
        kappa = 1 + solution.rank * (slopes @ slopes / (count * mean**2) - 1) / (count - 1)
        bounded = residuals * weights * (kappa / mean)
        solution = replace(problem, response=fitted + bounded).solve(solution.coef)
        residuals = problem.residuals(solution.coef)
        rss = float(residuals @ (residuals if self.weights is None else self.weights * residuals))
        errors = replace(self, scale=scale, rss=rss, robust_weights=weights, bounded=bounded)
        return replace(problem, errors=errors), solution


class _Tangent(NamedTuple):
    """The slopes along some `directions` from an `origin`, in rows, and the `residuals` there."""

    basis: Any
    residuals: Floats
    origin: Solution
    directions: Floats

    def moved(self, move: Floats) -> Solution:
        return replace(self.origin, coef=self.origin.coef + self.directions @ move)


class _Rows:
    """The rows of a problem, rescaled by the user's weights. Those with any are `counted`."""

    def __init__(self, problem: Problem, rank: int) -> None:
        self.problem, self.counted = problem, problem.counted
        self.is_weighted = problem.errors.weights is not None
        self.sqrt_weights: Any = np.sqrt(problem.weights) if self.is_weighted else 1.0
        sizes = np.abs(problem.response * self.sqrt_weights)[self.counted]
        typical = np.sort(some := sizes[:: 1 + len(sizes) // _MANY_ROWS])[len(some) // 2]
        self.scales = robust.Scales(rank, _ROUNDING * (typical or sizes.mean() or 1))

    def residuals(self, solution: Solution) -> Floats:
        return self.problem.weighted(self.problem.residuals(solution.coef))

    def tangent(self, solution: Solution) -> _Tangent:
        """The model's tangent plane at a solution."""
        if (found := sparse_tangent(self.problem, solution)) is not None:
            return _Tangent(found[0], self.residuals(solution)[self.counted], solution, found[1])
        columns = tangent(self.problem, solution)
        if self.is_weighted:
            columns = columns[:, self.counted] * self.sqrt_weights[self.counted]
        return _Tangent(columns[:-1], columns[-1], solution, directions(solution))

    def s_scale(self, solution: Solution) -> float:
        """The S-estimate's measure of a solution's residuals."""
        residuals, scale = self.residuals(solution)[self.counted], None
        for _ in range(_SCALE_STEPS):
            scale = self.scales.m_scale(residuals, scale)
        assert scale is not None
        return float(scale)

    def settle_each(
        self, starts: Sequence[Solution], loss: robust.Loss, measure: robust.Measure
    ) -> list[tuple[float, Solution]]:
        """`settle` from each start. It is an error only if all of them fail."""
        found = []
        for start in starts:
            try:
                found.append(self.settle(start, loss, measure))
            except Error:
                if start is starts[-1] and not found:
                    raise
        return found

    def settle(
        self, start: Solution, loss: robust.Loss, measure: robust.Measure
    ) -> tuple[float, Solution]:
        """The scale that `measure` gives, and the solution whose residuals `loss` balances.

        The tangent plane finds the weights. It is the model itself if that is linear, and then
        nothing more is needed, unless gross outliers have cost the plane its digits.
        """
        enough = tolerance(len(self.problem.table))
        plane = self.tangent(start)
        found = robust.m_estimate(plane.basis, plane.residuals, loss, measure, None, enough)
        has_digits = found.move @ found.move < (_MOST_DIGITS_LOST * found.scale) ** 2
        if found.settled and has_digits and self.problem.model.is_linear:
            return found.scale, plane.moved(found.move)

        errors = _Reweighted(self.problem.errors.weights, rows=self, loss=loss, measure=measure)
        try:
            problem = replace(self.problem, errors=replace(errors, scale=found.scale))
            problem, solution = irls(problem, start, rounds=_ROUNDS)
        except UnsettledError:  # the tangent can leap over an optimum that textbook steps reach
            errors = replace(errors, scale=measure(plane.residuals, None), holds_coefficients=True)
            problem, solution = irls(replace(self.problem, errors=errors), start, rounds=_ROUNDS)
        assert isinstance(problem.errors, _Reweighted)
        return problem.errors.scale, solution

    def starts_near(self, start: Solution) -> list[Solution]:
        """Starts that half of the rows cannot spoil, on the tangent plane at `start`."""
        if not directions(start).size:  # every parameter is at a bound
            return [start]
        few, size = self, self.problem.nobs
        if size > (most := max(_SEARCH_ROWS, 10 * start.rank)):
            rows = np.random.default_rng(0).choice(size, most, replace=False)
            rows = rows if isinstance(self.counted, slice) else self.counted[rows]
            few = _Rows(self.problem.take(rows), start.rank)
        plane = few.tangent(start)
        if not isinstance(plane.basis, np.ndarray):  # a subset would miss most of the coefficients
            return [self._freed(start)]
        moves = robust.resistant_moves(plane.basis, plane.residuals, self.scales)
        return [self._freed(plane.moved(move)) for move in moves]

    def _freed(self, start: Solution) -> Solution:
        """Move levels that sit on outliers to their medians: with many, no subset is clean."""
        for name in self.problem.model.variables:
            column = self.problem.table.columns[name]
            keys = (column.codes if isinstance(column, Factor) else column)[self.counted]
            if len(set(keys[: 3 * start.rank].tolist())) > start.rank:
                continue  # too many values for each to have a coefficient
            plane = self.tangent(start)
            residuals, scale = plane.residuals, self.scales.mad(plane.residuals)
            sqrt_weights = self.sqrt_weights[self.counted] if self.is_weighted else 1.0
            by_level = pd.Series(residuals / sqrt_weights).groupby(keys)
            shifts = by_level.transform("median").to_numpy() * sqrt_weights
            if isinstance(plane.basis, np.ndarray):  # the subsets have placed all but a few levels
                shifts = shifts * (np.abs(shifts) > robust.BISQUARE * scale)
            move = robust.least_squares(plane.basis, shifts)
            both = np.array([residuals, residuals - move @ plane.basis])
            old, new = self.scales.m_scale(both, scale)
            start = plane.moved(move) if new < old else start
        return start


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reweighted(ErrorModel):
    """One stage of a robust fit, during IRLS: the weights are the user's times the loss's."""

    rows: _Rows
    loss: robust.Loss
    measure: robust.Measure
    scale: float = math.nan
    holds_coefficients: bool = False

    def update(self, problem: Problem, solution: Solution) -> tuple[Problem, Progress]:
        """The weights of the M-estimate on the tangent plane."""
        rows, enough = self.rows, tolerance(len(problem.table))
        basis, residuals, *_ = rows.tangent(solution)
        basis = basis[:0] if self.holds_coefficients else basis
        found = robust.m_estimate(basis, residuals, self.loss, self.measure, self.scale, enough)
        u = (residuals - found.move @ basis) / found.scale
        weights = np.zeros(len(problem.table))
        weights[rows.counted] = np.maximum(self.loss(u)[0], _TRACE / (1 + u * u))
        allowed = enough * self.scale / math.sqrt(len(u)) + 10 * rows.scales.floor
        progress = Progress.SETTLED if abs(found.scale - self.scale) <= allowed else Progress.MOVING
        errors = replace(self, weights=weights * rows.sqrt_weights**2, scale=found.scale)
        return replace(problem, errors=errors), progress


def _first_of_least(
    found: list[tuple[float, Solution]], values: list[float]
) -> tuple[float, Solution]:
    return found[np.argmax(np.array(values) <= min(values) * (1 + _TIE))]
