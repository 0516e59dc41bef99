"""Start values for a nonlinear mixed model."""

from __future__ import annotations

from dataclasses import replace

from formulamodels.nonlinear.multistart.best_fit import Outcome, best_fit
from formulamodels.nonlinear.reading import Posed
from formulamodels.problem import ErrorModel, Problem, Solution


def fit_from_starts(posed: Posed, search: bool | None) -> tuple[Problem, Solution, Outcome]:
    """The problem with its errors estimated, its solution, and how the pooled fit went."""
    problem, model, start = posed
    errors = problem.errors
    pooled = replace(problem, errors=ErrorModel(errors.weights, errors.known_sd))
    outcome = best_fit(pooled, model, start, search)
    if outcome.error is not None:
        raise outcome.error
    return *errors.fit(problem, model.solution(outcome.result)), outcome
