"""Fit a problem for the first time: find the best basin, and then estimate the errors in it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.factor import as_factor
from formulamodels.error_models.robust import Robust
from formulamodels.nonlinear.multistart.best_fit import Outcome, best_fit
from formulamodels.nonlinear.reading import Posed
from formulamodels.nonlinear.residuals import Watcher
from formulamodels.nonlinear.responses import RESPONSE
from formulamodels.nonlinear.robust_starts import robust_fit
from formulamodels.problem import ErrorModel, Problem, Solution


def first_fit(
    posed: Posed, search: bool | None, watch: Watcher | None = None
) -> tuple[Problem, Solution, Outcome]:
    """The problem with its errors estimated, its solution, and how the search for that went."""
    problem, model, start = posed
    errors = problem.errors
    if isinstance(errors, Robust):
        return robust_fit(errors, problem, model, start, search, watch)
    first = problem
    if errors.is_estimated and len(model.roles.responses) > 1:
        first = replace(problem, errors=ErrorModel(_unit_free_weights(problem)))
    outcome = best_fit(first, model, start, search, watch)
    solution = model.solution(outcome.result)
    if errors.is_estimated and outcome.error is None:
        problem, solution = errors.fit(problem, solution)
        outcome = outcome._replace(alternative=None)
    return problem, solution, outcome


def _unit_free_weights(problem: Problem) -> Floats:
    """Weights under which each of several responses has the variance 1, whatever its units."""
    codes, weights = as_factor(problem.table.columns[RESPONSE]).codes, problem.weights
    mean = np.bincount(codes, weights * problem.response) / np.bincount(codes, weights)
    squares = np.bincount(codes, weights * (problem.response - mean[codes]) ** 2)
    variance = squares / np.bincount(codes)
    variance = np.where(variance > 0, variance, np.where(mean == 0, 1.0, mean**2))
    return np.asarray(weights / variance[codes])
