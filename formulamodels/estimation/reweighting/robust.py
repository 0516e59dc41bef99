"""M-estimates with Huber's loss, and Yohai's (1987) MM-estimates with Tukey's bisquare."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.sample import Weights
from formulamodels.data.source import Source
from formulamodels.errors import DataError, Error
from formulamodels.estimation.problem import Problem, Solution
from formulamodels.estimation.reweighting.loop import (
    Progress,
    Revision,
    directions,
    reweight,
    tangent,
    tolerance,
)

# The constants of MASS::rlm. The first two give 95% efficiency under normal errors, and the third
# a scale that half of the rows cannot break.
HUBER, BISQUARE, BREAKDOWN = 1.345, 4.685, 1.548
NORMAL_MAD = 0.6745
_SUBSETS, _SEARCH_ROWS, _SEARCH_CELLS = 500, 400, 4_000_000
_MANY_ROWS = 5000


def _huber(u: Floats) -> Floats:
    return HUBER / np.maximum(np.abs(u), HUBER)


def _inside(u: Floats, reach: float) -> Floats:
    return np.maximum(1 - (u / reach) ** 2, 0)


def _bisquare(u: Floats, reach: float = BISQUARE) -> Floats:
    # A trace of weight keeps a coefficient defined when all of its rows are rejected.
    return np.maximum(_inside(u, reach) ** 2, 1e-12 / (1 + u * u))


@dataclass(frozen=True)
class Robust:
    """A `loss` that outliers cannot dominate, and after a fit the residuals' robust `scale`.

    The problem that it returns keeps the user's weights. The solution is that of least squares on
    Huber's (1981) pseudo-observations, the fitted values plus `bounded` residuals. It has the
    robust estimates, and its covariance and sums of squares are the ones that hold for them.
    """

    loss: str
    scale: float = math.nan
    weights: Floats = field(default_factory=lambda: np.empty(0))
    bounded: Floats = field(default_factory=lambda: np.empty(0))

    def columns(self, source: Source) -> list[str]:
        """The columns of the data that it reads."""
        return []

    def fit(self, problem: Problem, *anchors: Solution) -> tuple[Problem, Solution]:
        """Estimate from the best start near any of the `anchors`, of which the first wins ties."""
        if problem.nobs <= anchors[0].rank:
            raise DataError("A robust fit needs more rows than coefficients.")
        rows = _Rows(problem, anchors[0].rank)
        if self.loss == "bisquare":
            anchors = tuple(start for anchor in anchors for start in rows.starts_near(anchor))
        if problem.nobs > _MANY_ROWS and len(anchors) > 1:
            # So many rows tell the starts apart without following each to its end.
            scales = np.array([rows.mad(rows.residuals(a.coef)[rows.counted]) for a in anchors])
            anchors = (anchors[np.argmax(scales <= 1.01 * np.nanmin(scales))],)
        return self._from(rows, anchors)

    def refit(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Estimate the scale and the weights again, in the basin of the present estimates."""
        return self._from(_Rows(problem, solution.rank), [solution])

    def _from(self, rows: _Rows, starts: Sequence[Solution]) -> tuple[Problem, Solution]:
        found: list[tuple[float, Solution]] = []
        for start in starts:
            try:
                if self.loss == "huber":
                    found.append(rows.iterate(start, _huber, rows.mad))
                else:
                    found.append(
                        rows.iterate(start, lambda u: _bisquare(u, BREAKDOWN), rows.m_scale)
                    )
            except Error:
                if start is starts[-1] and not found:
                    raise
        least = min(scale for scale, _ in found)
        scale, solution = next(pair for pair in found if pair[0] <= least * (1 + 1e-5))
        if self.loss == "bisquare":
            _, solution = rows.iterate(solution, _bisquare, lambda *_: scale)
        return self._finished(rows, solution, scale)

    def _finished(self, rows: _Rows, solution: Solution, scale: float) -> tuple[Problem, Solution]:
        problem = rows.problem
        fitted = problem.model.mean(solution.coef, problem.table)
        u = (problem.response - fitted) * rows.roots / scale
        if self.loss == "huber":
            weights, slopes = _huber(u), 1.0 * (np.abs(u) <= HUBER)
        else:
            inside = _inside(u, BISQUARE)
            weights, slopes = inside**2, inside * (5 * inside - 4)
        slopes = slopes[rows.counted]
        # Huber's correction for small samples.
        kappa = 1 + solution.rank * slopes.var(ddof=1) / (len(slopes) * slopes.mean() ** 2)
        bounded = (problem.response - fitted) * weights * (kappa / slopes.mean())
        solution = replace(problem, response=fitted + bounded).solve(solution.coef)
        return replace(problem, reweighting=Robust(self.loss, scale, weights, bounded)), solution


class _Rows:
    """The residuals of a problem, rescaled by the user's weights, and their robust scales."""

    def __init__(self, problem: Problem, rank: int) -> None:
        self.problem, self.rank = problem, rank
        self.prior: Any = 1.0 if problem.weights is None else problem.weights.values
        self.roots = np.sqrt(self.prior)
        self.counted = slice(None) if np.all(self.prior) else np.flatnonzero(self.prior)
        sizes = np.abs(problem.response * self.roots)[self.counted]
        # When most rows are fitted exactly, the scale is that of their rounding.
        self.floor = 1e-14 * float(np.median(sizes) or sizes.mean() or 1)

    def residuals(self, coef: Floats) -> Floats:
        problem = self.problem
        residuals = problem.response - problem.model.mean(coef, problem.table)
        return residuals if problem.weights is None else np.nan_to_num(residuals * self.roots)

    def mad(self, residuals: Floats, _: Any = None) -> Any:
        sizes, count = np.abs(residuals), residuals.shape[-1]
        sizes.partition(count // 2)
        middle = (sizes[..., : (count + 1) // 2].max(axis=-1) + sizes[..., count // 2]) / 2
        return np.maximum(middle / NORMAL_MAD, self.floor)

    def m_scale(self, residuals: Floats, scale: Any = None) -> Any:
        """A step towards the scale at which the mean bisquare loss is one half."""
        scale = self.mad(residuals) if scale is None else scale
        inside = _inside(residuals, BREAKDOWN * np.asarray(scale)[..., None])
        loss = residuals.shape[-1] - np.einsum("...i,...i", inside, inside * inside)
        return np.maximum(scale * np.sqrt(2 * loss / (residuals.shape[-1] - self.rank)), self.floor)

    def iterate(
        self, start: Solution, weigh: Callable[[Floats], Floats], measure: Callable[..., Any]
    ) -> tuple[float, Solution]:
        """Reweight by `weigh` of the residuals, in units of the scale that `measure` gives."""
        scales: list[Any] = [None]
        enough = tolerance(len(self.problem.table)) / math.sqrt(len(self.problem.table))

        def revise(problem: Problem, solution: Solution) -> Revision:
            residuals, last = self.residuals(solution.coef), scales[-1]
            scales.append(scale := float(measure(residuals[self.counted], last)))
            settled = last is not None and abs(scale - last) <= enough * scale + 10 * self.floor
            weights = Weights(self.prior * weigh(residuals / scale))
            return replace(
                problem, weights=weights
            ), Progress.SETTLED if settled else Progress.MOVING

        _, solution = reweight(self.problem, start, revise)
        return scales[-1], solution

    def starts_near(self, anchor: Solution) -> list[Solution]:
        """Fast-S (Salibian-Barrera and Yohai, 2006), on the model's tangent plane at `anchor`.

        Fit many subsets of as few rows as there are coefficients, some of which have no outlier,
        and improve those with the smallest scales.
        """
        problem, random = self.problem, np.random.default_rng(0)
        rows = np.arange(len(problem.table))[self.counted]
        if len(rows) > (most := max(_SEARCH_ROWS, 10 * self.rank)):
            rows = random.choice(rows, most, replace=False)
        basis = tangent(replace(problem, table=problem.table.take(rows)), anchor)
        basis *= np.broadcast_to(self.roots, len(problem.table))[rows]
        residuals, width = self.residuals(anchor.coef)[rows], len(basis)
        if not width:
            return [anchor]
        draws = random.random(
            (min(max(_SEARCH_CELLS // basis.size, 2), _SUBSETS, 12 << width), len(rows))
        )
        weights = 1.0 * (draws <= np.partition(draws, width - 1)[:, width - 1 : width])
        weights[0] = 1
        scales: Any = None
        ridge = 1e-12 * np.eye(width) * np.sum(basis**2, axis=1).max()  # for singular subsets
        for count in range(24):
            weighted = weights[:, None] * basis
            moves = np.linalg.solve(weighted @ basis.T + ridge, weighted @ residuals[:, None])[
                ..., 0
            ]
            left = residuals - moves @ basis
            scales = self.m_scale(left, self.m_scale(left, scales))
            best = np.argsort(scales)[: len(scales) if count < 1 else 50 if count < 3 else 10]
            moves, scales = moves[best], scales[best]
            weights = _bisquare(left[best] / scales[:, None], BREAKDOWN)
        rivals = np.flatnonzero((scales > 1.001 * scales[0]) & (scales < 1.1 * scales[0]))[:1]
        coefs = anchor.coef + moves[[0, *rivals]] @ directions(anchor).T
        return [replace(anchor, coef=coef) for coef in coefs]
