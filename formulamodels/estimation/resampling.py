"""Solve a problem again on resampled responses or rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.sample import Weights
from formulamodels.errors import Error
from formulamodels.estimation.nonlinear.model import NonlinearModel
from formulamodels.estimation.problem import Problem, Solution, row_slices
from formulamodels.estimation.reweighting.robust import Robust
from formulamodels.solvers.nonlinear import LARGE, Objective, is_sound


def refit_each(
    problem: Problem, solution: Solution, responses: Floats | None, counts: Floats | None
) -> Floats:
    """Coefficients for each row of `responses`, or of `counts` of how often each case is drawn.

    Each refit starts at the estimates, and so keeps to their basin. One that fails gives NaN.
    The rows' errors must be independent.
    """
    if problem.reweighting is not None:
        return _reweighting_each(problem, solution, responses, counts)
    model, weights = problem.model, problem.weights
    if counts is not None and weights is not None:
        counts = counts * weights.values
    if isinstance(model, NonlinearModel):
        objective = model.objective(problem)
        if objective.is_plain and objective.size < LARGE and not model.breaks:
            return _in_compiled_loop(model, objective, solution, responses, counts)
    elif responses is not None:
        return _by_projection(problem, solution, responses)
    if responses is not None:
        varied = (replace(problem, response=response) for response in responses)
    else:
        assert counts is not None
        varied = (replace(problem, weights=Weights(each)) for each in counts)
    return np.array([_or_nan(each.solve, solution) for each in varied])


def _reweighting_each(
    problem: Problem, solution: Solution, responses: Floats | None, counts: Floats | None
) -> Floats:
    """Estimate the weights anew each time. A row that is drawn twice is two rows to them."""
    scheme = problem.reweighting
    assert scheme is not None

    def refit(draw: Floats, start: Floats) -> Solution:
        if counts is None:
            varied = replace(problem, response=draw)
        else:
            varied = problem.take(np.repeat(np.arange(len(draw)), draw.astype(np.int64)))
        first = solution if isinstance(scheme, Robust) else varied.solve(start)
        return scheme.refit(varied, first)[1]

    draws = responses if counts is None else counts
    assert draws is not None
    return np.array([_or_nan(functools.partial(refit, draw), solution) for draw in draws])


def _or_nan(solve: Callable[[Floats], Solution], solution: Solution) -> Floats:
    try:
        again = solve(solution.coef)
    except Error:
        again = None
    # With a level or a point of support gone, the same names would mean other things.
    failed = again is None or again.rank < solution.rank
    return np.full(len(solution.coef), np.nan) if again is None or failed else again.coef


def _by_projection(problem: Problem, solution: Solution, responses: Floats) -> Floats:
    """A linear fit moves with its response by (XᵀWX)⁻¹XᵀW, so it needs no new factorisation."""
    root, changes = np.nan_to_num(solution.root), responses - problem.response
    changes *= 1.0 if problem.weights is None else problem.weights.values
    scores = np.zeros((len(responses), root.shape[1]))
    for rows in row_slices(len(problem.table), len(root)):
        basis = problem.model.gradient(solution.coef, problem.table.take(rows)) @ root
        scores += changes[:, rows] @ basis
    return solution.coef + scores @ root.T


def _in_compiled_loop(
    model: NonlinearModel,
    objective: Objective,
    solution: Solution,
    responses: Floats | None,
    counts: Floats | None,
) -> Floats:
    """Lay the draws end to end, as the groups of one table."""
    varied = responses if counts is None else np.sqrt(counts)
    assert varied is not None
    (draws, size), row = varied.shape, objective.tape.inputs + (counts is not None)
    data = np.empty((max(len(objective.data), row + 1), draws, size))
    data[: len(objective.data)], data[row] = objective.data[:, None], varied
    spans = size * (np.arange(draws)[:, None] + [0, 1])
    stacked = replace(objective, data=data.reshape(len(data), -1))
    starts = np.tile(model.point(solution.coef), (draws, 1))
    refits = stacked.descend_each(starts, model.settings, spans)
    return np.where(
        is_sound(refits.progress)[:, None], refits.points[:, model.layout.places], np.nan
    )
