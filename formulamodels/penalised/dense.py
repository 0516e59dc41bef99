"""Strictly convex penalties on wide data, with too many active columns for a Gram matrix.

At the optimum each coefficient is a function b(x'r) of its column's product with the residuals.
That leaves one unknown for each row: r solves `r + X b(X'r) = y`. The left side less the right is
the gradient of the dual problem, which is convex (Tomioka, Suzuki and Sugiyama, 2011).

The dual is followed along the path by prediction and correction. The corrector is BFGS. It starts
from a Hessian that serves many lambdas, since a new one costs as much as many steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import EPSILON, Floats
from formulamodels.penalised.penalties import STEEP_GAMMA, Bridge, Penalty
from formulamodels.penalised.reduction import Reduced
from formulamodels.problem import row_slices

MOST_STEPS = 500  # at one lambda; one or two is usual
MOST_HALVINGS = 60  # of a step, which by then is below rounding
STEPS_PER_HESSIAN = 12  # a new Hessian costs about as much as this many steps
USUAL_STEPS = 1  # what a lambda takes with a fresh Hessian
HIGHEST_ORDER = 8  # of the predictor: it magnifies the corrector's errors by 2 to this power
WILD = 1e3  # times the response: coefficients whose terms add up to this are an overshoot


class _Point(NamedTuple):
    """Trial residuals, their products with the columns, and what follows from those."""

    residuals: Floats
    products: Floats
    coef: Floats
    gradient: Floats


class _Hessian(NamedTuple):
    """The eigenvalues and vectors of X diag(slopes) X', over the sum of the slopes.

    Along the path the slopes change mostly by a common factor, so it can be rescaled.
    """

    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, columns: Floats, slopes: Floats) -> _Hessian:
        values, vectors = np.linalg.eigh(_weighted_products(columns, slopes))
        return cls(values.clip(0) / (slopes.sum() or 1.0), vectors)

    def solve(self, total: float, gradient: Floats, pairs: list[tuple[Floats, Floats]]) -> Floats:
        """The step of BFGS, by the two-loop recursion over (step, change of gradient) `pairs`."""
        weights = []
        for step, change in reversed(pairs):
            weights.append((step @ gradient) / (step @ change))
            gradient = gradient - weights[-1] * change
        result: Floats = self.vectors @ (gradient @ self.vectors / (1 + total * self.values))
        for (step, change), weight in zip(pairs, reversed(weights), strict=True):
            result += (weight - (change @ result) / (step @ change)) * step
        return -result


def dense_path(
    problem: Reduced, penalty: Penalty, lams: Floats, start: Floats, tolerance: float
) -> Floats:
    """The coefficients at each lambda. The rows from one that does not settle onwards are NaN."""
    if isinstance(penalty, Bridge) and penalty.gamma > STEEP_GAMMA:
        solutions = _primal_path(problem, penalty, lams, tolerance)
    else:
        solutions = _DualPath(problem, penalty, tolerance).follow(lams, start)
    path, solved = np.empty((len(lams), len(start))), 0
    for solved, coef in enumerate(solutions, start=1):
        path[solved - 1] = coef
    path[solved:] = np.nan
    return path


class _DualPath:
    """Solves the dual at one lambda after another."""

    def __init__(self, problem: Reduced, penalty: Penalty, tolerance: float) -> None:
        assert problem.response is not None
        self.columns, self.response = problem.matrix, problem.response
        self.norms, self.penalty, self.tolerance = np.sqrt(problem.squares), penalty, tolerance
        self.wild = WILD * len(self.response) * problem.response_sd
        self.blocks = row_slices(*self.columns.shape)
        self.hessian: _Hessian | None = None
        self.wasted = 0  # steps that a fresh Hessian would have saved

    def follow(self, lams: Floats, start: Floats) -> Iterator[Floats]:
        """Yield the coefficients at each lambda, until one does not settle."""
        guess, history, logs = self.response - start @ self.columns, list[Floats](), np.log(lams)
        for index, lam in enumerate(lams):
            if history:
                guess = _extrapolate(history[-HIGHEST_ORDER:], logs[: index + 1])
            if (point := self._correct(lam, guess)) is None:
                return
            if (np.abs(point.products) <= self.tolerance * self.norms).all():
                # This is least squares already, and so it is optimal at all smaller lambdas too.
                yield from [point.coef] * (len(lams) - index)
                return
            yield point.coef
            history.append(point.residuals)

    def _at(self, lam: float, residuals: Floats) -> _Point:
        """Both products with X are taken a block at a time, so that memory is read only once."""
        products, coef = np.empty((2, len(self.columns)))
        gradient = residuals - self.response
        for some in self.blocks:
            np.matmul(self.columns[some], residuals, out=products[some])
            coef[some] = self.penalty.inverse_slope(lam, products[some])
            gradient += coef[some] @ self.columns[some]
        return _Point(residuals, products, coef, gradient)

    def _correct(self, lam: float, guess: Floats) -> _Point | None:
        """The optimum, from a guess at the residuals, or None if it does not settle.

        The gradient need not fall below the `rounding` of the products with X.
        """
        point, pairs = self._at(lam, guess), list[tuple[Floats, Floats]]()
        while not np.abs(point.coef) @ self.norms <= self.wild:  # near gamma 1 it may overflow
            point = self._at(lam, 0.9 * point.residuals)
        for count in range(MOST_STEPS):
            if count == 0 or self.wasted >= STEPS_PER_HESSIAN:
                slopes = self.penalty.inverse_curvature(lam, point.products, point.coef)
                total = slopes.sum()
                rounding = EPSILON * np.linalg.norm(point.residuals) * (slopes @ self.norms**2)
                if self.hessian is None or self.wasted >= STEPS_PER_HESSIAN:
                    self.hessian, self.wasted, pairs = _Hessian.of(self.columns, slopes), 0, []
            assert self.hessian is not None
            step = self.hessian.solve(total, point.gradient, pairs)
            if np.linalg.norm(point.gradient) <= max(self.tolerance, rounding):
                # One more step costs nothing here, and helps the predictor.
                return point._replace(residuals=point.residuals + step)
            for _ in range(MOST_HALVINGS):  # until the step ends not far uphill
                trial = self._at(lam, point.residuals + step)
                if step @ trial.gradient <= -(step @ point.gradient) / 2:
                    break
                step = step / 2
            if step @ (change := trial.gradient - point.gradient) > 0:
                pairs.append((step, change))
            point = trial
            self.wasted += int(count >= USUAL_STEPS)
        return None


def _extrapolate(history: list[Floats], logs: Floats) -> Floats:
    """The value at the last of the `logs`, from those before, by Newton's divided differences.

    As in Adams's methods, the order rises for as long as the terms get smaller.
    """
    differences, known = np.array(history[::-1]), logs[-2::-1][: len(history)]
    guess, factor, size = differences[0], 1.0, np.inf
    for order in range(1, len(known)):
        differences = np.diff(differences, axis=0) / (known[order:] - known[:-order])[:, None]
        factor *= logs[-1] - known[order - 1]
        term = factor * differences[0]
        if not term @ term < size:
            break
        guess, size = guess + term, term @ term
    return np.asarray(guess)


def _weighted_products(columns: Floats, slopes: Floats) -> Floats:
    """X diag(slopes) X', a block at a time."""
    total = np.zeros((columns.shape[1],) * 2)
    for some in row_slices(*columns.shape):
        scaled = columns[some] * np.sqrt(slopes[some])[:, None]
        total += scaled.T @ scaled
    return total


def _primal_path(
    problem: Reduced, penalty: Bridge, lams: Floats, tolerance: float
) -> Iterator[Floats]:
    """Newton's method on the coefficients. Woodbury's identity gives each step from the rows."""
    assert problem.response is not None
    columns, response, gamma = problem.matrix, problem.response, penalty.gamma
    coef, norms = penalty.inverse_slope(lams[0], problem.cross), np.sqrt(problem.squares)
    for lam in lams:
        for _ in range(MOST_STEPS):
            residuals = response - coef @ columns
            secant = lam * gamma / 2 * np.abs(coef) ** (gamma - 2)
            kkt_residual = columns @ residuals - secant * coef
            if (np.abs(kkt_residual) <= tolerance * norms).all():
                yield coef
                break
            # The penalty is flat at zero. A floor under its curvature keeps the step finite.
            floor = 1e-6 * secant.mean() + 1e-10 * problem.squares + 1e-300
            slopes = (norms > 0) / np.maximum((gamma - 1) * secant, floor)
            hessian = np.eye(len(response)) + _weighted_products(columns, slopes)
            change = np.linalg.solve(hessian, (slopes * kkt_residual) @ columns)
            step = slopes * (kkt_residual - columns @ change)
            change = step @ columns
            for _ in range(MOST_HALVINGS):
                slope = lam * gamma / 2 * np.abs(coef + step) ** (gamma - 2) * (coef + step)
                if step @ slope - change @ (residuals - change) <= step @ kkt_residual / 2:
                    break
                step, change = step / 2, change / 2
            coef = coef + step
        else:
            return
