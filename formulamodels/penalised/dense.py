"""Strictly convex penalties on wide data, with too many active columns for a Gram matrix.

At the optimum each coefficient is a function of its column's pull, `x'r`. That leaves as many
unknowns as rows: the root of `r + X b(X'r) - y`, which is the gradient of a convex function.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from formulamodels.arrays import EPSILON, Floats
from formulamodels.penalised.penalties import Bridge, Penalty
from formulamodels.penalised.reduction import Reduced

MOST_STEPS = 500
STEEP = 3.0  # past this gamma, a coefficient changes too sharply with a pull near zero
STEPS_PER_HESSIAN = 12  # a new Hessian costs about as much as this many BFGS steps


def dense_path(
    problem: Reduced, penalty: Penalty, lams: Floats, start: Floats, tolerance: float
) -> Floats:
    """The coefficients at each lambda. The rows from one that does not settle onwards are NaN."""
    path = np.full((len(lams), len(start)), np.nan)
    if isinstance(penalty, Bridge) and penalty.gamma > STEEP:
        solutions = _follow_coefficients(problem, penalty, lams, tolerance)
    else:
        solutions = _follow_residuals(problem, penalty, lams, start, tolerance)
    for index, coef in enumerate(solutions):
        path[index] = coef
    return path


def _follow_residuals(
    problem: Reduced, penalty: Penalty, lams: Floats, start: Floats, tolerance: float
) -> Iterator[Floats]:
    assert problem.response is not None
    history, inverse = [problem.response - start @ problem.matrix], None
    for index, lam in enumerate(lams):
        guess = _extrapolate(history[1:], lams[: index + 1]) if index else history[0]
        solution = _solve(problem, penalty, lam, guess, inverse, tolerance)
        if solution is None:
            return
        coef, residuals, inverse = solution
        history.append(residuals)
        yield coef


def _extrapolate(history: list[Floats], lams: Floats) -> Floats:
    """The residuals at the last lambda, from a parabola in lambda through the three before."""
    known = lams[:-1][-3:]
    weights = [np.prod([(lams[-1] - b) / (a - b) for b in known if b != a]) for a in known]
    guess: Floats = np.array(weights) @ np.array(history[-3:])
    return guess


def _solve(
    problem: Reduced,
    penalty: Penalty,
    lam: float,
    residuals: Floats,
    inverse: Floats | None,
    tolerance: float,
) -> tuple[Floats, Floats, Floats | None] | None:
    """Newton's method, with BFGS updates of an `inverse` Hessian that serves several lambdas."""
    assert problem.response is not None
    columns, response = problem.matrix, problem.response
    neg_gradient = columns @ residuals
    coef, give = penalty.inverse_slope(lam, neg_gradient)
    while np.abs(coef) @ np.sqrt(problem.squares) > 1e3 * len(response) * problem.response_sd:
        residuals, neg_gradient = (
            0.9 * residuals,
            0.9 * neg_gradient,
        )  # near gamma 1 a guess can overshoot vastly
        coef, give = penalty.inverse_slope(lam, neg_gradient)
    gradient = residuals + coef @ columns - response
    for count in range(1, MOST_STEPS):
        noise = 8 * EPSILON * (give * np.abs(neg_gradient)) @ np.sqrt(problem.squares)
        if np.linalg.norm(gradient) <= max(tolerance, float(noise)):
            return coef, residuals, inverse
        if inverse is None or count % STEPS_PER_HESSIAN == 0:
            inverse = np.asarray(np.linalg.inv(_hessian(columns, give)), np.float64)
        step = -inverse @ gradient
        along, result = columns @ step, -step @ gradient
        for _ in range(60):
            coef, give = penalty.inverse_slope(lam, neg_gradient + along)
            if step @ (residuals + step - response) + along @ coef <= result / 2:
                break
            step, along, result = step / 2, along / 2, result / 2
        residuals, neg_gradient, before = residuals + step, neg_gradient + along, gradient
        gradient = residuals + coef @ columns - response
        inverse = _bfgs(inverse, step, gradient - before)
    return None


def _bfgs(inverse: Floats, step: Floats, change: Floats) -> Floats:
    bend, image = step @ change, inverse @ change
    if not bend > 0:
        return inverse
    other = ((1 + change @ image / bend) / 2 * step - image) / bend
    updated: Floats = inverse + np.array([step, other]).T @ np.array([other, step])
    return updated


def _hessian(columns: Floats, give: Floats) -> Floats:
    moving = np.flatnonzero(give > 1e-14 * give.mean())
    scaled = columns[moving] * np.sqrt(give[moving])[:, None]
    return np.eye(columns.shape[1]) + scaled.T @ scaled


def _follow_coefficients(
    problem: Reduced, penalty: Bridge, lams: Floats, tolerance: float
) -> Iterator[Floats]:
    """Newton's method on the coefficients, with each step found through the same small Hessian."""
    assert problem.response is not None
    columns, response, gamma = problem.matrix, problem.response, penalty.gamma
    coef, norms = penalty.inverse_slope(lams[0], problem.cross)[0], np.sqrt(problem.squares)
    for lam in lams:
        for _ in range(MOST_STEPS):
            residuals = response - coef @ columns
            secant = lam * gamma / 2 * np.abs(coef) ** (gamma - 2)
            kkt_residual = columns @ residuals - secant * coef
            if (np.abs(kkt_residual) <= tolerance * norms).all():
                yield coef
                break
            floor = 1e-6 * secant.mean() + 1e-10 * problem.squares + 1e-300
            give = (norms > 0) / np.maximum((gamma - 1) * secant, floor)
            change = np.linalg.solve(_hessian(columns, give), (give * kkt_residual) @ columns)
            step = give * (kkt_residual - columns @ change)
            change = step @ columns
            for _ in range(60):
                slope = lam * gamma / 2 * np.abs(coef + step) ** (gamma - 2) * (coef + step)
                if step @ slope - change @ (residuals - change) <= step @ kkt_residual / 2:
                    break
                step, change = step / 2, change / 2
            coef = coef + step
        else:
            return
