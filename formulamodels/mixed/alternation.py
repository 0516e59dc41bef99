"""Fit a nonlinear mixed model by the alternating algorithm of Lindstrom and Bates.

In each group y = f(β, b) + e, with b ~ N(0, sigma²·D). Two steps take turns:

- The linear mixed-effects step linearises f at the present β and b, and estimates the variances.
- The penalised nonlinear least-squares (PNLS) step holds the variances, and minimises
  Σ |y - f(β, b)|² + b'D⁻¹b over β and every group's b.

The likelihood is that of the last linearisation. See Lindstrom and Bates (1990), "Nonlinear mixed
effects models for repeated measures data", Biometrics 46. R's nlme runs each step to convergence.
We take one Newton step of each on the same R factors, which has the same fixed point, and damp
them where they swing. A linear model is the case that needs one turn.

At a kink in the model the derivatives jump, and the two steps can cycle for ever. There we end with
a running mean of the derivatives, which tends to the subgradient that holds the optimum in place.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.errors import ConvergenceError, DataError
from formulamodels.mixed import newton
from formulamodels.mixed.grouped import GroupedProblem, State
from formulamodels.mixed.likelihood import Deviance, LinearMixedModel, Variances
from formulamodels.nonlinear.model import NonlinearModel

_TOLERANCE = 1e-9  # a squared step in standard errors, for each group
_LEAST_GAIN_RATIO = 0.25  # the usual threshold of trust-region methods
_LEAST_SHARE = 0.05  # of a group's step, so that a damped group still moves
_MAX_HALVINGS = 30
# A fit that takes longer is usually in a cycle. On sparse tables this damping ended three in four.
_FULL_TURNS, _DAMPING = 100, 0.25
_SMOOTH_TURNS = 15  # by when a model with kinks has converged, unless a row lies at one
_KINK_TOLERANCE = 1e-5  # the steps under a running mean shrink slowly
_ROUGHLY = 1.0  # a fall in the deviance that is small enough to rank first guesses
_DEPENDENT = 1e-11  # a column's part outside the span of the others, when that is rounding error
_EXACT = 1e9  # effects so many times larger than the errors leave only rounding in the residuals
_SIMPLIFY = "Try fewer random effects, independent ones (`||`), or other start values."


class MixedSolution(NamedTuple):
    """Where the alternation ended. `deviance` is of the linearisation by the `free` part of β."""

    state: State
    free: Bools
    deviance: Deviance
    iterations: int


def alternate(
    problem: GroupedProblem, state: State, start: Variances | list[Floats], max_iter: int
) -> MixedSolution:
    """Iterate from some variances, or from the best of several guesses at the errors' `theta`."""
    has_kinks = isinstance(problem.model, NonlinearModel) and bool(problem.model.breakpoints)
    shares, last = np.ones(problem.groups.count), None
    averaged = 0  # how many derivatives have joined the running mean
    for iteration in range(1, max_iter + 1):
        free = _free(problem, state, start.theta if isinstance(start, Variances) else start[0])
        point, gain = _variance_step(problem.linearised(state, free), start, problem.is_linear)
        start = point.variances
        # A group's step has two parts: its own, and that by which it follows the step in β.
        predictors = point.predictors()
        own = predictors[:, -1] - state.effects
        if last is not None:
            shares = _relaxed(point, shares, last, own)
        last = own
        step = np.zeros(len(free))
        step[free] = point.coef
        step = np.clip(state.coef + step, *problem.bounds) - state.coef
        moves = shares * own - step[free] @ predictors[:, :-1]
        if iteration > _FULL_TURNS:
            step, moves = _DAMPING * step, _DAMPING * moves
        if problem.is_linear:
            state = problem.at(state.coef + step, state.effects + moves)
            return MixedSolution(state, free, point, iteration)
        new, size = _line_search(problem, state, point, step, moves)
        if has_kinks and (averaged or new is None or iteration > _SMOOTH_TURNS):
            averaged += 1
            new = problem.at(state.coef + step, state.effects + moves)
            new.columns[:-1] = (new.columns[:-1] + averaged * state.columns[:-1]) / (averaged + 1)
        if new is None:
            raise ConvergenceError(
                "No step from the present estimates improves the fit, as happens at the edge of "
                f"the model's domain. {_SIMPLIFY}"
            )
        state = new
        if max(size, gain) < (_KINK_TOLERANCE if averaged else _TOLERANCE) * problem.groups.count:
            return MixedSolution(state, free, point, iteration)
    moving = np.argmax(np.abs(step) * np.linalg.norm(state.columns[len(moves) : -1], axis=1))
    name, value = problem.model.names[moving], state.coef[moving]
    raise ConvergenceError(
        f"The mixed model did not converge by iteration {max_iter}: `{name}` was still moving, at "
        f"{value:.4g}. {_SIMPLIFY}"
    )


def _variance_step(
    model: LinearMixedModel, start: Variances | list[Floats], is_exact: bool
) -> tuple[Deviance, float]:
    """The linear mixed-effects step. It goes all the way only if the linearisation `is_exact`."""
    if isinstance(start, Variances):
        point = Deviance(model, start)
    else:
        guesses = [newton.first_guess(model, theta) for theta in start]
        if len(start[0]):
            guesses = [newton.minimise(guess, tolerance=_ROUGHLY)[0] for guess in guesses]
        point = min(guesses, key=lambda guess: guess.value)
    point, gain = newton.minimise(point) if is_exact else newton.minimise(point, steps=1)
    pivots, norms = np.abs(point.r_factor.diagonal()), np.linalg.norm(point.r_factor, axis=0)
    if not (pivots > _DEPENDENT * norms)[:-1].all():
        raise ConvergenceError(
            "The fixed effects have moved to where the data cannot tell them apart. " + _SIMPLIFY
        )
    if not (point.value < math.inf and point.variances.scales.max() < _EXACT):
        raise DataError(
            "The model fits every group exactly, so there is no error within groups to estimate. "
            "Look for a response that is constant within groups, or copied from row to row."
        )
    return point, gain


def _free(problem: GroupedProblem, state: State, theta: Floats) -> Bools:
    """The coefficients that are not on a bound, or that the residuals draw away from it."""
    at_lower, at_upper = state.coef == problem.bounds
    if not (at_lower != at_upper).any():
        return np.asarray(~at_lower)
    columns = state.columns[len(state.effects) :].copy()
    columns[-1] = problem.response - columns[-1]
    columns = problem.errors_at(state.columns[-1]).whiten(columns, theta)
    return np.asarray(~np.where(columns[:-1] @ columns[-1] > 0, at_upper, at_lower))


def standardised(point: Deviance, effects: Floats) -> Floats:
    """Effects in units of their SDs, without the directions in which they have none."""
    basis, scales, _ = point.variances
    divisors = np.where(scales > 0, scales, np.inf)[:, None]
    return np.asarray(np.linalg.inv(basis) @ effects / divisors)


def _relaxed(point: Deviance, shares: Floats, last: Floats, own: Floats) -> Floats:
    """Aitken's share of each group's step, which damps a group that swings to and fro."""
    inverse = np.linalg.inv(point.variances.basis)
    last, change = inverse @ last, inverse @ (own - last)
    best = -shares * (last * change).sum(axis=0) / (change * change).sum(axis=0)
    return np.where(best > 0, np.clip(best, _LEAST_SHARE, 1), 1)


def _line_search(
    problem: GroupedProblem, state: State, point: Deviance, step: Floats, moves: Floats
) -> tuple[State | None, float]:
    """Halve a PNLS step until the linearisation holds along it. Also gives its squared length."""
    q, errors, theta = len(moves), point.model.errors, point.variances.theta
    change = problem.groups.times(state.columns[:q], moves) + step @ state.columns[q:-1]
    both = np.array([problem.response - state.columns[-1], change])
    residuals, change = errors.whiten(both, theta)
    size = np.square(change).sum() + np.square(standardised(point, moves)).sum()
    noise = 1e-12 * point.rss  # rounding error
    for share in 0.5 ** np.arange(_MAX_HALVINGS):
        coef = np.clip(state.coef + share * step, *problem.bounds)
        new = problem.at(coef, state.effects + share * moves)
        actual = errors.whiten(problem.response - new.columns[-1:], theta)[0]
        predicted = residuals - share * change
        shortfall = np.sum((actual - predicted) * (actual + predicted))
        is_close = shortfall <= (1 - _LEAST_GAIN_RATIO) * share * (2 - share) * size + noise
        if is_close and math.isfinite(new.columns.sum()):
            return new, size / point.sigma**2
    return None, size / point.sigma**2
