"""Solve a problem again on resampled responses or rows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.sample import Weights
from formulamodels.error_models.robust import Robust
from formulamodels.errors import Error
from formulamodels.nonlinear.model import NonlinearModel
from formulamodels.nonlinear.residuals import LARGE, Residuals, has_converged
from formulamodels.problem import Problem, Solution, row_slices


class Draws(NamedTuple):
    """A row of `values` for each draw: its responses, or else how often it has each case."""

    values: Floats
    are_counts: bool


def refit_each(problem: Problem, solution: Solution, draws: Draws) -> Floats:
    """Coefficients for each draw. The rows' errors must be independent.

    Each refit starts at the estimates, and so keeps to their basin. One that fails gives NaN.
    """
    model, scheme = problem.model, problem.reweighting
    if scheme is None and draws.are_counts and problem.weights is not None:
        draws = draws._replace(values=draws.values * problem.weights.values)
    if scheme is None and isinstance(model, NonlinearModel):
        objective = model.objective(problem)
        if objective.is_plain and objective.size < LARGE and not model.breakpoints:
            return _in_compiled_loop(model, objective, solution, draws)
    elif scheme is None and not draws.are_counts:
        return _by_projection(problem, solution, draws.values)

    def refit(draw: Floats) -> Solution:
        if not draws.are_counts:
            varied = replace(problem, response=draw)
        elif scheme is None:
            varied = replace(problem, weights=Weights(draw))
        else:  # to weights that are estimated anew, a row that is drawn twice is two rows
            varied = problem.take(np.repeat(np.arange(len(draw)), draw.astype(np.int64)))
        first = solution if isinstance(scheme, Robust) else varied.solve(solution.coef)
        return first if scheme is None else scheme.refit(varied, first)[1]

    return np.array([_or_nan(refit, draw, solution) for draw in draws.values])


def _or_nan(refit: Callable[[Floats], Solution], draw: Floats, solution: Solution) -> Floats:
    with contextlib.suppress(Error):
        # With a level or a point of support gone, the same names would mean other things.
        if (again := refit(draw)).rank >= solution.rank:
            return again.coef
    return np.full(len(solution.coef), np.nan)


def _by_projection(problem: Problem, solution: Solution, responses: Floats) -> Floats:
    """A linear fit moves with its response by (XᵀWX)⁻¹XᵀW, so it needs no new factorisation."""
    cov_factor, changes = np.nan_to_num(solution.cov_factor), responses - problem.response
    changes *= 1.0 if problem.weights is None else problem.weights.values
    scores = np.zeros((len(responses), cov_factor.shape[1]))
    for rows in row_slices(len(problem.table), len(cov_factor)):
        basis = problem.model.gradient(solution.coef, problem.table.take(rows)) @ cov_factor
        scores += changes[:, rows] @ basis
    return solution.coef + scores @ cov_factor.T


def _in_compiled_loop(
    model: NonlinearModel, objective: Residuals, solution: Solution, draws: Draws
) -> Floats:
    """Lay the draws end to end, as the groups of one table."""
    (count, size), row = draws.values.shape, objective.tape.inputs + draws.are_counts
    data = np.empty((max(len(objective.data), row + 1), count, size))
    data[: len(objective.data)] = objective.data[:, None]
    data[row] = np.sqrt(draws.values) if draws.are_counts else draws.values
    spans = size * (np.arange(count)[:, None] + [0, 1])
    stacked = replace(objective, data=data.reshape(len(data), -1))
    starts = np.tile(model.point(solution.coef), (count, 1))
    points, _, progress = stacked.minimise_batch(starts, model.settings, spans)
    return np.where(has_converged(progress)[:, None], points[:, model.layout.places], np.nan)
