"""The tangent plane of a model at a solution, on which weights are cheap to try."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from formulamodels.arrays import Floats
from formulamodels.errors import DataError
from formulamodels.linalg.qr import cholesky_r_factor, cross_product, qr_update
from formulamodels.problem import Problem, Solution, row_slices, some_rows

MAX_CELLS = 200_000_000  # 1.6 GB
_MANY_COLUMNS, _SPARSE = 60, 0.1  # from where, and up to what share of cells, sparse products paid
_SPARSE_BLOCK_CELLS = 1 << 21


def directions(solution: Solution) -> Floats:
    """The moves of the coefficients that shift the weighted fit by orthonormal vectors."""
    cov_factor = solution.cov_factor
    if cov_factor.shape[0] != cov_factor.shape[1] or math.isnan(cov_factor.sum()):
        cov_factor = np.where(np.isnan(cov_factor), 0, cov_factor)
        return cov_factor[:, cov_factor.any(axis=0)]
    return cov_factor


def tangent(problem: Problem, solution: Solution) -> Floats:
    """The model's slope along each of `directions`, one in each row, and last the residuals."""
    model, table, moves = problem.model, problem.table, directions(solution)
    check_cells(len(table), moves.shape[1])
    columns = np.empty((moves.shape[1] + 1, len(table)))
    slices = row_slices(len(table), len(moves))
    used: Any = slice(None) if moves is solution.cov_factor else moves.any(axis=1)
    # A linear model's value comes with its slopes, in the same product.
    is_linear = not model.has_offset
    moves = np.concatenate([moves.T, solution.coef[None]]) if is_linear else moves.T
    for rows in slices:
        slopes = model.gradient(solution.coef, some_rows(table, rows)).T
        np.matmul(moves[:, used], slopes[used], out=columns[: len(moves), rows])
    fitted = columns[-1] if is_linear else model.mean(solution.coef, table)
    np.subtract(problem.response, fitted, out=columns[-1])
    return columns


def sparse_tangent(problem: Problem, solution: Solution) -> tuple[Any, Floats] | None:
    """The weighted slopes as a sparse matrix, and the moves of the coefficients that they are for.

    It is None unless there are many coefficients and each row has few, as with a large factor.
    The slopes have length 1. They are not orthogonal, and must be far from collinear.
    """
    estimated = np.flatnonzero(~np.isnan(solution.cov_factor).any(axis=1))
    if len(estimated) < _MANY_COLUMNS:
        return None
    from scipy import sparse

    model, table = problem.model, problem.table.take(problem.counted)
    blocks, height = [], _SPARSE_BLOCK_CELLS // len(solution.coef) + 1
    for first in range(0, len(table), height):
        gradient = model.gradient(solution.coef, table.take(slice(first, first + height)))
        rows, columns = np.nonzero(is_used := gradient != 0)
        if is_used.mean() > _SPARSE:
            return None
        blocks.append(sparse.csr_array((gradient[rows, columns], (rows, columns)), gradient.shape))
    slopes: Any = sparse.vstack(blocks).T.tocsr()[estimated]
    slopes = slopes * np.sqrt(problem.weights[problem.counted])
    scales = 1 / np.sqrt((slopes * slopes).sum(axis=1))
    slopes = (slopes * scales[:, None]).tocsr()
    if cholesky_r_factor((slopes @ slopes.T).toarray()) is None:  # as with a column of timestamps
        return None
    return slopes, np.eye(len(solution.coef))[:, estimated] * scales


def leverages(problem: Problem, solution: Solution) -> Floats:
    """The diagonal of the hat matrix, for independent rows."""
    sizes = []
    for rows in row_slices(len(problem.table), len(solution.coef)):
        basis = problem.model.project(solution.coef, problem.table.take(rows), solution.cov_factor)
        sizes.append(np.einsum("ij,ij->i", basis, basis))
    return np.asarray(np.concatenate(sizes) * problem.weights)


def orthonormal(columns: Floats) -> tuple[Floats, Floats, Floats]:
    """Make a tangent's `columns` orthonormal, and its residuals orthogonal to them.

    Also give the new columns in terms of the old, and the move along them that this took.
    """
    if (r_factor := cholesky_r_factor(columns @ columns.T)) is None:
        r_factor = qr_update([columns.T.copy()], len(columns))
    inverse, move = lapack.dtrtri(r_factor[:-1, :-1])[0], r_factor[:-1, -1]
    basis = inverse.T @ columns[:-1]
    return np.vstack([basis, columns[-1] - move @ basis]), inverse, move


def weighted_product(columns: Floats, sqrt_weights: Floats) -> Floats:
    """The weighted cross-product of a tangent's `columns`."""
    blocks = (
        (columns[:, rows] * sqrt_weights[rows]).T
        for rows in row_slices(len(sqrt_weights), len(columns))
    )
    return cross_product(blocks, len(columns))


class Linearisation:
    """A tangent that is kept from round to round, as long as it can stand for the model.

    A linear model is its own tangent, so the `product` of the `columns` under new weights solves
    the problem with no new design. That is a second round of Cholesky QR, and as accurate as
    `Problem.solve` while both rounds are well conditioned.

    One that `holds_coefficients` has only the residuals, so the fit cannot follow trial weights.
    """

    def __init__(self, holds_coefficients: bool = False) -> None:
        self.holds_coefficients = holds_coefficients
        self.origin: Solution | None = None
        self.product: Floats | None = None

    def columns(self, problem: Problem, solution: Solution) -> Floats:
        """The tangent here or at an earlier solution, with residuals of length near 1."""
        if self.origin is None:
            if self.holds_coefficients:
                solution = replace(solution, cov_factor=solution.cov_factor[:, :0])
            self.origin, self._columns = solution, tangent(problem, solution)
            self._unit = 1.0 if problem.errors.known_sd else math.sqrt(solution.rss)
            self._columns[-1] /= self._unit
        return self._columns

    def solve(self, problem: Problem, start: Floats) -> Solution:
        """Solve from `product`, or else from the rows, which calls for a new tangent."""
        origin, product, self.product = self.origin, self.product, None
        if product is not None and origin is not None:
            solved = problem.model.solve_product(origin, product, self._unit)
            if solved is not None:
                return solved
        self.origin = None
        return problem.solve(start)


def check_cells(rows: int, parameters: int) -> None:
    """Refuse a matrix of slopes that would not fit in memory."""
    if rows * parameters > MAX_CELLS:
        raise DataError(
            f"There are {rows:,} rows and {parameters:,} parameters, and this method takes at most "
            f"{MAX_CELLS:,} of their product. Estimate on a `subset`, and pass on what it finds."
        )
