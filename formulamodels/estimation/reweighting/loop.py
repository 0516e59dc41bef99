"""The one reweighting loop, for linear and nonlinear problems alike."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from formulamodels.arrays import Floats, lengths
from formulamodels.errors import ConvergenceError, DataError
from formulamodels.estimation.linear import LinearModel
from formulamodels.estimation.problem import Problem, Solution, row_slices

MAX_ROUNDS = 1000
_MOST_IDLE = 50  # rounds in a row in which the moves grow no shorter
MAX_CELLS = 200_000_000  # 1.6 GB
_ROUNDING = 1e-13  # of a solution, as a share of the response's length


class Progress(enum.Enum):
    """How near the weights are to those that the present coefficients call for."""

    MOVING = enum.auto()
    SETTLED = enum.auto()
    FINAL = enum.auto()  # and other coefficients would call for the same


Revision = tuple[Problem, Progress]


def tolerance(rows: int) -> float:
    """A step that no longer matters, in standard errors, which shrink as the rows grow."""
    return min(1e-6 * max(1, rows / 20), 1e-2)


def reweight(
    problem: Problem, solution: Solution, revise: Callable[[Problem, Solution], Revision]
) -> tuple[Problem, Solution]:
    """Revise the weights and solve again, in turn, until neither moves."""
    share, last, shortest, idle = 1.0, None, math.inf, 0
    # Only a linear model is sure to be defined, and within bounds, beyond the end of a step.
    most = 2.0 if isinstance(problem.model, LinearModel) else 1.0
    for _ in range(MAX_ROUNDS):
        problem, progress = revise(problem, solution)
        solved = problem.solve(solution.coef)
        if solved.rank < solution.rank:
            raise collapse_error(problem)
        if progress is Progress.FINAL:
            return problem, solved
        move, allowed = solved.coef - solution.coef, _negligible(problem, solved)
        if progress is Progress.SETTLED and not (np.abs(move) > allowed).any():
            return problem, solved
        length = float(np.nansum((move / allowed) ** 2))
        shortest, idle = (length, 0) if length < 0.98 * shortest else (shortest, idle + 1)
        if idle > _MOST_IDLE:
            break
        if last is not None:
            share = min(_relaxed(share, last / allowed, move / allowed), most)
        solution, last = replace(solved, coef=solved.coef - (1 - share) * move), move
    raise unsettled_error()


def unsettled_error() -> ConvergenceError:
    """The refusal of weights that keep moving."""
    return ConvergenceError(
        "The weights did not settle. The data may be too few for this model of the errors: try a "
        "simpler one, or one that does not use the fitted values."
    )


def _negligible(problem: Problem, solution: Solution) -> Floats:
    """For each coefficient, the largest move that does not matter."""
    response, weights = problem.response, problem.weights
    length = math.sqrt(response @ (response if weights is None else weights.values * response))
    noise = tolerance(len(response)) * math.sqrt(solution.rss / len(response))
    sizes: Floats = lengths(solution.root)
    return sizes * (noise + _ROUNDING * length)


def _relaxed(share: float, last: Floats, move: Floats) -> float:
    """Aitken's share of a step (Irons and Tuck, 1969): it damps a swing and hastens a crawl."""
    known = np.isfinite(move)
    last, change = last[known], (move - last)[known]
    best = -share * np.dot(last, change) / np.dot(change, change)
    return max(float(best), 0.05) if best > 0 else 1.0


def collapse_error(problem: Problem) -> DataError:
    """The refusal of weights that have run off to infinity in some rows."""
    assert problem.weights is not None
    logs = np.log(problem.weights.values)
    rows = problem.table.rows_where(logs >= 0.75 * logs.max() + 0.25 * np.min(logs))
    return DataError(
        f"The estimated SD falls to zero in {rows}, which the model can fit exactly. Use a "
        "simpler variance model, such as fm.var_power(), or leave out such rows."
    )


def directions(solution: Solution) -> Floats:
    """The moves of the coefficients that shift the weighted fit by orthonormal vectors."""
    root = solution.root
    if root.shape[0] != root.shape[1] or math.isnan(root.sum()):
        root = np.where(np.isnan(root), 0, root)
        return root[:, root.any(axis=0)]
    return root


def tangent(problem: Problem, solution: Solution) -> Floats:
    """The model's slope along each of `directions`, one in each row, and last the residuals."""
    model, table, moves = problem.model, problem.table, directions(solution)
    check_cells(len(table), moves.shape[1])
    columns = np.empty((moves.shape[1] + 1, len(table)))
    slices = row_slices(len(table), 4 * len(moves))
    used: Any = slice(None) if moves is solution.root else moves.any(axis=1)
    # A linear model's value comes with its slopes, in the same product.
    is_linear = isinstance(model, LinearModel) and not model.design.offsets
    moves = np.concatenate([moves.T, solution.coef[None]]) if is_linear else moves.T
    for rows in slices:
        slopes = model.gradient(solution.coef, table.take(rows) if len(slices) > 1 else table).T
        np.matmul(moves[:, used], slopes[used], out=columns[: len(moves), rows])
    fitted = columns[-1] if is_linear else model.mean(solution.coef, table)
    np.subtract(problem.response, fitted, out=columns[-1])
    return columns


def check_cells(rows: int, parameters: int) -> None:
    """Refuse a matrix of slopes that would not fit in memory."""
    if rows * parameters > MAX_CELLS:
        raise DataError(
            f"There are {rows:,} rows and {parameters:,} parameters, and this method takes at most "
            f"{MAX_CELLS:,} of their product. Estimate on a `subset`, and pass on what it finds."
        )
