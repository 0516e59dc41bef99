"""M-estimates with Huber's loss, and Yohai's (1987) MM-estimates with Tukey's bisquare."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulamodels.arrays import Floats
from formulamodels.data.factor import Factor
from formulamodels.data.model_frame import ModelFrame
from formulamodels.error_models import m_estimation as robust
from formulamodels.error_models.irls import UnsettledError, irls, tolerance
from formulamodels.error_models.linearisation import directions, tangent
from formulamodels.errors import DataError, Error
from formulamodels.problem import ErrorModel, Problem, Progress, Solution

_SEARCH_ROWS, _MANY_ROWS, _MANY_COLUMNS = 400, 5000, 100
_ROUNDS = 80  # each solves on the tangent plane, so a fit that takes more is running off
_SCALE_STEPS = 8  # of Newton's, from the median absolute residual
_TIE = 1e-5  # scales or losses this close belong to one optimum
_STRICT = functools.partial(robust.bisquare, reach=robust.BREAKDOWN)


@dataclass(frozen=True, eq=False)
class Robust(ErrorModel):
    """A `loss` that outliers cannot dominate, and after a fit the residuals' robust `scale`.

    The problem that it returns keeps the user's weights. The solution is that of least squares on
    Huber's (1981) pseudo-observations, the fitted values plus `bounded` residuals. It has the
    robust estimates, and its covariance and sums of squares are the ones that hold for them.
    """

    loss: str = "huber"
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
        if table is None:
            return [f"Robust loss: {self.loss}"]
        low = self.robust_weights < 0.5
        rows = table.rows_where(low) if low.any() else "no row"
        return [f"Robust loss: {self.loss}, with less than half weight in {rows}"]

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
            near = [near[np.argmax(scales <= 1.01 * np.nanmin(scales))]]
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
        if self.loss == "huber":
            found = rows.settle_each(starts, robust.huber, rows.scales.mad)
            scale, solution = _first_of_least(found, [scale for scale, _ in found])
            return self._finished(rows, solution, scale)
        try:
            found = rows.settle_each(starts, _STRICT, rows.scales.m_scale)
        except UnsettledError:  # half of the rows may not determine a curve that all of them do
            found = [(rows.s_scale(start), start) for start in others or starts]
        scale, solution = _first_of_least(found, [scale for scale, _ in found])
        found = rows.settle_each([solution, *others], robust.bisquare, lambda *_: scale)
        if len(found) > 1:
            losses = [robust.bisquare_loss(rows.residuals(each) / scale) for _, each in found]
            found = [_first_of_least(found, losses)]
        return self._finished(rows, found[0][1], scale)

    def _finished(self, rows: _Rows, solution: Solution, scale: float) -> tuple[Problem, Solution]:
        problem, loss = rows.problem, robust.huber if self.loss == "huber" else robust.bisquare
        fitted = problem.model.mean(solution.coef, problem.table)
        residuals = problem.response - fitted
        weights, slopes = loss(residuals * (rows.sqrt_weights / scale))
        slopes, count = slopes[rows.counted], problem.nobs
        # Huber's correction for small samples.
        mean = slopes.sum() / count
        kappa = 1 + solution.rank * (slopes @ slopes / (count * mean**2) - 1) / (count - 1)
        bounded = residuals * weights * (kappa / mean)
        solution = replace(problem, response=fitted + bounded).solve(solution.coef)
        residuals = problem.residuals(solution.coef)
        rss = float(residuals @ (residuals if self.weights is None else self.weights * residuals))
        errors = replace(self, scale=scale, rss=rss, robust_weights=weights, bounded=bounded)
        return replace(problem, errors=errors), solution


class _Rows:
    """The rows of a problem, rescaled by the user's weights. Those with any are `counted`."""

    def __init__(self, problem: Problem, rank: int) -> None:
        self.problem, self.counted = problem, problem.counted
        self.is_weighted = problem.errors.weights is not None
        self.sqrt_weights: Any = np.sqrt(problem.weights) if self.is_weighted else 1.0
        sizes = np.abs(problem.response * self.sqrt_weights)[self.counted]
        typical = np.sort(some := sizes[:: 1 + len(sizes) // _MANY_ROWS])[len(some) // 2]
        self.scales = robust.Scales(rank, 1e-14 * (typical or sizes.mean() or 1))

    def residuals(self, solution: Solution) -> Floats:
        return self.problem.weighted(self.problem.residuals(solution.coef))

    def linearisation(self, solution: Solution) -> tuple[Floats, Floats]:
        """The model's tangent plane, and the residuals."""
        columns = tangent(self.problem, solution)
        if self.is_weighted:
            columns = columns[:, self.counted] * self.sqrt_weights[self.counted]
        return columns[:-1], columns[-1]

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
        basis, residuals = self.linearisation(start)
        found = robust.m_estimate(basis, residuals, loss, measure, None, enough)
        is_exact = found.settled and found.move @ found.move < (1e6 * found.scale) ** 2
        if is_exact and self.problem.model.is_linear:
            return found.scale, _moved(start, found.move)

        errors = _Reweighted(self.problem.errors.weights, rows=self, loss=loss, measure=measure)
        problem = replace(self.problem, errors=replace(errors, scale=found.scale))
        problem, solution = irls(problem, start, rounds=_ROUNDS)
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
        moves = robust.resistant_moves(*few.linearisation(start), self.scales)
        return [self._freed(_moved(start, move)) for move in moves]

    def _freed(self, start: Solution) -> Solution:
        """Move levels that sit on outliers to their medians: with many, no subset is clean."""
        for name in self.problem.model.variables:
            column = self.problem.table.columns[name]
            keys = (column.codes if isinstance(column, Factor) else column)[self.counted]
            if len(set(keys[: 3 * start.rank].tolist())) > start.rank:
                continue  # too many values for each to have a coefficient
            basis, residuals = self.linearisation(start)
            sqrt_weights = self.sqrt_weights[self.counted] if self.is_weighted else 1.0
            medians = (
                pd.Series(residuals / sqrt_weights).groupby(keys).transform("median").to_numpy()
            )
            scale, shifts = self.scales.mad(residuals), medians * sqrt_weights
            move = basis @ (shifts * (np.abs(shifts) > robust.BISQUARE * scale))
            old, new = self.scales.m_scale(np.array([residuals, residuals - move @ basis]), scale)
            start = _moved(start, move) if new < old else start
        return start


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reweighted(ErrorModel):
    """One stage of a robust fit, during IRLS: the weights are the user's times the loss's."""

    rows: _Rows
    loss: robust.Loss
    measure: robust.Measure
    scale: float = math.nan

    def update(self, problem: Problem, solution: Solution) -> tuple[Problem, Progress]:
        """The weights of the M-estimate on the tangent plane."""
        rows, enough = self.rows, tolerance(len(problem.table))
        basis, residuals = rows.linearisation(solution)
        found = robust.m_estimate(basis, residuals, self.loss, self.measure, self.scale, enough)
        u = (residuals - found.move @ basis) / found.scale
        weights = np.zeros(len(problem.table))
        # A trace of weight keeps a coefficient defined when all of its rows are rejected.
        weights[rows.counted] = np.maximum(self.loss(u)[0], 1e-12 / (1 + u * u))
        allowed = enough * self.scale / math.sqrt(len(u)) + 10 * rows.scales.floor
        progress = Progress.SETTLED if abs(found.scale - self.scale) <= allowed else Progress.MOVING
        errors = replace(self, weights=weights * rows.sqrt_weights**2, scale=found.scale)
        return replace(problem, errors=errors), progress


def _first_of_least(
    found: list[tuple[float, Solution]], values: list[float]
) -> tuple[float, Solution]:
    return found[np.argmax(np.array(values) <= min(values) * (1 + _TIE))]


def _moved(solution: Solution, move: Floats) -> Solution:
    return replace(solution, coef=solution.coef + directions(solution) @ move)
