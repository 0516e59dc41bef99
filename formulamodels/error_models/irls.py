"""Iteratively reweighted least squares (IRLS), for every error model and any model of the mean.

Each round asks the error model for the weights that the present coefficients call for, and solves
with them. The textbook iteration (Green, 1984) can swing or crawl, so we relax its steps by
Aitken's rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.errors import ConvergenceError, DataError
from formulamodels.problem import Problem, Progress, Solution

_MOST_IDLE = 50  # rounds in a row in which the moves grow no shorter
_ROUNDING = 1e-13  # of a solution, as a share of the response's length


class UnsettledError(ConvergenceError):
    """IRLS has found no fixed point. It stopped at these `weights`, if they are known."""

    def __init__(self, weights: Floats | None = None) -> None:
        super().__init__(
            "The weights did not settle. The data may be too few for this model of the errors: try "
            "a simpler one, or one that does not use the fitted values."
        )
        self.weights = weights


def tolerance(rows: int) -> float:
    """A step that no longer matters, in standard errors, which shrink as the rows grow."""
    return min(1e-6 * max(1, rows / 20), 1e-2)


def irls(
    problem: Problem,
    solution: Solution,
    solve: Callable[[Problem, Floats], Solution] = Problem.solve,
    rounds: int = 1000,
) -> tuple[Problem, Solution]:
    """Update the weights and solve again, in turn, until neither moves."""
    share, last, shortest, idle = 1.0, None, math.inf, 0
    # Only a linear model is sure to be defined, and within bounds, beyond the end of a step.
    most = 2.0 if problem.model.is_linear else 1.0
    for _ in range(rounds):
        problem, progress = problem.errors.update(problem, solution)
        try:
            solved = solve(problem, solution.coef)
        except ConvergenceError:
            break
        if solved.rank < solution.rank:
            raise collapse_error(problem)
        if progress is Progress.FINAL:
            return problem, solved
        move, allowed = solved.coef - solution.coef, _negligible(problem, solved)
        known = np.isfinite(steps := move / allowed)
        steps = steps[known]
        if progress is Progress.SETTLED and np.abs(steps).max(initial=0) <= 1:
            return problem, solved
        length = steps.dot(steps)
        shortest, idle = (length, 0) if length < 0.98 * shortest else (shortest, idle + 1)
        if idle > _MOST_IDLE:
            break
        if last is not None:
            share = min(_relaxed(share, (last / allowed)[known], steps), most)
        solution, last = replace(solved, coef=solved.coef - (1 - share) * move), move
    raise UnsettledError(problem.errors.weights)


def _negligible(problem: Problem, solution: Solution) -> Floats:
    """For each coefficient, the largest move that does not matter."""
    response, weights = problem.response, problem.errors.weights
    length = math.sqrt(response @ (response if weights is None else weights * response))
    noise = tolerance(len(response)) * math.sqrt(solution.rss / len(response))
    sizes: Floats = lengths(solution.cov_factor)
    return sizes * (noise + _ROUNDING * length)


def _relaxed(share: float, last: Floats, move: Floats) -> float:
    """Aitken's share of a step (Irons and Tuck, 1969): it damps a swing and hastens a crawl."""
    change = move - last
    best = -share * np.dot(last, change) / np.dot(change, change)
    return max(float(best), 0.05) if best > 0 else 1.0


def collapse_error(problem: Problem) -> DataError:
    """The refusal of weights that have run off to infinity in some rows."""
    logs = np.log(problem.weights)
    rows = problem.table.rows_where(logs >= 0.75 * logs.max() + 0.25 * np.min(logs))
    return DataError(
        f"The estimated SD falls to zero in {rows}, which the model can fit exactly. Use a "
        "simpler variance model, such as fm.var_power(), or leave out such rows."
    )
