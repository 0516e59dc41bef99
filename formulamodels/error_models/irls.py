"""Iteratively reweighted least squares (IRLS), for every error model and any model of the mean.

Each round finds the weights that the present coefficients call for, and solves with them. The
textbook iteration (Green, 1984) can swing or crawl, so we relax its steps by Aitken's rule. Where
there is a misfit to minimise, such as a deviance, a step that raises it is halved.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.errors import ConvergenceError, DataError
from formulamodels.problem import Problem, Progress, Solution

ROUNDING = 1e-13  # of a solution, as a share of the response's length
_MOST_IDLE = 50  # rounds in a row in which the moves grow no shorter
# A solver with fewer digits, as for a differential equation, never stays put. Its moves are noise
# if they grow no shorter for this many rounds, and are below this many times the negligible.
_FEW_IDLE, _NOISY = 4, 1e3
_SHORTER = 0.98  # a move counts as shorter if its square is below this share of the shortest
_QUICK = 0.1  # moves whose squares shrink to this share in a round need no help
_LEAST_SHARE = 0.05  # of a step
_FLAT = 1e-9  # a misfit that rises by a smaller share has not risen


class Round(NamedTuple):
    """The solution under new weights, and the move in each coefficient that is `negligible`.

    `misfit` is at the coefficients that gave the weights. Where it is infinite, the rest is unused.
    """

    solved: Solution
    negligible: Floats
    progress: Progress = Progress.SETTLED
    misfit: float = 0.0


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


def iterate(
    reweighted: Callable[[Solution], Round], solution: Solution, rounds: int, longest: float = 1.0
) -> Solution:
    """Take rounds until the solution stays put. A step is at most `longest` times the usual."""
    accepted, least_misfit = solution.coef, math.inf
    share, last_move, last_length, shortest, idle = 1.0, None, math.inf, math.inf, 0
    for _ in range(rounds):
        solved, negligible, progress, misfit = reweighted(solution)
        if misfit == math.inf or misfit > least_misfit * (1 + _FLAT) + ROUNDING:
            solution = replace(solution, coef=(accepted + solution.coef) / 2)
            share, last_move = 1.0, None
            continue
        if progress is Progress.FINAL:
            return solved
        accepted, least_misfit, move = solution.coef, misfit, solved.coef - solution.coef
        known = np.isfinite(steps := move / negligible)
        steps = steps[known]
        if progress is Progress.SETTLED and np.abs(steps).max(initial=0) <= 1:
            return solved
        length = steps.dot(steps)
        shortest, idle = (length, 0) if length < _SHORTER * shortest else (shortest, idle + 1)
        if progress is Progress.SETTLED and idle > _FEW_IDLE and np.abs(steps).max() < _NOISY:
            return solved
        if idle > _MOST_IDLE:
            break
        if last_move is not None and (share != 1 or length > _QUICK * last_length):
            share = min(_relaxed(share, (last_move / negligible)[known], steps), longest)
        solution = solved if share == 1 else replace(solved, coef=accepted + share * move)
        last_move, last_length = move, length
    raise UnsettledError


def irls(
    problem: Problem,
    solution: Solution,
    solve: Callable[[Problem, Floats], Solution] = Problem.solve,
    rounds: int = 1000,
) -> tuple[Problem, Solution]:
    """Let a problem's error model update its weights, and solve again, until neither moves."""

    def reweighted(solution: Solution) -> Round:
        nonlocal problem
        problem, progress = problem.errors.update(problem, solution)
        solved = solve(problem, solution.coef)
        if solved.rank < solution.rank:
            raise collapse_error(problem)
        is_final = progress is Progress.FINAL
        return Round(solved, solved.coef if is_final else _negligible(problem, solved), progress)

    # Only a linear model is sure to be defined, and within bounds, beyond the end of a step.
    longest = 2.0 if problem.model.is_linear else 1.0
    try:
        solution = iterate(reweighted, solution, rounds, longest)
    except ConvergenceError:
        raise UnsettledError(problem.errors.weights) from None
    return problem, solution


def _negligible(problem: Problem, solution: Solution) -> Floats:
    """For each coefficient, the largest move that does not matter."""
    response, weights = problem.response, problem.errors.weights
    length = math.sqrt(response @ (response if weights is None else weights * response))
    noise = tolerance(len(response)) * math.sqrt(solution.rss / len(response))
    sizes: Floats = lengths(solution.cov_factor)
    return sizes * (noise + ROUNDING * length)


def _relaxed(share: float, last: Floats, move: Floats) -> float:
    """Aitken's share of a step (Irons and Tuck, 1969): it damps a swing and hastens a crawl."""
    change = move - last
    best = -share * np.dot(last, change) / np.dot(change, change)
    return max(float(best), _LEAST_SHARE) if best > 0 else 1.0


def collapse_error(problem: Problem) -> DataError:
    """The refusal of weights that have run off to infinity in some rows."""
    logs = np.log(problem.weights)
    rows = problem.table.rows_where(logs >= 0.75 * logs.max() + 0.25 * np.min(logs))
    return DataError(
        f"The estimated SD falls to zero in {rows}, which the model can fit exactly. Use a "
        "simpler variance model, such as fm.var_power(), or leave out such rows."
    )
