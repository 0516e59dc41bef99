"""Fit a problem for the first time: find the best basin, and then estimate the errors in it."""

from __future__ import annotations

import numpy as np

from formulamodels.arrays import Floats
from formulamodels.data.factor import as_factor
from formulamodels.nonlinear.multistart.best_fit import Outcome
from formulamodels.nonlinear.reading import Posed
from formulamodels.nonlinear.residuals import Watcher
from formulamodels.nonlinear.responses import RESPONSE
from formulamodels.nonlinear.reweighted import fit_with_errors
from formulamodels.problem import Problem, Solution


def first_fit(
    posed: Posed, search: bool | None, watch: Watcher | None = None
) -> tuple[Problem, Solution, Outcome]:
    """The problem with its errors estimated, its solution, and how the search for that went."""
    problem, model, start = posed
    has_own_sds = problem.errors.is_estimated and len(model.roles.responses) > 1
    weights = _unit_free_weights(problem) if has_own_sds else None
    return fit_with_errors(problem, model, start, search, watch, weights)


def _unit_free_weights(problem: Problem) -> Floats:
    """Weights under which each of several responses has the variance 1, whatever its units."""
    codes, weights = as_factor(problem.table.columns[RESPONSE]).codes, problem.weights
    mean = np.bincount(codes, weights * problem.response) / np.bincount(codes, weights)
    squares = np.bincount(codes, weights * (problem.response - mean[codes]) ** 2)
    variance = squares / np.bincount(codes)
    variance = np.where(variance > 0, variance, np.where(mean == 0, 1.0, mean**2))
    return np.asarray(weights / variance[codes])
