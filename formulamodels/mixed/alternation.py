"""Fit a nonlinear mixed model by the alternating algorithm of Lindstrom and Bates.

In each group y = f(β, b) + e, with b ~ N(0, σ²D). Two steps take turns:

- The linear mixed-effects step linearises f at the present β and b, and estimates the variances.
- The penalised nonlinear least-squares (PNLS) step holds the variances, and minimises
  Σ |y - f(β, b)|² + b'D⁻¹b over β and every group's b.

The likelihood is that of the last linearisation. See Lindstrom and Bates (1990), "Nonlinear mixed
effects models for repeated measures data", Biometrics 46. R's nlme runs each step to convergence.
We take one Newton step of each on the same R factors, which has the same fixed point, and damp
them where they swing. A linear model is the case that needs one turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Bools, Floats
from formulamodels.mixed import newton
from formulamodels.mixed.likelihood import Deviance, LinearMixedModel, Variances
from formulamodels.mixed.reduction import Groups
from formulamodels.mixed.within import WithinErrors

_TOLERANCE = 1e-9  # a squared step in standard errors, for each group
_LEAST_GAIN_RATIO = 0.25  # the usual threshold of trust-region methods
_LEAST_SHARE = 0.05
_MAX_HALVINGS = 30


@dataclass(frozen=True, eq=False)
class MixedProblem:
    """A mixed model on arrays, with the rows in the order of their groups.

    `evaluate` takes β and the effects (q, groups). It gives a new array (q + p + 1, rows): the
    derivatives by the effects, those by β, and the mean. `errors_at` takes the fitted values.
    `bounds` has a row of lower and a row of upper ends for β; equal ends hold a coefficient.
    """

    evaluate: Callable[[Floats, Floats], Floats]
    response: Floats
    groups: Groups
    errors_at: Callable[[Floats], WithinErrors]
    bounds: Floats
    correlated: bool
    restricted: bool
    sigma: float | None


class State(NamedTuple):
    """β, the effects, and what `evaluate` gives there."""

    coef: Floats
    effects: Floats
    columns: Floats


class MixedSolution(NamedTuple):
    """Where the alternation ended. `deviance` is of the linearisation by the `free` part of β."""

    coef: Floats
    effects: Floats
    free: Bools
    deviance: Deviance
    iterations: int
    converged: bool


def alternate(
    problem: MixedProblem, state: State, start: Variances | list[Floats], max_iter: int
) -> MixedSolution:
    """Iterate from some variances, or from the best of several guesses at the errors' `theta`."""
    converged, shares, last = False, np.ones(len(problem.groups.sizes)), None
    tolerance = _TOLERANCE * len(shares)
    theta = start.theta if isinstance(start, Variances) else start[0]
    for iteration in range(1, max_iter + 1):  # noqa: B007
        errors = problem.errors_at(state.columns[-1])
        free = _free(problem, state, errors, theta)
        model = linearised(problem, state, errors, free)
        if isinstance(start, Variances):
            point, gain = newton.minimise(Deviance(model, start), steps=1)
        else:
            guesses = (newton.minimise(newton.first_guess(model, t), 1.0) for t in start)
            point, gain = min(guesses, key=lambda guess: guess[0].value)
        start, theta = point.variances, point.variances.theta
        predictors = point.predictors()
        own = predictors[:, -1] - state.effects
        if last is not None:
            shares = _relaxed(point, shares, last, own)
        last = own
        step = np.zeros(len(free))
        step[free] = point.coef
        step = np.clip(state.coef + step, *problem.bounds) - state.coef
        moves = shares * own - step[free] @ predictors[:, :-1]
        state, size = _line_search(problem, state, point, step, moves)
        if converged := max(size, gain) < tolerance:
            break
        if not math.isfinite(size):
            break
    return MixedSolution(state.coef, state.effects, free, point, iteration, converged)


def linearised(
    problem: MixedProblem, state: State, errors: WithinErrors, free: Bools
) -> LinearMixedModel:
    """The linear model of the working response y - f + Zb. Its fixed effects are a step in β."""
    q = len(state.effects)
    columns = state.columns[np.concatenate([np.ones(q, bool), free, [True]])]
    columns[-1] = problem.response - columns[-1] + problem.groups.times(columns[:q], state.effects)
    options = problem.correlated, problem.restricted, errors, problem.sigma
    return LinearMixedModel(columns, problem.groups, q, *options)


def _free(problem: MixedProblem, state: State, errors: WithinErrors, theta: Floats) -> Bools:
    """The coefficients that are not on a bound, or that the residuals draw away from it."""
    at_lower, at_upper = state.coef == problem.bounds
    if not (at_lower != at_upper).any():
        return np.asarray(~at_lower)
    residuals = problem.response - state.columns[-1]
    columns = errors.whiten(np.vstack([state.columns[len(state.effects) : -1], residuals]), theta)
    return np.asarray(~np.where(columns[:-1] @ columns[-1] > 0, at_upper, at_lower))


def _standardised(point: Deviance, effects: Floats) -> Floats:
    """Effects in units of their SDs, without the directions in which they have none."""
    basis, scales, _ = point.variances
    return np.asarray(np.linalg.inv(basis) / np.where(scales > 0, scales, np.inf)[:, None] @ effects)


def _relaxed(point: Deviance, shares: Floats, last: Floats, own: Floats) -> Floats:
    """Aitken's share of each group's step, which damps a group that swings to and fro."""
    inverse = np.linalg.inv(point.variances.basis)
    last, change = inverse @ last, inverse @ (own - last)
    best = -shares * (last * change).sum(axis=0) / (change * change).sum(axis=0)
    return np.where(best > 0, np.clip(best, _LEAST_SHARE, 1), 1)


def _line_search(
    problem: MixedProblem, state: State, point: Deviance, step: Floats, moves: Floats
) -> tuple[State, float]:
    """Halve a PNLS step until the linearisation holds along it. Also gives its squared length."""
    q, errors, theta = len(moves), point.model.errors, point.variances.theta
    change = problem.groups.times(state.columns[:q], moves) + step @ state.columns[q:-1]
    residuals, change = errors.whiten(np.array([problem.response - state.columns[-1], change]), theta)
    size = change @ change + np.square(_standardised(point, moves)).sum()
    noise = 1e-12 * point.rss
    for halvings in range(_MAX_HALVINGS):
        share = 0.5**halvings
        coef = np.clip(state.coef + share * step, *problem.bounds)
        effects = state.effects + share * moves
        columns = problem.evaluate(coef, effects)
        actual = errors.whiten(problem.response - columns[-1:], theta)[0]
        predicted = residuals - share * change
        shortfall = (actual - predicted) @ (actual + predicted)
        is_close = shortfall <= (1 - _LEAST_GAIN_RATIO) * share * (2 - share) * size + noise
        if is_close and math.isfinite(columns.sum()):
            return State(coef, effects, columns), float(size / point.sigma**2)
    return state, math.inf
